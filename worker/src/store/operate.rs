//! What an operator can do to a job, a target or a batch.

use serde::Deserialize;
use serde_json::json;

use super::{Error, Store, scripts};

#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    Cancel {
        key: &'a str,
    },
    /// A new run, at the back of the line. A job in doubt is first resolved as failed.
    Retry {
        key: &'a str,
    },
    Resolve {
        key: &'a str,
        succeeded: bool,
    },
    PauseTarget {
        name: &'a str,
    },
    ResumeTarget {
        name: &'a str,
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

impl Store {
    /// Carries out `operation` in the name of the operator `by`.
    pub async fn operate(&self, operation: Operation<'_>, by: &str) -> Result<Operated, Error> {
        let mut args = match operation {
            Operation::Cancel { key } => json!({"verb": "cancel", "key": key}),
            Operation::Retry { key } => json!({"verb": "retry", "key": key}),
            Operation::Resolve { key, succeeded } => {
                json!({"verb": "resolve", "key": key, "status": if succeeded { "succeeded" } else { "failed" }})
            }
            Operation::PauseTarget { name } => json!({"verb": "pause", "target": name}),
            Operation::ResumeTarget { name } => json!({"verb": "resume", "target": name}),
            Operation::ResumeBatch { id } => json!({"verb": "resume", "batch": id}),
            Operation::CancelBatch { id } => json!({"verb": "cancel", "batch": id}),
        };
        args["by"] = by.into();
        Ok(self.call(&scripts::OPERATE, args).await?.result)
    }
}
