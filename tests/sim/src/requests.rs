//! The log of what clients asked for.

use std::sync::{Arc, Mutex};

use axum::http::request::Parts;

use crate::lock;

/// One request, as it arrived. Bodies are kept whole, secrets too, so this log is not served over HTTP.
#[derive(Clone, Debug, PartialEq)]
pub struct LoggedRequest {
    /// Such as `POST`.
    pub method: String,
    /// Still percent-encoded.
    pub path: String,
    /// Without the `?`; empty if there was none.
    pub query: String,
    /// The body as text.
    pub body: String,
    /// Whether the platform counts it as a write.
    pub write: bool,
    /// The status that the client was sent; `None` until then, and for a dropped connection.
    pub status: Option<u16>,
}

/// A simulator's requests in order of arrival. Clones share the log.
#[derive(Clone, Default)]
pub struct RequestLog(Arc<Mutex<Log>>);

#[derive(Default)]
struct Log {
    entries: Vec<LoggedRequest>,
    cleared: usize,
    enabled: bool,
    total: u64,
}

impl RequestLog {
    /// Every logged request.
    pub fn all(&self) -> Vec<LoggedRequest> {
        lock(&self.0).entries.clone()
    }

    /// The logged requests that the platform counts as writes.
    pub fn writes(&self) -> Vec<LoggedRequest> {
        lock(&self.0).entries.iter().filter(|request| request.write).cloned().collect()
    }

    /// How many requests have ever arrived, logged or not.
    pub fn total(&self) -> u64 {
        lock(&self.0).total
    }

    /// Forgets the requests so far.
    pub fn clear(&self) {
        let mut log = lock(&self.0);
        log.cleared += log.entries.len();
        log.entries.clear();
    }

    /// Switches logging on or off.
    pub fn set_enabled(&self, enabled: bool) {
        lock(&self.0).enabled = enabled;
    }

    /// Returns the number to hand to [`answered`](Self::answered), if the request was logged.
    pub(crate) fn arrived(&self, request: &Parts, body: &[u8], write: bool) -> Option<usize> {
        let mut log = lock(&self.0);
        log.total += 1;
        if !log.enabled {
            return None;
        }
        log.entries.push(LoggedRequest {
            method: request.method.to_string(),
            path: request.uri.path().to_owned(),
            query: request.uri.query().unwrap_or_default().to_owned(),
            body: String::from_utf8_lossy(body).into_owned(),
            write,
            status: None,
        });
        Some(log.cleared + log.entries.len() - 1)
    }

    pub(crate) fn answered(&self, number: usize, status: u16) {
        let mut log = lock(&self.0);
        if let Some(index) = number.checked_sub(log.cleared) {
            log.entries[index].status = Some(status);
        }
    }
}
