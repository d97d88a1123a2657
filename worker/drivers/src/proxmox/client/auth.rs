//! API tokens, and tickets from a password.

use std::time::{Duration, Instant};

use reqwest::header::{AUTHORIZATION, COOKIE, HeaderMap, HeaderName, HeaderValue};
use secrecy::ExposeSecret;
use serde::Deserialize;
use tokio::sync::Mutex;
use vmjobs_engine::Fault;
use vmjobs_plumbing::secret::Secret;
use vmjobs_schemas::{Code, Failure, Problem};

use super::{Settings, data, errors::reply_fault, own::is_own};
use crate::common::{Http, Kind, ReadSecret, join};

/// Half of a ticket's life.
const RENEW_AFTER: Duration = Duration::from_secs(3600);

pub enum Credential {
    Token(Secret),
    Password { username: String, password: Secret, ticket: Mutex<Option<(Instant, Session)>> },
}

#[derive(Clone)]
pub struct Session {
    pub user: String,
    pub headers: HeaderMap,
}

#[derive(Deserialize)]
struct Ticket {
    username: String,
    ticket: String,
    #[serde(rename = "CSRFPreventionToken")]
    csrf: String,
}

impl Credential {
    pub fn new(settings: &Settings) -> Result<Self, Problem> {
        match (&settings.token, &settings.username, &settings.password) {
            (Some(token), None, None) => {
                token_session(token).map_err(|fault| Problem::at("token", fault))?;
                Ok(Self::Token(token.clone()))
            }
            (Some(_), ..) => Err(Problem::at("token", "give this, or `username` and `password`, not both")),
            (None, Some(username), Some(password)) if username.contains('@') => Ok(Self::Password {
                username: username.clone(),
                password: password.clone(),
                ticket: None.into(),
            }),
            (None, Some(_), Some(_)) => Err(Problem::at("username", "expected user@realm, such as root@pam")),
            (None, Some(_), None) => Err(Problem::at("password", "`username` needs this")),
            (None, None, Some(_)) => Err(Problem::at("username", "`password` needs this")),
            (None, None, None) => Err(Problem::at("token", "give this, or `username` and `password`")),
        }
    }

    pub async fn session(&self, http: &Http) -> Result<Session, Fault> {
        match self {
            Self::Token(token) => token_session(token),
            Self::Password { username, password, ticket } => {
                // Held across the login, so that many jobs share one.
                let mut ticket = ticket.lock().await;
                if let Some((_, session)) =
                    ticket.as_ref().filter(|(issued, _)| issued.elapsed() < RENEW_AFTER)
                {
                    return Ok(session.clone());
                }
                let session = log_in(http, username, password).await?;
                *ticket = Some((Instant::now(), session.clone()));
                Ok(session)
            }
        }
    }

    /// Drops a ticket that was refused. Returns whether a login could help.
    pub async fn forget(&self, refused: &Session) -> bool {
        let Self::Password { ticket, .. } = self else { return false };
        ticket.lock().await.take_if(|(_, session)| session.headers == refused.headers);
        true
    }
}

fn token_session(token: &Secret) -> Result<Session, Fault> {
    let token = token.get()?;
    let token = token.expose_secret().trim().trim_start_matches("PVEAPIToken=");
    let id = token.rsplit_once('=').map(|(id, _)| id).filter(|id| id.contains('@') && id.contains('!'));
    let user = id.ok_or_else(|| unusable("expected a token of the form user@realm!name=secret"))?;
    let headers = HeaderMap::from_iter([(AUTHORIZATION, secret_header(&format!("PVEAPIToken={token}"))?)]);
    Ok(Session { user: user.to_owned(), headers })
}

async fn log_in(http: &Http, username: &str, password: &Secret) -> Result<Session, Fault> {
    let password = password.get()?;
    let form = [("username", username), ("password", password.expose_secret())];
    let reply = http
        .call(Kind::Read, "login", is_own, |client, root| {
            client.post(join(root, ["access", "ticket"])).form(&form)
        })
        .await?;
    if !reply.status.is_success() {
        return Err(reply_fault(&reply, Kind::Read));
    }
    let Ticket { username, ticket, csrf } = data(&reply)?;
    if ticket.starts_with("PVE:!tfa!") {
        return Err(unusable("the user needs a second factor; use an API token"));
    }
    let headers = HeaderMap::from_iter([
        (COOKIE, secret_header(&format!("PVEAuthCookie={ticket}"))?),
        (HeaderName::from_static("csrfpreventiontoken"), secret_header(&csrf)?),
    ]);
    Ok(Session { user: username, headers })
}

fn secret_header(text: &str) -> Result<HeaderValue, Fault> {
    let mut value = HeaderValue::from_str(text).map_err(|_| unusable("the credential holds a line break"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn unusable(why: &str) -> Fault {
    Fault::Down(Failure::new(Code::Unauthorized, why))
}
