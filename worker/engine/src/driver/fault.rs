use std::time::Duration;

use vmjobs_schemas::Failure;

/// An error from a platform, sorted once, at the wire, by what may happen next.
///
/// For a write, every variant but [`Unanswered`](Self::Unanswered) promises that it is safe to send
/// the write again. When in doubt, it is unanswered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// Refused for now. The job uses an attempt, and backs off.
    #[error(transparent)]
    Transient(Failure),
    /// Refused with a request to slow down. All of the target's jobs wait this long.
    #[error("{0}")]
    Throttled(Failure, Duration),
    /// Refused until something on this one VM or disk passes, such as a backup's lock or a limit on its
    /// snapshots. The job waits without a slot and uses no attempt, for this long if the platform says.
    #[error("{0}")]
    Busy(Failure, Option<Duration>),
    /// Refused for good. The job fails.
    #[error(transparent)]
    Permanent(Failure),
    /// The VM changed since it was observed (a digest, a version, a taken id). The job plans again.
    #[error(transparent)]
    Stale(Failure),
    /// Not delivered, or the credential was refused, or a proxy answered a read. If a ping fails too, this
    /// worker cannot use the target, and the job goes to another without using an attempt.
    #[error(transparent)]
    Down(Failure),
    /// The request may have arrived, and may yet take effect. The job probes before anything else.
    #[error(transparent)]
    Unanswered(Failure),
}

impl Fault {
    /// The cause.
    pub fn failure(&self) -> &Failure {
        match self {
            Self::Transient(failure)
            | Self::Throttled(failure, _)
            | Self::Busy(failure, _)
            | Self::Permanent(failure)
            | Self::Stale(failure)
            | Self::Down(failure)
            | Self::Unanswered(failure) => failure,
        }
    }

    /// The cause, to be edited without changing what happens next.
    pub fn failure_mut(&mut self) -> &mut Failure {
        match self {
            Self::Transient(failure)
            | Self::Throttled(failure, _)
            | Self::Busy(failure, _)
            | Self::Permanent(failure)
            | Self::Stale(failure)
            | Self::Down(failure)
            | Self::Unanswered(failure) => failure,
        }
    }
}

/// A refusal that needed no call, such as one from planning, is permanent.
impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Permanent(failure)
    }
}
