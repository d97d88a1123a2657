//! Errors.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An error, as RFC 9457 describes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProblemDetails {
    /// `urn:vmjobs:problem:<code>`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The same for every problem of this type.
    pub title: String,
    /// The response's status.
    pub status: u16,
    /// The cause, for people.
    pub detail: String,
    /// For programs. Where a job is refused, it is the `error.code` that its event would have.
    pub code: String,
    /// The fields at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<FieldProblem>,
}

impl ProblemDetails {
    /// The content type of an error.
    pub const CONTENT_TYPE: &str = "application/problem+json";
}

/// What is wrong with one field of a request's body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FieldProblem {
    /// A JSON Pointer into the body, such as `/spec/cpu/cores`.
    pub pointer: String,
    /// The cause, for people.
    pub detail: String,
}
