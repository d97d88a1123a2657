//! Access tokens, from a service account's key or from Application Default Credentials.

use std::{sync::Arc, time::Duration};

use gcp_auth::{CustomServiceAccount, Token, TokenProvider};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::sync::Mutex;
use vmjobs_engine::Fault;
use vmjobs_plumbing::{http::causes, secret::Secret};
use vmjobs_schemas::{Code, Failure};

use crate::common::ReadSecret;

const SCOPE: &str = "https://www.googleapis.com/auth/compute";
/// Google's own libraries sign for this audience, whatever the key's `token_uri`.
const AUDIENCE: &str = "https://oauth2.googleapis.com/token";
/// The crate sets no timeout of its own.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Tokens {
    /// `None` for Application Default Credentials.
    key: Option<Secret>,
    /// Held across a fetch, so that many jobs share one.
    source: Mutex<Option<Source>>,
}

/// A provider keeps and renews its token, and cannot be told to drop it.
struct Source {
    provider: Arc<dyn TokenProvider>,
    made_from: Option<SecretString>,
    last: Arc<Token>,
}

impl Tokens {
    pub fn new(key: Option<Secret>) -> Self {
        Self { key, source: Mutex::default() }
    }

    pub async fn get(&self) -> Result<Arc<Token>, Fault> {
        let late = |_| Fault::Down(Failure::new(Code::Unreachable, "the token endpoint did not answer"));
        tokio::time::timeout(TIMEOUT, self.fetch()).await.map_err(late)?
    }

    async fn fetch(&self) -> Result<Arc<Token>, Fault> {
        let key = self.key.as_ref().map(Secret::get).transpose()?;
        let mut source = self.source.lock().await;
        let text = key.as_ref().map(ExposeSecret::expose_secret);
        let current = source
            .as_ref()
            .filter(|source| source.made_from.as_ref().map(ExposeSecret::expose_secret) == text);
        let provider = match (current, text) {
            (Some(source), _) => source.provider.clone(),
            (None, Some(key)) => Arc::new(service_account(key)?),
            (None, None) => gcp_auth::provider().await.map_err(no_token)?,
        };
        let last = provider.token(&[SCOPE]).await.map_err(no_token)?;
        Ok(source.insert(Source { provider, made_from: key, last }).last.clone())
    }

    /// Drops a token that was refused, unless another job has replaced it already.
    pub async fn forget(&self, refused: &Token) {
        self.source.lock().await.take_if(|source| source.last.as_str() == refused.as_str());
    }
}

fn service_account(key: &str) -> Result<CustomServiceAccount, Fault> {
    // The parser's own message could quote the key.
    let not_a_key =
        || Fault::Down(Failure::new(Code::Unauthorized, "`key` is not a service account's JSON key"));
    // The crate panics on a `token_uri` that is no URI.
    let fields: Value = serde_json::from_str(key).map_err(|_| not_a_key())?;
    fields["token_uri"].as_str().and_then(|uri| uri.parse::<http::Uri>().ok()).ok_or_else(not_a_key)?;
    match CustomServiceAccount::from_json(key) {
        Ok(account) => Ok(account.with_audience(AUDIENCE.into())),
        Err(gcp_auth::Error::Json(..)) => Err(not_a_key()),
        Err(error) => Err(no_token(error)),
    }
}

fn no_token(error: gcp_auth::Error) -> Fault {
    let unreachable =
        matches!(error, gcp_auth::Error::Http(..) | gcp_auth::Error::Other("HTTP request failed", _));
    let code = if unreachable { Code::Unreachable } else { Code::Unauthorized };
    Fault::Down(Failure::new(code, format_args!("cannot get an access token: {}", causes(&error))))
}
