//! What a driver reports about a target as a whole.

use std::collections::BTreeMap;

use vmjobs_schemas::{Code, Resource};

use super::fault::Fault;

/// One line of `vmjobs-worker check`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// This works.
    Good(String),
    /// Some jobs will fail because of this.
    Warning(String),
    /// The credential or a setting is wrong.
    Problem(String),
    /// The service cannot be reached.
    Unreachable(String),
}

impl From<Fault> for Finding {
    fn from(fault: Fault) -> Self {
        match fault.failure().code {
            Code::Unreachable | Code::Unanswered | Code::Intercepted => Self::Unreachable(fault.to_string()),
            _ => Self::Problem(fault.to_string()),
        }
    }
}

/// One entry of a target's inventory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// How a job should name it: by its name, or by its id where the name is missing or shared.
    pub subject: String,
    /// What the listing tells of it.
    pub resource: Resource,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
}
