//! Which VM a job's `vm` stands for at one moment.

use serde::Serialize;
use vmjobs_schemas::Resource;

/// The ways to spell one VM, and what tells it from a later one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Identity {
    /// Its native id.
    pub id: String,
    /// Its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Its uid, or its id if it has none. `None` only for a VM that has yet to be made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
}

impl Identity {
    /// Of a VM that has been read.
    pub fn of(Resource { id, name, uid, .. }: &Resource) -> Self {
        Self { id: id.clone(), name: name.clone(), uid: Some(uid.as_ref().unwrap_or(id).clone()) }
    }

    /// Of the VM that is to be made with this id.
    pub fn unmade(id: &str) -> Self {
        Self { id: id.into(), name: None, uid: None }
    }

    /// Whether a job could give this for the VM.
    pub fn is_spelled(&self, subject: &str) -> bool {
        [Some(&self.id), self.name.as_ref(), self.uid.as_ref()].into_iter().flatten().any(|it| it == subject)
    }
}
