//! Access tokens, from a service account's key or from Application Default Credentials.
//!
//! A token is asked for through our own client, which obeys the proxy settings as every other call does. Only the
//! metadata server, which no proxy can reach, and `gcloud` are left to `gcp_auth`.

use std::{env, fs, path::PathBuf, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use gcp_auth::{GCloudAuthorizedUser, MetadataServiceAccount, TokenProvider};
use jiff::{SignedDuration, Timestamp};
use rustls::{
    SignatureScheme,
    pki_types::{PrivateKeyDer, pem::PemObject},
};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use vmjobs_engine::Fault;
use vmjobs_plumbing::{
    http::{Trust, causes},
    secret::Secret,
};
use vmjobs_schemas::{Code, Failure};

use super::own::is_own_grant;
use crate::common::{Context, Http, Kind, ReadSecret};

/// The second is the least that Resource Manager takes, for reading a disk's tags.
const SCOPES: [&str; 2] =
    ["https://www.googleapis.com/auth/compute", "https://www.googleapis.com/auth/cloud-platform.read-only"];
/// Google's own libraries sign for this audience, whatever the key's `token_uri`.
const GOOGLE: &str = "https://oauth2.googleapis.com/token";
/// `gcp_auth` sets no timeout of its own.
const TIMEOUT: Duration = Duration::from_secs(60);
/// A token is renewed this long before it expires.
const MARGIN: SignedDuration = SignedDuration::from_secs(30);

pub struct Tokens {
    /// `None` for Application Default Credentials.
    key: Option<Secret>,
    context: Context,
    /// Held across a fetch, so that many jobs share one.
    current: Mutex<Option<Current>>,
}

struct Current {
    token: SecretString,
    expires: Timestamp,
    made_from: Option<SecretString>,
}

/// A file that Google issues.
#[derive(Deserialize)]
struct Credential {
    token_uri: Option<String>,
    #[serde(flatten)]
    holder: Holder,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Holder {
    ServiceAccount { client_email: String, private_key: String, private_key_id: Option<String> },
    User { client_id: String, client_secret: String, refresh_token: String },
}

#[derive(Deserialize)]
struct Granted {
    access_token: String,
    expires_in: u32,
}

impl Tokens {
    pub fn new(key: Option<Secret>, context: Context) -> Self {
        Self { key, context, current: Mutex::default() }
    }

    pub async fn get(&self) -> Result<SecretString, Fault> {
        let late = |_| Fault::Down(Failure::new(Code::Unreachable, "the token endpoint did not answer"));
        tokio::time::timeout(TIMEOUT, self.fetch()).await.map_err(late)?
    }

    /// Drops a token that was refused, unless another job has replaced it already.
    pub async fn forget(&self, refused: &SecretString) {
        self.current.lock().await.take_if(|held| held.token.expose_secret() == refused.expose_secret());
    }

    async fn fetch(&self) -> Result<SecretString, Fault> {
        let key = self.key.as_ref().map(Secret::get).transpose()?;
        let mut current = self.current.lock().await;
        let text = key.as_ref().map(ExposeSecret::expose_secret);
        let is_good = |held: &&Current| {
            held.made_from.as_ref().map(ExposeSecret::expose_secret) == text
                && Timestamp::now() + MARGIN < held.expires
        };
        if let Some(held) = current.as_ref().filter(is_good) {
            return Ok(held.token.clone());
        }
        let file = if key.is_some() { key.clone() } else { default_file()? };
        // Boxed, so that the calls which need no new token stay small.
        let (token, expires) = match file {
            Some(file) => Box::pin(self.trade(file.expose_secret())).await?,
            None => Box::pin(from_the_machine()).await?,
        };
        Ok(current.insert(Current { token, expires, made_from: key }).token.clone())
    }

    async fn trade(&self, file: &str) -> Result<(SecretString, Timestamp), Fault> {
        // A parser's own message could quote the key.
        let unusable =
            || refused("the credential is neither a service account's JSON key nor gcloud's login");
        let Credential { token_uri, holder } = serde_json::from_str(file).map_err(|_| unusable())?;
        let url = token_uri.as_deref().unwrap_or(GOOGLE).parse().map_err(|_| unusable())?;
        let http = Http::new(vec![url], &Trust::default(), self.context.clone()).map_err(|_| unusable())?;
        let form = holder.grant().ok_or_else(unusable)?;

        let reply = http
            .call(Kind::Read, "token", is_own_grant, |http, url| http.post(url.clone()).form(&form))
            .await?;
        if reply.status.is_success() {
            let Granted { access_token, expires_in } = reply.json()?;
            return Ok((
                access_token.into(),
                Timestamp::now() + SignedDuration::from_secs(expires_in.into()),
            ));
        }
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let why = body["error_description"].as_str().or(body["error"].as_str()).unwrap_or_default();
        let message = format!("cannot get an access token: {}: {why:.200}", reply.status);
        Err(match reply.status.as_u16() {
            429 => reply.fault(message),
            _ => refused(message),
        })
    }
}

impl Holder {
    /// The form that asks for a token. `None` if the private key is none.
    fn grant(self) -> Option<Vec<(&'static str, String)>> {
        match self {
            Self::User { client_id, client_secret, refresh_token } => Some(vec![
                ("grant_type", "refresh_token".into()),
                ("client_id", client_id),
                ("client_secret", client_secret),
                ("refresh_token", refresh_token),
            ]),
            Self::ServiceAccount { client_email, private_key, private_key_id } => {
                let now = Timestamp::now().as_second();
                let mut header = json!({"alg": "RS256", "typ": "JWT"});
                private_key_id.into_iter().for_each(|id| header["kid"] = id.into());
                let claims = json!({"iss": client_email, "scope": SCOPES.join(" "), "aud": GOOGLE, "iat": now, "exp": now + 3600});
                let text = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
                let signature = URL_SAFE_NO_PAD.encode(sign(&private_key, &text)?);
                Some(vec![
                    ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer".into()),
                    ("assertion", format!("{text}.{signature}")),
                ])
            }
        }
    }
}

fn sign(pem: &str, text: &str) -> Option<Vec<u8>> {
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()?;
    let key = rustls::crypto::ring::sign::any_supported_type(&key).ok()?;
    key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256])?.sign(text.as_bytes()).ok()
}

