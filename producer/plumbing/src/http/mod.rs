//! The HTTP client that calls platforms and webhooks.
//!
//! It follows no redirect and repeats no request by itself, so a write is sent only where and as often as its
//! caller decides.

mod trust;

use std::time::Duration;

use reqwest::{Client, Url, header::HeaderMap};
use vmjobs_schemas::Problem;

pub use self::trust::{Fingerprint, Trust};
use crate::tls::install_crypto;

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Checks the `url` setting, and makes a client for those addresses. Requests time out after a minute, unless
/// they set a timeout of their own.
pub fn client(urls: &[Url], trust: &Trust) -> Result<Client, Problem> {
    if urls.is_empty() || urls.iter().any(|url| !matches!(url.scheme(), "http" | "https")) {
        return Err(Problem::at("url", "expected an address that starts with https:// or http://"));
    }
    if urls.iter().any(|url| url.password().is_some()) {
        return Err(Problem::at("url", "must not hold a password"));
    }
    install_crypto();
    let mut builder = Client::builder()
        .user_agent(concat!("vmjobs/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(5))
        .timeout(Duration::from_secs(60))
        // Servers close idle connections after 5 s, and a write that races with that is unanswered.
        .pool_idle_timeout(Duration::from_secs(3));
    if urls.iter().all(|url| url.scheme() == "http") {
        builder = builder.tls_certs_only([]);
    }
    trust.apply(builder)?.build().map_err(|error| Problem::at("url", causes(&error)))
}

/// How long a server's `Retry-After` asks us to wait, up to an hour.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(reqwest::header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
    let length = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => until()?.duration_since(jiff::Timestamp::now()).try_into().ok()?,
    };
    Some(length.min(LONGEST_RETRY_AFTER))
}

/// An error and its sources, on one line.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
