use vmjobs_plumbing::amqp;
use vmjobs_schemas::{Key, Problem};

/// Why the client could not do as asked. No variant holds a password.
///
/// A job that ran and failed is no error: it is a [`JobResult`](crate::JobResult) with that status.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL, a file of certificates or a routing pattern is not valid.
    #[error("{0}")]
    Settings(String),
    /// A job is not valid. No job of that call was sent.
    #[error("job {key} is not valid: {problem}")]
    InvalidJob {
        /// The job's key.
        key: Key,
        /// The field and the cause.
        problem: Problem,
    },
    /// The broker refused the login, a permission or the job, or its certificate is not trusted.
    #[error("{0}")]
    Refused(String),
    /// The broker was down, silent or blocked for longer than the client's
    /// [patience](crate::Builder::patience). A job may or may not have reached it, and may still run.
    #[error("{0}")]
    Unreachable(String),
    /// The broker confirmed the job, so it will run, but the client lost the broker before the result came.
    #[error("the job was submitted, but its result is unknown: {0}")]
    ResultUnknown(String),
    /// The job was not sent, because it would have overtaken an earlier job of the same call that failed.
    #[error("not sent, since the broker did not take an earlier job")]
    Skipped,
    /// The client was closed first. A job may or may not have reached the broker.
    #[error("the client was closed")]
    Closed,
}

impl Error {
    pub(crate) fn from_amqp(error: &amqp::Error) -> Self {
        let reason = error.to_string();
        match error {
            amqp::Error::Url { .. } | amqp::Error::Tls(_) => Self::Settings(reason),
            amqp::Error::Refused { .. } | amqp::Error::Nacked => Self::Refused(reason),
            amqp::Error::Unreachable { .. } | amqp::Error::Blocked | amqp::Error::Returned { .. } => {
                Self::Unreachable(reason)
            }
        }
    }
}