/// The file that the environment names, or else gcloud's login if there is one.
fn default_file() -> Result<Option<SecretString>, Fault> {
    let named = env::var_os("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from);
    let gclouds =
        || env::home_dir().map(|home| home.join(".config/gcloud/application_default_credentials.json"));
    let Some(path) = named.or_else(|| gclouds().filter(|path| path.exists())) else { return Ok(None) };
    match fs::read_to_string(&path) {
        Ok(text) => Ok(Some(text.into())),
        Err(error) => Err(refused(format_args!("cannot read {}: {error}", path.display()))),
    }
}

/// From the metadata server, or else from `gcloud`.
async fn from_the_machine() -> Result<(SecretString, Timestamp), Fault> {
    let none = |why: String| refused(format_args!("cannot get an access token: {why}"));
    let provider: Box<dyn TokenProvider> = match MetadataServiceAccount::new().await {
        Ok(server) => Box::new(server),
        Err(first) => Box::new(GCloudAuthorizedUser::new().await.map_err(|second| {
            none(format!("no file; the metadata server: {}; gcloud: {}", causes(&first), causes(&second)))
        })?),
    };
    let token = provider.token(&SCOPES).await.map_err(|error| none(causes(&error)))?;
    Ok((token.as_str().into(), token.expires_at()))
}

fn refused(message: impl std::fmt::Display) -> Fault {
    Fault::Down(Failure::new(Code::Unauthorized, message))
}
