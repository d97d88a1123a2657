//! The three ways to log in, and renewing what they give.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::sync::Mutex;
use vmjobs_engine::Fault;
use vmjobs_plumbing::{http::Trust, secret::Secret};
use vmjobs_schemas::{Code, Failure, Problem};

use super::{own::may_be_own_login, settings::Settings};
use crate::common::{Context, Http, Kind, ReadSecret, Reply, join};

/// A token is renewed this long before it expires, or at half its life if that is later.
const MARGIN: SignedDuration = SignedDuration::from_secs(60);

/// What a call carries to show who makes it.
#[derive(Clone)]
pub enum Credential {
    /// For the `Authorization` header.
    Bearer(SecretString),
    /// For the form field `authkey`.
    Session(SecretString),
}

impl Credential {
    pub fn expose(&self) -> &str {
        let (Self::Bearer(secret) | Self::Session(secret)) = self;
        secret.expose_secret()
    }
}

enum Method {
    Sso { service: Box<Http>, app_id: String, secret: Secret },
    Jwt(Secret),
    Legacy { username: String, password: Secret },
}

pub struct Login {
    method: Method,
    /// With the time to renew it. Held across a login, so that many jobs share one.
    current: Mutex<Option<(Credential, Timestamp)>>,
}

impl Login {
    pub fn new(settings: &Settings, trust: &Trust, context: Context) -> Result<Self, Problem> {
        let Settings { sso_url, app_id, app_secret, jwt, username, password, .. } = settings.clone();
        let method = match ((sso_url, app_id, app_secret), jwt, (username, password)) {
            ((Some(url), Some(app_id), Some(secret)), None, (None, None)) => {
                let service = Http::new(vec![url], trust, context)
                    .map_err(|problem| Problem::at("sso_url", problem.message))?;
                Method::Sso { service: Box::new(service), app_id, secret }
            }
            ((None, None, None), Some(jwt), (None, None)) => Method::Jwt(jwt),
            ((None, None, None), None, (Some(username), Some(password))) => {
                Method::Legacy { username, password }
            }
            _ => {
                let ways = "`sso_url`, `app_id` and `app_secret`; `jwt`; or `username` and `password`";
                return Err(Problem::new(format_args!("give exactly one login: {ways}")));
            }
        };
        Ok(Self { method, current: Mutex::default() })
    }

    pub fn kind(&self) -> &'static str {
        match self.method {
            Method::Sso { .. } => "SSO application",
            Method::Jwt(_) => "JWT",
            Method::Legacy { .. } => "legacy login",
        }
    }

    /// A credential that should work, logging in for it if need be.
    pub async fn credential(&self, controller: &Http) -> Result<Credential, Fault> {
        let mut current = self.current.lock().await;
        if let Some((credential, _)) = current.as_ref().filter(|(_, renew)| Timestamp::now() < *renew) {
            return Ok(credential.clone());
        }
        let fresh = match &self.method {
            // Never kept, so that a rotated file takes effect at once.
            Method::Jwt(jwt) => {
                let jwt = jwt.get()?;
                return match expiry(jwt.expose_secret()).filter(|expiry| *expiry <= Timestamp::now()) {
                    Some(expiry) => Err(refused(format!("the JWT expired at {expiry}"))),
                    None => Ok(Credential::Bearer(jwt)),
                };
            }
            Method::Sso { service, app_id, secret } => {
                let secret = secret.get()?;
                let form = [
                    ("grant_type", "client_credentials"),
                    ("client_id", app_id),
                    ("client_secret", secret.expose_secret()),
                    ("response_type", "id_token"),
                    ("validity", "3600"),
                ];
                let jwt = log_in(service, "v1/oauth/access_token", &form).await?;
                let now = Timestamp::now();
                let renew =
                    expiry(&jwt).map(|expiry| expiry - MARGIN.min(expiry.duration_since(now).abs() / 2));
                (Credential::Bearer(jwt.into()), renew.unwrap_or(Timestamp::MAX))
            }
            Method::Legacy { username, password } => {
                let password = password.get()?;
                let form = [("username", username.as_str()), ("password", password.expose_secret())];
                let key = log_in(controller, "restmachine/cloudapi/user/authenticate", &form).await?;
                (Credential::Session(key.into()), Timestamp::MAX)
            }
        };
        Ok(current.insert(fresh).0.clone())
    }

    /// Drops a credential that was refused, unless another job has replaced it already.
    pub async fn forget(&self, refused: &Credential) {
        self.current.lock().await.take_if(|(credential, _)| credential.expose() == refused.expose());
    }
}

/// The reply is the bare credential, perhaps in quotes.
async fn log_in(server: &Http, path: &str, form: &[(&str, &str)]) -> Result<String, Fault> {
    let reply: Reply = server
        .call(Kind::Read, "login", may_be_own_login, |http, base| {
            http.post(join(base, path.split('/'))).form(form)
        })
        .await?;
    // The body is left out of messages, since it may echo the form.
    let message = format!("the login was answered with {}", reply.status);
    let credential = String::from_utf8_lossy(&reply.body).trim().trim_matches('"').to_owned();
    match reply.status.as_u16() {
        200 if !credential.is_empty() && credential.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Ok(credential)
        }
        200 => Err(refused("the login was answered with something that is no credential".into())),
        429 => Err(reply.fault(message)),
        _ => Err(refused(message)),
    }
}

fn refused(message: String) -> Fault {
    Fault::Down(Failure::new(Code::Unauthorized, message))
}

fn expiry(jwt: &str) -> Option<Timestamp> {
    let claims = URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64()?;
    Timestamp::from_second(seconds.try_into().ok()?).ok()
}
