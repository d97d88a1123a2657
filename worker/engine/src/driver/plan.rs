//! A plan is data: it can be printed, journaled and tested with no server.

use vmjobs_schemas::{Change, Spared, Thing};

/// The writes that one op needs, in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan<S> {
    /// The writes that can be made now.
    pub steps: Vec<Planned<S>>,
    /// What the rest of the op needs. After `steps` the engine sees to it, if the job allows that, and asks again.
    pub then_needs: Option<Precondition>,
    /// More steps may follow, depending on how these turn out. The engine reads the VM and asks again.
    pub then_replan: bool,
    /// Each step is good for only one version of the VM. The engine sends the first, reads, and asks again.
    pub stepwise: bool,
    /// What the op would destroy if it were certainly this VM's alone.
    pub spared: Vec<Spared>,
}

/// The power state that an op needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Precondition {
    /// Off. The paths are those in the spec of the fields that call for it, if any do.
    Stopped(Vec<String>),
    /// Running: resumed if it is paused, and started if it is off.
    Running,
}

/// One write, and what the engine has to know about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Planned<S> {
    /// The driver's own description of the write.
    pub step: S,
    /// The write in a few words, such as `grow scsi0`. It appears in events, so it holds no secret. It also
    /// identifies the write: no other of the same op has it, and it is the same if the op is translated again.
    pub summary: String,
    /// What a result adds to the summary, in brackets. It may differ when the op is translated again.
    pub remark: Option<String>,
    /// What it changes that [`View::state`](crate::View::state) does not show, such as a password.
    pub unseen: Vec<Change>,
    /// What is gone for good after it, and on what grounds.
    pub destroys: Vec<(Thing, Ownership)>,
    /// The SSH keys that it takes out of the VM's settings, and that the guest will still accept.
    pub keys_left: Vec<String>,
    /// Whether it stops, restarts or replaces something that runs. Power ops and `Delete` need not say.
    pub interrupts: bool,
    /// Whether it makes the job's VM.
    pub creates: bool,
    /// The id that the VM will have, where the driver chooses it.
    pub new_id: Option<String>,
    /// No read shows whether it has been done, so its being planned again does not mean that it failed.
    pub traceless: bool,
    /// The step that removes what this one makes. It is sent if the job fails before its op is finished, and must
    /// be [skipped](crate::Prepared::Skip) if the thing has gone or has been put to use.
    pub undo: Option<S>,
    /// Whether the VM cannot run after it until its op is finished. Its `undo` then comes before any start.
    pub disables: bool,
}

/// What a driver has shown about something that a step would destroy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// It is this VM's alone, and is the one meant.
    Sole,
    /// It is this VM's alone, but was detached, which promised to keep its data. A step may destroy it only if the
    /// job says [so](crate::Deletion::detached_too).
    Detached,
    /// Something else needs it, or may; the text says what.
    Unproven(String),
}

impl Ownership {
    /// Why the thing should stay, unless it may go.
    pub fn reason_to_spare(self) -> Option<String> {
        match self {
            Self::Sole => None,
            Self::Detached => Some("it was detached to keep its data".into()),
            Self::Unproven(reason) => Some(reason),
        }
    }
}

impl<S> Default for Plan<S> {
    fn default() -> Self {
        Self { steps: Vec::new(), then_needs: None, then_replan: false, stepwise: false, spared: Vec::new() }
    }
}

impl<S> Plan<S> {
    /// Nothing can be done until the VM is off.
    pub fn needs_stopped() -> Self {
        Self { then_needs: Some(Precondition::Stopped(Vec::new())), ..Self::default() }
    }

    /// Nothing can be done while the VM is paused.
    pub fn needs_running() -> Self {
        Self { then_needs: Some(Precondition::Running), ..Self::default() }
    }

    /// Appends a step.
    pub fn push(&mut self, step: Planned<S>) {
        self.steps.push(step);
    }

    /// Appends a step that only destroys `thing`, or spares it unless it is [`Sole`](Ownership::Sole).
    pub fn destroy_or_spare(&mut self, step: Planned<S>, thing: Thing, ownership: Ownership) {
        match ownership.reason_to_spare() {
            None => self.push(step.destroying(thing, Ownership::Sole)),
            Some(reason) => self.spared.push(Spared { thing, reason }),
        }
    }

    pub(super) fn map<T>(self, convert: impl Fn(S) -> T) -> Plan<T> {
        let Self { steps, then_needs, then_replan, stepwise, spared } = self;
        let step = |planned: Planned<S>| Planned {
            step: convert(planned.step),
            summary: planned.summary,
            remark: planned.remark,
            unseen: planned.unseen,
            destroys: planned.destroys,
            keys_left: planned.keys_left,
            interrupts: planned.interrupts,
            creates: planned.creates,
            new_id: planned.new_id,
            traceless: planned.traceless,
            undo: planned.undo.map(&convert),
            disables: planned.disables,
        };
        Plan { steps: steps.into_iter().map(step).collect(), then_needs, then_replan, stepwise, spared }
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
    /// A write that interrupts nothing and destroys nothing.
    pub fn new(step: S, summary: impl Into<String>) -> Self {
        Self {
            step,
            summary: crate::secrets::hidden_in_urls(&summary.into()),
            remark: None,
            unseen: Vec::new(),
            destroys: Vec::new(),
            keys_left: Vec::new(),
            interrupts: false,
            creates: false,
            new_id: None,
            traceless: false,
            undo: None,
            disables: false,
        }
    }

    /// Says what it changes that no state shows.
    #[must_use]
    pub fn changing_unseen(mut self, changes: impl IntoIterator<Item = Change>) -> Self {
        self.unseen.extend(changes);
        self
    }

    /// Says that it destroys `thing`. Unless that is this VM's alone, the job is refused before any write.
    #[must_use]
    pub fn destroying(mut self, thing: Thing, ownership: Ownership) -> Self {
        self.destroys.push((thing, ownership));
        self
    }

    /// Says that the guest will still accept these SSH keys, which it removes. The job does all the rest and then
    /// fails `not_applied`, unless it made the boot disk, or the step configures a VM that it made.
    #[must_use]
    pub fn leaving_keys(mut self, keys: Vec<String>) -> Self {
        self.keys_left.extend(keys);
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

    /// Says that no read shows whether it has been done.
    #[must_use]
    pub fn traceless(mut self) -> Self {
        self.traceless = true;
        self
    }
}
