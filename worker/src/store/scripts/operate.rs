//! What an operator can do to a job, a target or a batch.

use serde::{Deserialize, Serialize};

use crate::store::{
    client::Store,
    error::Error,
    script::{Request, Script},
};

/// Keys and ids are [as Redis has them](crate::store::scoped).
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum Operation<'a> {
    Cancel {
        key: &'a str,
    },
    /// Cancels it only if it has not started.
    Withdraw {
        key: &'a str,
    },
    /// Ends a job at once, whatever its worker is doing: in doubt if it has begun to write, or else as cancelled.
    Abandon {
        key: &'a str,
    },
    /// A new run, at the back of the line. A job in doubt is first resolved as failed.
    Retry {
        key: &'a str,
    },
    /// Says whether the call in doubt took effect. If so, a job that has a journal goes on from it.
    Resolve {
        key: &'a str,
        succeeded: bool,
    },
    PauseTarget {
        name: &'a str,
    },
    /// Also lifts a throttle.
    ResumeTarget {
        name: &'a str,
    },
    /// Admits no more jobs for a target that no worker has. [`Store::end_forgotten`] must follow.
    ForgetTarget {
        name: &'a str,
    },
    /// Keeps VMs from coming to a node, or with `on` false lets them again.
    Cordon {
        name: &'a str,
        node: &'a str,
        on: bool,
    },
    ResumeBatch {
        id: &'a str,
    },
    CancelBatch {
        id: &'a str,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operated {
    Done,
    NotFound,
    /// It cannot be done in the present state, for this reason.
    Refused(String),
}

/// What an operator may add to an operation on a job.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Terms<'a> {
    /// It is refused unless the job has had just so many.
    pub runs: Option<u32>,
    /// For the timeline of a job that is resolved.
    pub note: Option<&'a str>,
}

#[derive(Serialize)]
struct Operate<'a> {
    #[serde(flatten)]
    operation: Operation<'a>,
    #[serde(flatten)]
    terms: Terms<'a>,
    by: &'a str,
}

impl Request for Operate<'_> {
    const SCRIPT: Script = Script::Operate;
    type Reply = Operated;
}

impl Store {
    /// Carries out `operation` in the name of the operator `by`.
    pub async fn operate(&self, operation: Operation<'_>, by: &str) -> Result<Operated, Error> {
        self.operate_on(Terms::default(), operation, by).await
    }

    pub async fn operate_on(
        &self,
        terms: Terms<'_>,
        operation: Operation<'_>,
        by: &str,
    ) -> Result<Operated, Error> {
        match operation {
            Operation::Abandon { key } => self.abandon(key, by).await,
            _ => self.ask(&Operate { operation, terms, by }).await,
        }
    }
}
