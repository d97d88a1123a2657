use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a job did not succeed, or is being tried again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The kind of failure, for programs.
    pub code: Code,
    /// The cause, in the platform's own words where it gave any.
    pub message: String,
    /// The step that was under way.
    #[serde(default)]
    pub step: Option<String>,
    /// The platform's handle for the task that was under way.
    #[serde(default)]
    pub task: Option<String>,
}

impl Failure {
    /// A failure outside any step.
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string(), step: None, task: None }
    }

    /// The platform cannot honour the field at `path`.
    pub fn unsupported(path: impl fmt::Display, why: impl fmt::Display) -> Self {
        Self::new(Code::Unsupported, format_args!("{path}: {why}"))
    }

    /// The field at `path` holds a value that the platform, or this VM, cannot take.
    pub fn invalid(path: impl fmt::Display, why: impl fmt::Display) -> Self {
        Self::new(Code::InvalidSpec, format_args!("{path}: {why}"))
    }
}

/// Stable error codes. Later releases may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// The job breaks the job format.
    InvalidJob,
    /// The key already belongs to another job.
    KeyConflict,
    /// No worker has ever served the target.
    UnknownTarget,
    /// `after` names a key that is not known.
    UnknownDependency,
    /// The batch already has other settings.
    BatchConflict,
    /// The target has too many unfinished jobs.
    BacklogFull,
    /// The client may not submit this job.
    Forbidden,
    /// The VM is suspended, so its owner may only read it.
    Suspended,
    /// The platform cannot honour an action, field or parameter.
    Unsupported,
    /// A value does not suit the platform or this VM.
    InvalidSpec,
    /// The VM, or something that the job refers to, does not exist.
    NotFound,
    /// The name or id is taken.
    AlreadyExists,
    /// The name fits more than one VM.
    AmbiguousVm,
    /// `expect` did not hold, or the VM was replaced while the job ran.
    PreconditionFailed,
    /// The change would interrupt a running VM, and the job does not allow that.
    DisruptionNotAllowed,
    /// The VM is not in a state that allows the action.
    InvalidState,
    /// The change would put a cluster at risk.
    UnsafeChange,
    /// No node that is allowed, and not cordoned, has room for the VM.
    NoCapacity,
    /// The VM is locked, or kept changing under the job.
    Busy,
    /// The platform refused the worker's credential.
    Unauthorized,
    /// The credential lacks a privilege.
    PermissionDenied,
    /// The platform asked for fewer requests.
    RateLimited,
    /// The platform could not be reached.
    Unreachable,
    /// Something in front of the platform, such as a proxy, answered in its place.
    Intercepted,
    /// The platform answered with an error.
    PlatformError,
    /// The platform took the request, and its task failed.
    TaskFailed,
    /// The platform took the writes, but read afterwards it does not have what was asked.
    NotApplied,
    /// What the job waited for did not come in time.
    Timeout,
    /// A guest that was healthy before the job did not pass `verify` after it.
    Unhealthy,
    /// A call may or may not have taken effect.
    Unanswered,
    /// Redis lost the job's record, so the job may or may not have run.
    StateLost,
    /// Workers kept dying while they ran the job.
    CrashLoop,
    /// An operator cancelled the job.
    Cancelled,
    /// An operator gave the job up after it had begun to write.
    Abandoned,
    /// A job named in `after` did not succeed.
    DependencyFailed,
    /// The job had not started by its deadline.
    Expired,
    /// A code from a later release.
    #[serde(other)]
    Other,
}

/// Who has to act on a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Party {
    /// Whoever submitted the job: it could not have succeeded as it was.
    Caller,
    /// The platform, or the way to it.
    Platform,
    /// This installation: its capacity, its credentials, its servers or a bug.
    Vmjobs,
}

impl Code {
    /// Whose fault it is. It is nobody's where somebody called the job off, or another job has the fault.
    pub fn fault(self) -> Option<Party> {
        use Code::*;
        match self {
            InvalidJob | KeyConflict | UnknownTarget | UnknownDependency | BatchConflict | Forbidden
            | Suspended | Unsupported | InvalidSpec | NotFound | AlreadyExists | AmbiguousVm
            | PreconditionFailed | DisruptionNotAllowed | InvalidState | UnsafeChange | Unhealthy => {
                Some(Party::Caller)
            }
            Busy | NoCapacity | RateLimited | Unreachable | Intercepted | PlatformError | TaskFailed
            | NotApplied | Timeout | Unanswered | Abandoned => Some(Party::Platform),
            BacklogFull | Unauthorized | PermissionDenied | StateLost | CrashLoop | Expired | Other => {
                Some(Party::Vmjobs)
            }
            Cancelled | DependencyFailed => None,
        }
    }
}

crate::spelling::display_as_serialized!(Code, Party);
