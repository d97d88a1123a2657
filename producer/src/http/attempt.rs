//! Why one attempt at a request failed, and whether to make another.

use std::time::Duration;

use reqwest::{Response, Url, header::RETRY_AFTER};
use vmjobs_schemas::api::ProblemDetails;

use super::Error;

/// When a request may be sent again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Resend {
    Always,
    /// Also after a 404: the job was admitted, so it is only hidden by a recovery or an upgrade.
    EvenIfNotFound,
    /// Only if it certainly had no effect.
    IfUnsent,
}

pub(super) struct FailedAttempt {
    cause: Cause,
    pub retry_after: Option<Duration>,
}

enum Cause {
    Unsent(String),
    Unanswered(String),
    Problem(Box<ProblemDetails>),
    /// An answer that no worker would give.
    Foreign(String),
}

impl FailedAttempt {
    pub async fn of(response: Response) -> Self {
        let status = response.status();
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let cause = match response.json().await {
            Ok(problem) => Cause::Problem(problem),
            Err(_) if matches!(status.as_u16(), 429 | 502..=504) => {
                Cause::Unanswered(format!("a proxy said {status}"))
            }
            Err(_) => Cause::Foreign(status.to_string()),
        };
        Self { cause, retry_after: seconds.map(|seconds: u32| Duration::from_secs(seconds.max(1).into())) }
    }

    pub fn may_have_had_effect(&self) -> bool {
        match &self.cause {
            Cause::Unsent(_) => false,
            Cause::Problem(problem) => problem.status == 503,
            Cause::Unanswered(_) | Cause::Foreign(_) => true,
        }
    }

    pub fn is_transient(&self, resend: Resend, has_untried_workers: bool) -> bool {
        match &self.cause {
            Cause::Unsent(_) => true,
            Cause::Unanswered(_) => resend != Resend::IfUnsent,
            Cause::Problem(problem) => match problem.status {
                429 => true,
                404 => resend == Resend::EvenIfNotFound,
                408 | 503 => resend != Resend::IfUnsent,
                421 => has_untried_workers,
                _ => false,
            },
            Cause::Foreign(_) => false,
        }
    }

    /// `is_in_doubt` says that this attempt or an earlier one may have had an effect, so that no refusal is the last word.
    pub fn into_error(self, worker: &Url, resend: Resend, is_in_doubt: bool) -> Error {
        Error::Unreachable(match self.cause {
            // A key that is another job's was so for the earlier attempts too.
            Cause::Problem(problem) if is_in_doubt && problem.status != 422 => problem.detail,
            Cause::Problem(problem) => return Error::Refused(problem),
            Cause::Unsent(reason) => format!("cannot connect to {worker}: {reason}"),
            Cause::Unanswered(reason) if resend == Resend::IfUnsent => {
                format!("no answer from {worker}, which may have done as asked: {reason}")
            }
            Cause::Unanswered(reason) => format!("no answer from {worker}: {reason}"),
            Cause::Foreign(answer) => format!("{worker} does not answer like a vmjobs worker: {answer}"),
        })
    }
}

impl From<reqwest::Error> for FailedAttempt {
    fn from(error: reqwest::Error) -> Self {
        let cause = if error.is_connect() { Cause::Unsent } else { Cause::Unanswered };
        Self { cause: cause(root_cause(&error)), retry_after: None }
    }
}

impl From<serde_json::Error> for FailedAttempt {
    fn from(error: serde_json::Error) -> Self {
        Self { cause: Cause::Foreign(error.to_string()), retry_after: None }
    }
}

pub(super) fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
