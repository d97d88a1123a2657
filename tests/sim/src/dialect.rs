//! What the shared server must know about a platform's way of speaking HTTP.

use axum::{
    http::{Method, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use hyper::ext::ReasonPhrase;

/// A platform's conventions. Every method has a default that suits a plain REST API.
pub trait Dialect: Send + Sync + 'static {
    /// Whether the request may change something. Logins and queries sent by POST do not.
    fn is_write(&self, request: &Parts) -> bool {
        !matches!(request.method, Method::GET | Method::HEAD)
    }

    /// An error as the platform words it, for [`Fault::Error`](crate::Fault::Error).
    fn error(&self, status: StatusCode, message: &str) -> Response {
        (status, message.to_owned()).into_response()
    }

    /// The platform's answer to a credential that it does not accept.
    fn refuse_credential(&self) -> Response {
        self.error(StatusCode::UNAUTHORIZED, "Unauthorized")
    }
}

/// The defaults of [`Dialect`], unchanged.
pub struct PlainDialect;

impl Dialect for PlainDialect {}

/// Replaces the reason phrase in the status line with the first line of `reason`.
pub fn with_reason(mut response: Response, reason: &str) -> Response {
    let line = reason.lines().next().unwrap_or_default().replace(char::is_control, " ");
    if let Ok(phrase) = ReasonPhrase::try_from(line) {
        response.extensions_mut().insert(phrase);
    }
    response
}

#[derive(Clone)]
pub(crate) struct NoReply;

/// A handler returns this to have the connection closed with no reply.
pub fn drop_connection() -> Response {
    let mut response = Response::default();
    response.extensions_mut().insert(NoReply);
    response
}
