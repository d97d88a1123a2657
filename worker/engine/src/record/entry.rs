//! One write, as the journal holds it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use vmjobs_schemas::{Change, Thing};

use crate::driver::OpKind;

/// A driver's [`Planned`](crate::Planned) step, with what the engine has worked out about it.
#[serde_with::apply(
    Option => #[serde(default, skip_serializing_if = "Option::is_none")],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
    bool => #[serde(default, skip_serializing_if = "std::ops::Not::not")],
)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub op: OpKind,
    pub step: Value,
    pub summary: String,
    pub remark: Option<String>,
    /// What it is predicted to change. A result gives these only if the VM cannot be read back.
    pub expected: Vec<Change>,
    pub unseen: Vec<Change>,
    /// The paths that it stages with no sign of that in a read.
    pub stages: Vec<String>,
    pub destroys: Vec<Thing>,
    pub keys_left: Vec<String>,
    pub interrupts: bool,
    pub creates: bool,
    pub new_id: Option<String>,
    /// The step that starts the VM again. The job owes it once this one may have taken effect.
    pub restart: Option<Value>,
    pub undo: Option<Value>,
    pub disables: bool,
    /// Whether it is the last step of an op that is done only once.
    pub completes: bool,
    /// Whether this run did not have to send it, because the VM was that way already.
    pub skipped: bool,
    /// Whether a read has shown that it did nothing.
    pub discredited: bool,
}

impl Entry {
    pub fn new(op: OpKind, step: Value, summary: String) -> Self {
        Self {
            op,
            step,
            summary,
            remark: None,
            expected: Vec::new(),
            unseen: Vec::new(),
            stages: Vec::new(),
            destroys: Vec::new(),
            keys_left: Vec::new(),
            interrupts: false,
            creates: false,
            new_id: None,
            restart: None,
            undo: None,
            disables: false,
            completes: false,
            skipped: false,
            discredited: false,
        }
    }

    pub fn start_again(step: Value) -> Self {
        Self::new(OpKind::StartAgain, step, "start again".into())
    }

    /// Whether it is the step of a rebuild, a restore or a move that puts the new disks in the place of the old.
    pub fn replaces_data(&self) -> bool {
        let replaces =
            self.completes || self.unseen.iter().any(|change| matches!(&*change.path, "image" | "backup"));
        matches!(self.op, OpKind::ReplaceBootDisk | OpKind::RestoreBackup | OpKind::MoveDisk)
            && replaces
            && !self.discredited
    }

    /// The step as a result lists it.
    pub fn in_words(&self) -> String {
        match &self.remark {
            Some(remark) => format!("{} ({remark})", self.summary),
            None => self.summary.clone(),
        }
    }

    /// A read has shown that the step did nothing, so the result must claim nothing for it.
    pub fn discredit(&mut self) {
        (self.discredited, self.interrupts) = (true, false);
        self.expected.clear();
        self.unseen.clear();
        self.destroys.clear();
    }
}
