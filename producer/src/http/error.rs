use vmjobs_schemas::api::ProblemDetails;

/// Why a request came to nothing. A job that ran and failed is no error.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL, the token, a file of certificates or a name in a path is not valid. Nothing was sent.
    #[error("{0}")]
    Settings(String),
    /// A worker said no, and why. The request had no effect.
    #[error("{}", .0.detail)]
    Refused(Box<ProblemDetails>),
    /// No worker answered within the client's patience, or what answered was no worker. The request may have had its
    /// effect. It is safe to submit the same job again.
    #[error("{0}")]
    Unreachable(String),
}
