//! Errors, as RFC 9457 describes them.

use std::fmt::Display;

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use vmjobs_schemas::{
    Code, Failure, Problem,
    api::{FieldProblem, ProblemDetails},
};

use crate::store;

/// The `code` of a problem. Those that refuse a job are spelled like the `error.code` of its event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    InvalidRequest,
    InvalidJob,
    UnknownTarget,
    UnknownDependency,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    RequestTimeout,
    InvalidState,
    BatchConflict,
    CursorExpired,
    TooLarge,
    NotServedHere,
    KeyConflict,
    BacklogFull,
    TooManyRequests,
    PlatformError,
    Unavailable,
}

impl Kind {
    /// The status and the title.
    pub fn meaning(self) -> (StatusCode, &'static str) {
        match self {
            Self::InvalidRequest => (StatusCode::BAD_REQUEST, "The request is not valid"),
            Self::InvalidJob => (StatusCode::BAD_REQUEST, "The job is not valid"),
            Self::UnknownTarget => (StatusCode::BAD_REQUEST, "No worker has served the target"),
            Self::UnknownDependency => (StatusCode::BAD_REQUEST, "A key in `after` is not known"),
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "A client's token is needed"),
            Self::Forbidden => (StatusCode::FORBIDDEN, "The caller may not do this"),
            Self::NotFound => (StatusCode::NOT_FOUND, "It does not exist, for this client"),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "The route has no such method"),
            Self::RequestTimeout => (StatusCode::REQUEST_TIMEOUT, "The body came too slowly"),
            Self::InvalidState => (StatusCode::CONFLICT, "It cannot be done now"),
            Self::BatchConflict => (StatusCode::CONFLICT, "The batch has other settings"),
            Self::CursorExpired => (StatusCode::GONE, "Results after the cursor are no longer kept"),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "The body is too large"),
            Self::NotServedHere => (StatusCode::MISDIRECTED_REQUEST, "Another worker serves the target"),
            Self::KeyConflict => (StatusCode::UNPROCESSABLE_ENTITY, "The key belongs to another job"),
            Self::BacklogFull => (StatusCode::TOO_MANY_REQUESTS, "The target has too many unfinished jobs"),
            Self::TooManyRequests => (StatusCode::TOO_MANY_REQUESTS, "Too many requests are open"),
            Self::PlatformError => (StatusCode::BAD_GATEWAY, "The platform did not answer as asked"),
            Self::Unavailable => {
                (StatusCode::SERVICE_UNAVAILABLE, "The worker, RabbitMQ or Redis is away or behind")
            }
        }
    }

    /// In seconds, where the same request may succeed later.
    pub fn retry_after(self) -> Option<u16> {
        match self {
            Self::TooManyRequests | Self::Unavailable => Some(1),
            Self::BacklogFull => Some(30),
            _ => None,
        }
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug)]
pub struct Refusal {
    kind: Kind,
    detail: String,
    errors: Vec<FieldProblem>,
}

impl Refusal {
    pub fn new(kind: Kind, detail: impl Display) -> Self {
        Self { kind, detail: detail.to_string(), errors: Vec::new() }
    }

    pub fn into_detail(self) -> String {
        self.detail
    }

    /// A problem in the body.
    pub fn of_body(kind: Kind, problem: &Problem) -> Self {
        Self::new(kind, problem).at(problem)
    }

    /// Names a field of the body as at fault.
    pub fn at(mut self, problem: &Problem) -> Self {
        self.errors.push(FieldProblem { pointer: problem.pointer(), detail: problem.message.clone() });
        self
    }
}

/// Why a job is not admitted.
impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        let (kind, field) = match failure.code {
            Code::Forbidden => (Kind::Forbidden, None),
            Code::KeyConflict => (Kind::KeyConflict, None),
            Code::BacklogFull => (Kind::BacklogFull, None),
            Code::BatchConflict => (Kind::BatchConflict, Some("batch")),
            Code::UnknownTarget => (Kind::UnknownTarget, Some("target")),
            Code::UnknownDependency => (Kind::UnknownDependency, Some("after")),
            _ => (Kind::InvalidJob, None),
        };
        field
            .iter()
            .fold(Self::new(kind, &failure), |refusal, field| refusal.at(&Problem::at(field, &failure)))
    }
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        if matches!(error, store::Error::EarlierFormat) {
            return Self::new(Kind::Unavailable, "this worker is standing by for an upgrade");
        }
        // The cause may name servers, which are none of a client's business.
        tracing::warn!(%error, "cannot answer a request");
        Self::new(Kind::Unavailable, "this worker cannot use Redis")
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self { kind, detail, errors } = self;
        let (status, title) = kind.meaning();
        let details = ProblemDetails {
            kind: format!("urn:vmjobs:problem:{kind}"),
            title: title.into(),
            status: status.as_u16(),
            detail,
            code: kind.to_string(),
            errors,
        };
        let mut response =
            (status, [(header::CONTENT_TYPE, ProblemDetails::CONTENT_TYPE)], Json(details)).into_response();
        let headers = response.headers_mut();
        headers.extend(kind.retry_after().map(|seconds| (header::RETRY_AFTER, HeaderValue::from(seconds))));
        if kind == Kind::Unauthorized {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
