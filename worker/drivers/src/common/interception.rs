//! Only the platform's own answer says anything about a VM or a write.
//!
//! A proxy, a firewall or a login portal may answer in its place, with any status, before or after it has passed
//! the request on. Each driver says how its platform's answers are recognised, and all others end here.

use std::time::Duration;

use reqwest::{
    StatusCode,
    header::{CONTENT_TYPE, HeaderMap},
};
use vmjobs_engine::Fault;
use vmjobs_plumbing::http::retry_after;
use vmjobs_schemas::{Code, Failure};

/// Whether a request can change anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It can be repeated freely. A login counts as a read.
    Read,
    /// It must not be sent twice.
    Write,
}

/// Lets a reply through to the driver only if it `is_own`, which is the driver's word that it has the platform's form.
pub fn screen(kind: Kind, status: StatusCode, headers: &HeaderMap, is_own: bool) -> Result<(), Fault> {
    let is_only_a_proxys = status.is_redirection() || status == StatusCode::PROXY_AUTHENTICATION_REQUIRED;
    match (kind, status) {
        _ if is_own && !is_only_a_proxys => Ok(()),
        // A proxy may have reworded the platform's refusal. The driver logs in again, and concludes nothing.
        (Kind::Read, StatusCode::UNAUTHORIZED) => Ok(()),
        (Kind::Read, StatusCode::TOO_MANY_REQUESTS) => {
            Err(Fault::Throttled(cause(status), retry_after(headers).unwrap_or(Duration::from_secs(1))))
        }
        _ => Err(intercepted(kind, status)),
    }
}

/// What it means that something other than the platform answered with `status`.
pub fn intercepted(kind: Kind, status: StatusCode) -> Fault {
    match kind {
        Kind::Read => Fault::Down(cause(status)),
        Kind::Write => Fault::Unanswered(cause(status)),
    }
}

/// The page is left out, since it may echo the request.
fn cause(status: StatusCode) -> Failure {
    let message = format!("something other than the platform, such as a proxy, answered {status}");
    Failure::new(Code::Intercepted, message)
}

/// Whether a reply is a page for a browser.
pub fn is_html(headers: &HeaderMap, body: &[u8]) -> bool {
    let is_declared = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    let body = body.trim_ascii();
    // Some servers call any text HTML, so the label counts only where there is markup.
    body.starts_with(b"<") || (is_declared && body.windows(2).any(|pair| pair == b"</"))
}
