//! A plan is data: it can be printed, journaled and tested with no server.

use serde::{Deserialize, Serialize};
use vmjobs_schemas::Change;

/// The writes that a job needs, in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan<S> {
    /// The writes.
    pub steps: Vec<Planned<S>>,
    /// Observe and plan again after them, since what follows depends on how they turn out.
    pub then_replan: bool,
    /// For a dry run: a change would be left staged.
    pub reboot_required: bool,
    /// The next round of planning is expected to interrupt the VM.
    pub interrupts_later: bool,
}

/// One write, and what the engine has to know about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Planned<S> {
    /// The driver's own description of the write.
    pub step: S,
    /// The write in a few words, such as `grow scsi0`. It appears in events, so it holds no secret.
    pub summary: String,
    /// The fields that it changes.
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// Whether it stops, restarts or replaces something that runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupts: bool,
    /// Whether it makes the job's VM.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub creates: bool,
    /// The id that the VM will have, where the driver chooses it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_id: Option<String>,
    /// The step that starts the VM again.
    #[serde(default = "Option::default", skip_serializing_if = "Option::is_none")]
    pub restart: Option<S>,
}

impl<S> Default for Plan<S> {
    fn default() -> Self {
        Self { steps: Vec::new(), then_replan: false, reboot_required: false, interrupts_later: false }
    }
}

impl<S> Plan<S> {
    /// Appends a step.
    pub fn push(&mut self, step: Planned<S>) {
        self.steps.push(step);
    }

    /// Whether the plan interrupts the VM, now or in a later round.
    pub fn interrupts(&self) -> bool {
        self.interrupts_later || self.steps.iter().any(|step| step.interrupts)
    }

    pub(crate) fn map<T>(self, convert: impl Fn(S) -> T) -> Plan<T> {
        let step = |planned: Planned<S>| Planned {
            step: convert(planned.step),
            summary: planned.summary,
            changes: planned.changes,
            interrupts: planned.interrupts,
            creates: planned.creates,
            new_id: planned.new_id,
            restart: planned.restart.map(&convert),
        };
        Plan {
            steps: self.steps.into_iter().map(step).collect(),
            then_replan: self.then_replan,
            reboot_required: self.reboot_required,
            interrupts_later: self.interrupts_later,
        }
    }
}

impl<S> FromIterator<Planned<S>> for Plan<S> {
    fn from_iter<I: IntoIterator<Item = Planned<S>>>(steps: I) -> Self {
        Self { steps: steps.into_iter().collect(), ..Self::default() }
    }
}

impl<S> From<Planned<S>> for Plan<S> {
    fn from(step: Planned<S>) -> Self {
        Self::from_iter([step])
    }
}

impl<S> Planned<S> {
    /// A write that changes no field and interrupts nothing.
    pub fn new(step: S, summary: impl Into<String>) -> Self {
        Self {
            step,
            summary: summary.into(),
            changes: Vec::new(),
            interrupts: false,
            creates: false,
            new_id: None,
            restart: None,
        }
    }

    /// Says which fields it changes.
    #[must_use]
    pub fn changing(mut self, changes: impl IntoIterator<Item = Change>) -> Self {
        self.changes.extend(changes);
        self
    }

    /// Says that it stops, restarts or replaces something that runs.
    #[must_use]
    pub fn interrupting(mut self) -> Self {
        self.interrupts = true;
        self
    }

    /// Says that it makes the job's VM. The id, if given, is locked before the write and pinned after.
    #[must_use]
    pub fn creating(mut self, id: Option<String>) -> Self {
        (self.creates, self.new_id) = (true, id);
        self
    }

    /// Says that it stops the VM only so that other steps can run. The engine sends `start` after the
    /// job's last step, however the job ends. Do not plan `start` as well.
    #[must_use]
    pub fn until_done(mut self, start: S) -> Self {
        self.restart = Some(start);
        self.interrupting()
    }
}
