//! Google's errors, which have one spelling in an HTTP reply and another inside an operation.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Json, Response};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub(super) struct Error {
    pub status: u16,
    /// In camelCase. Empty for errors that only ever appear inside an operation.
    reason: &'static str,
    code: String,
    pub message: String,
}

pub(super) type Answer<T = Value> = Result<T, Error>;

impl Error {
    pub fn new(status: u16, reason: &'static str, code: &str, message: impl Into<String>) -> Self {
        Self { status, reason, code: code.into(), message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "invalid", "INVALID_FIELD_VALUE", message)
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "badRequest", "BAD_REQUEST", message)
    }

    pub fn not_found(path: &str) -> Self {
        Self::new(404, "notFound", "RESOURCE_NOT_FOUND", format!("The resource '{path}' was not found"))
    }

    pub fn exists(path: &str) -> Self {
        Self::new(
            409,
            "alreadyExists",
            "RESOURCE_ALREADY_EXISTS",
            format!("The resource '{path}' already exists"),
        )
    }

    pub fn not_ready(path: &str) -> Self {
        Self::new(
            400,
            "resourceNotReady",
            "RESOURCE_NOT_READY",
            format!("The resource '{path}' is not ready"),
        )
    }

    pub fn stale() -> Self {
        Self::new(
            412,
            "conditionNotMet",
            "CONDITION_NOT_MET",
            "Supplied fingerprint does not match current one.",
        )
    }

    /// An error that the HTTP reply does not show: the request is accepted, and its operation fails.
    pub fn late(code: &str, message: impl Into<String>) -> Self {
        let transient = code == "INTERNAL_ERROR" || code.starts_with("ZONE_RESOURCE_POOL_EXHAUSTED");
        Self::new(if transient { 503 } else { 400 }, "", code, message)
    }

    /// A test's verdict on a held task. `QUOTA_EXCEEDED: no CPUs` gives that code.
    pub fn from_verdict(text: &str) -> Self {
        let is_code = |word: &str| word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
        match text.split_once(": ") {
            Some((code, message)) if is_code(code) => Self::late(code, message),
            _ => Self::late("UNSUPPORTED_OPERATION", text),
        }
    }

    pub fn is_late(&self) -> bool {
        self.reason.is_empty()
    }

    pub fn in_operation(&self) -> Value {
        json!({"errors": [{"code": self.code, "message": self.message}]})
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let errors = json!([{"domain": "global", "reason": self.reason, "message": self.message}]);
        let body = json!({"error": {"code": self.status, "message": self.message, "errors": errors}});
        (StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_REQUEST), Json(body)).into_response()
    }
}

/// Refuses as `invalid` unless `condition` holds.
pub(super) fn require(condition: bool, message: &str) -> Answer<()> {
    if condition { Ok(()) } else { Err(Error::invalid(message)) }
}
