//! The OAuth token endpoint, for one service account and one user.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use rcgen::{KeyPair, PKCS_RSA_SHA256, SigningKey};
use serde_json::{Value, json};

use super::PROJECT;

const EMAIL: &str = "vmjobs@sim-project.iam.gserviceaccount.com";
const GOOGLE_AUDIENCE: &str = "https://oauth2.googleapis.com/token";
const SCOPES: [&str; 2] =
    ["https://www.googleapis.com/auth/compute", "https://www.googleapis.com/auth/cloud-platform"];

/// Fixed, since `ring` cannot generate RSA keys.
fn private_key() -> &'static str {
    let file = include_str!("simulator-key.pem");
    &file[file.find("-----").unwrap_or_default()..]
}

/// The service account's key file.
pub(super) fn key_file(token_uri: &str) -> String {
    let file = json!({
        "type": "service_account", "project_id": PROJECT, "client_email": EMAIL,
        "private_key_id": "simulated", "private_key": private_key(), "token_uri": token_uri,
    });
    file.to_string()
}

const REFRESH_TOKEN: &str = "1//simulated";

/// The file that `gcloud auth application-default login` writes.
pub(super) fn login_file(token_uri: &str) -> String {
    let file = json!({
        "type": "authorized_user", "client_id": "gcloud", "client_secret": "public",
        "refresh_token": REFRESH_TOKEN, "token_uri": token_uri,
    });
    file.to_string()
}

/// Each access token handed out.
#[derive(Default)]
pub(super) struct Tokens(HashMap<String, Grant>);

struct Grant {
    expiry_s: i64,
    /// Whether it has the scope `cloud-platform`, or that scope's read-only form.
    is_wide: bool,
}

impl Tokens {
    /// Trades a signed assertion for a token, or says what is wrong with it. Some libraries take the
    /// audience from the key's `token_uri`, which at Google comes to the same.
    pub fn grant(&mut self, body: &[u8], own_url: &str, lifetime_s: i64) -> Result<Value, &'static str> {
        let form: HashMap<String, String> = serde_urlencoded::from_bytes(body).unwrap_or_default();
        if form.get("grant_type").is_some_and(|grant| grant == "refresh_token") {
            let is_known = form.get("refresh_token").is_some_and(|token| token == REFRESH_TOKEN)
                && ["client_id", "client_secret"].iter().all(|field| form.contains_key(*field));
            return if is_known {
                Ok(self.issue(lifetime_s, true))
            } else {
                Err("Token has been expired or revoked.")
            };
        }
        if form.get("grant_type").is_none_or(|grant| grant != "urn:ietf:params:oauth:grant-type:jwt-bearer") {
            return Err("Invalid grant_type.");
        }
        let claims =
            form.get("assertion").and_then(|jwt| verified_claims(jwt)).ok_or("Invalid JWT Signature.")?;
        let now = Timestamp::now().as_second();
        let scopes = claims["scope"].as_str().unwrap_or_default();
        if claims["iss"] != EMAIL {
            return Err("Invalid grant: account not found");
        } else if claims["aud"] != GOOGLE_AUDIENCE && claims["aud"] != own_url {
            return Err("Invalid JWT: Failed audience check.");
        } else if claims["exp"].as_i64().is_none_or(|expiry| expiry <= now || expiry > now + 3660) {
            return Err("Invalid JWT: Token must be a short-lived token.");
        } else if !scopes.split(' ').any(|scope| SCOPES.contains(&scope)) {
            return Err("Invalid OAuth scope.");
        }
        Ok(self.issue(lifetime_s, scopes.contains("/auth/cloud-platform")))
    }

    fn issue(&mut self, lifetime_s: i64, is_wide: bool) -> Value {
        let token = format!("ya29.{}", uuid::Uuid::new_v4().simple());
        self.0.insert(token.clone(), Grant { expiry_s: Timestamp::now().as_second() + lifetime_s, is_wide });
        json!({"access_token": token, "expires_in": lifetime_s, "token_type": "Bearer"})
    }

    pub fn admit(&self, authorization: Option<&str>) -> bool {
        self.grant_of(authorization).is_some_and(|grant| grant.expiry_s > Timestamp::now().as_second())
    }

    pub fn reads_beyond_compute(&self, authorization: Option<&str>) -> bool {
        self.grant_of(authorization).is_some_and(|grant| grant.is_wide)
    }

    fn grant_of(&self, authorization: Option<&str>) -> Option<&Grant> {
        self.0.get(authorization?.strip_prefix("Bearer ")?)
    }
}

/// RS256 is deterministic, so signing the same text again checks a signature.
fn verified_claims(jwt: &str) -> Option<Value> {
    let decode = |part: &str| URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok();
    let (signed, signature) = jwt.rsplit_once('.')?;
    let key = KeyPair::from_pkcs8_pem_and_sign_algo(private_key(), &PKCS_RSA_SHA256).ok()?;
    if key.sign(signed.as_bytes()).ok()? != decode(signature)? {
        return None;
    }
    serde_json::from_slice(&decode(signed.split_once('.')?.1)?).ok()
}
