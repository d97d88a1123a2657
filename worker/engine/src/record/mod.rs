//! How far a job has come. It is a stored format: another release will read it after a crash.

mod entry;
mod health;
mod reopen;
mod v1;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::Error as _};
use serde_json::Value;
use uuid::Uuid;
use vmjobs_schemas::{Change, Failure, Resource, Spared, Status, Step, Thing};

pub use self::reopen::{Reopened, ReopenedBy};
pub(crate) use self::{
    entry::Entry,
    health::{Check, Remedy, Watch},
};
use crate::{
    driver::{OpKind, Pin},
    facts::Facts,
    identity::Identity,
};

/// Everything that a worker needs to carry on where another stopped.
#[serde_with::apply(
    Option => #[serde(default, skip_serializing_if = "Option::is_none")],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
    BTreeSet => #[serde(default, skip_serializing_if = "BTreeSet::is_empty")],
    BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")],
    bool => #[serde(default, skip_serializing_if = "std::ops::Not::not")],
)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub(crate) version: u32,
    pub(crate) marker: Uuid,
    pub(crate) started: Timestamp,
    pub(crate) phase: Phase,

    pub(crate) pin: Option<Pin>,
    /// Whether the job holds the lock on the pinned id.
    pub(crate) locked: bool,
    /// Whether this job made the VM, in this run or an earlier one.
    pub(crate) made_vm: bool,
    /// The VM as last seen, so that a result names it even if the last read fails.
    pub(crate) resource: Option<Resource>,
    /// The node on which the job means to make its VM.
    pub(crate) placed_on: Option<String>,
    /// The nodes that are cordoned or too full for it, each with the reason.
    pub(crate) avoided: BTreeMap<String, String>,
    /// The VM before the run's first write.
    pub(crate) before: Option<Box<Facts>>,
    /// The name of the snapshot that the job takes.
    pub(crate) snapshot: Option<String>,
    /// The name that the platform gave the job's backup.
    pub(crate) backup: Option<String>,
    /// What `disks.boot` stands for, where the platform has another name for that disk.
    pub(crate) boot_slot: Option<String>,
    /// The fields of the spec that `if_still` has taken out, each as the names along its path.
    pub(crate) changed_since: Vec<Vec<String>>,
    pub(crate) check: Option<Check>,
    pub(crate) remedy: Option<Box<Remedy>>,

    pub(crate) done: Vec<Entry>,
    pub(crate) todo: VecDeque<Entry>,
    /// How long `done` was at the end of the run's rehearsal.
    pub(crate) planned: Option<usize>,
    /// The ops that are done only once, and have been.
    pub(crate) completed: BTreeSet<OpKind>,
    /// [`Call::token`](crate::Call::token) of the first step in `todo`.
    pub(crate) token: Uuid,
    /// Set from just before the first step in `todo` is sent until its fate is known.
    pub(crate) intent: Option<Intent>,
    /// Whether a write has gone missing, so that the plan and its ids must be kept for the resend.
    pub(crate) resending: bool,
    /// Whether a write that did not complete may have been applied in part.
    pub(crate) touched: bool,
    /// The step that left the job in doubt.
    pub(crate) doubtful: Option<Box<Entry>>,
    pub(crate) restart: Option<Restart>,
    /// The start that this run owed and gave up on. A later one owes it again.
    pub(crate) left_off: Option<Value>,

    /// The paths that this job has staged with no sign of that in a read.
    pub(crate) staged: BTreeSet<String>,
    /// The SSH keys that this job has removed, in any run, and that the guest still accepts.
    pub(crate) keys_left: BTreeSet<String>,
    pub(crate) spared: Vec<Spared>,
    pub(crate) warnings: Vec<String>,
    pub(crate) failed_attempts: u32,
    /// Starting the VM again, and each way of putting it back, has attempts of its own, counted from here.
    pub(crate) attempts_before: u32,
    /// Since when the job has been waiting for the VM to be free, or for `wait_for`.
    pub(crate) waiting_since: Option<Timestamp>,
    pub(crate) setback: Option<Setback>,

    /// [`Reopened::count`] when this run began.
    pub(crate) reopenings: u32,
    /// Whether the job has been resolved, at whatever hour, and has not begun to interrupt the VM since.
    pub(crate) needs_window: bool,
    /// What earlier runs did.
    pub(crate) past: Option<Box<Past>>,
    /// The same with this run added, once it has ended.
    pub(crate) reported: Option<Box<Past>>,
}

/// What a job does once no step is left in `todo`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub(crate) enum Phase {
    /// It follows its action's recipe.
    Applying,
    /// All is applied, and `wait_for` is left.
    Awaiting,
    /// The VM did not start again, for `cause`, so the old values go back.
    Reverting { ending: Ending, cause: Failure },
    /// It will not succeed, and starts what it stopped.
    Unwinding { ending: Ending },
    /// It only has to read the VM for its result.
    Reporting { ending: Ending },
    /// An operator has vouched for it, and nothing is known of what it had left to do.
    Vouched,
}

/// How a job that will not succeed is to end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub status: Status,
    pub failure: Failure,
    pub revert: Revert,
    /// How it was to end before a later write was left in doubt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Box<Ending>>,
}

impl Ending {
    pub fn new(status: Status, failure: Failure) -> Self {
        Self { status, failure, revert: Revert::NotTried, earlier: None }
    }
}

/// Whether old values were put back so that the VM could start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Revert {
    NotTried,
    Tried,
    Worked,
}

/// A write that has been, or is about to be, sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Intent {
    pub sent: Timestamp,
    pub task: Option<String>,
    /// The moment after which it can no longer arrive. Set once it is known to be unanswered.
    pub settled: Option<Timestamp>,
    /// How the answer was lost, unless that was by a worker's death.
    pub unanswered: Option<Failure>,
}

/// The start that a job owes a VM which it has interrupted, until a read shows it running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Restart {
    pub step: Value,
    pub sent: bool,
}

/// When `wait_for` first found the platform [failing](crate::Readiness::Failing) at this `progress`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setback {
    pub since: Timestamp,
    pub progress: usize,
}

/// What a job's runs have done, as its result gives it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Past {
    pub changes: Vec<Change>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub were_unset: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unexpected: Vec<String>,
    pub destroys: Vec<Thing>,
    pub steps: Vec<String>,
    pub disruptive: bool,
    pub first_error: Option<Failure>,
}

impl Record {
    /// The version of this format, and of the drivers' steps inside it.
    pub const VERSION: u32 = 2;

    /// Reads a journal that this release or any earlier one stored.
    pub fn from_json(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Stamp {
            version: u32,
        }
        match serde_json::from_str::<Stamp>(json)?.version {
            1 => serde_json::from_str(json).map(v1::Record::migrate),
            Self::VERSION => serde_json::from_str(json),
            _ => Err(serde_json::Error::custom("the journal is of a later release")),
        }
    }

    pub(crate) fn new(started: Timestamp) -> Self {
        Self {
            version: Self::VERSION,
            marker: Uuid::new_v4(),
            started,
            phase: Phase::Applying,
            pin: None,
            locked: false,
            made_vm: false,
            resource: None,
            placed_on: None,
            before: None,
            snapshot: None,
            backup: None,
            avoided: BTreeMap::new(),
            boot_slot: None,
            changed_since: Vec::new(),
            check: None,
            remedy: None,
            done: Vec::new(),
            todo: VecDeque::new(),
            planned: None,
            completed: BTreeSet::new(),
            token: Uuid::new_v4(),
            intent: None,
            resending: false,
            touched: false,
            doubtful: None,
            restart: None,
            left_off: None,
            staged: BTreeSet::new(),
            keys_left: BTreeSet::new(),
            spared: Vec::new(),
            warnings: Vec::new(),
            failed_attempts: 0,
            attempts_before: 0,
            waiting_since: None,
            setback: None,
            reopenings: 0,
            needs_window: false,
            past: None,
            reported: None,
        }
    }

    /// Whether this run may have written anything. If not, it can be dropped without a worker's help.
    pub fn has_written(&self) -> bool {
        !self.is_untouched() || self.occupies_platform()
    }

    /// Whether a write may be in flight, or the VM is waiting to be started again.
    pub fn occupies_platform(&self) -> bool {
        self.intent.is_some() || self.owes_start()
    }

    /// Whether this is the record that is saved just before a write is sent.
    pub fn is_about_to_send(&self) -> bool {
        matches!(self.intent, Some(Intent { task: None, settled: None, unanswered: None, .. }))
    }

    /// The VM as last read, also where the result must not name it.
    pub fn vm(&self) -> Option<Identity> {
        self.resource.as_ref().map(Identity::of)
    }

    /// The node that the VM was last seen on, or is to be made on.
    pub fn node(&self) -> Option<&str> {
        self.resource.as_ref().and_then(|resource| resource.node.as_deref()).or(self.placed_on.as_deref())
    }

    /// How many steps are complete.
    pub fn steps_done(&self) -> usize {
        self.sent().count() + self.remedy.as_ref().map_or(0, |remedy| remedy.failed.steps_done())
    }

    /// The attempt that is under way, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.failed_attempts + 1
    }

    /// The step that is in flight.
    pub fn step_in_flight(&self) -> Option<Step> {
        let (entry, sent) = (self.intent.as_ref().and(self.todo.front())?, self.steps_done());
        let has_start = self.todo.iter().any(|entry| entry.op == OpKind::StartAgain);
        let known = self.todo.len() + usize::from(self.owes_start() && !has_start);
        let planned = self.planned.filter(|_| self.phase == Phase::Applying).unwrap_or(0);
        Some(Step {
            number: sent + 1,
            of: sent + known.max(planned.saturating_sub(self.done.len())),
            name: if self.remedy.is_some() && entry.op == OpKind::Configure {
                OpKind::Revert
            } else {
                entry.op
            }
            .name()
            .into(),
            summary: entry.summary.clone(),
        })
    }

    /// Whether the VM is still as this run found it, given that no write is in flight.
    pub(crate) fn is_untouched(&self) -> bool {
        !self.touched && self.sent().next().is_none()
    }

    /// The steps that this run has sent and completed.
    pub(crate) fn sent(&self) -> impl Iterator<Item = &Entry> {
        self.done.iter().filter(|entry| !entry.skipped)
    }

    pub(crate) fn has_done(&self, is_it: impl Fn(OpKind) -> bool) -> bool {
        self.done.iter().any(|entry| is_it(entry.op))
    }

    /// Whether the VM has the disks and settings of a snapshot or a backup by now.
    pub(crate) fn has_gone_back(&self) -> bool {
        let restores = |entry: &Entry| entry.op == OpKind::RestoreBackup && entry.replaces_data();
        self.done.iter().any(|entry| entry.op == OpKind::Rollback || restores(entry))
    }

    /// Whether the job has stopped the VM, and has yet to start it again.
    pub fn owes_start(&self) -> bool {
        self.restart.as_ref().is_some_and(|restart| !restart.sent)
    }

    /// Whether the job has only just made the VM, so that nobody uses it yet.
    pub(crate) fn vm_is_new(&self) -> bool {
        self.sent().any(|entry| entry.creates)
    }

    pub(crate) fn ending(&self) -> Option<&Ending> {
        match &self.phase {
            Phase::Applying | Phase::Awaiting | Phase::Vouched => None,
            Phase::Reverting { ending, .. } | Phase::Unwinding { ending } | Phase::Reporting { ending } => {
                Some(ending)
            }
        }
    }

    /// What the result says. A job whose remedy has run has still failed, unless that left it in doubt.
    pub(crate) fn verdict(&self) -> Option<&Ending> {
        let doubt = self.ending().filter(|ending| ending.status == Status::InDoubt);
        doubt.or(self.remedy.as_ref().map_or(self, |remedy| &remedy.failed).ending())
    }

    /// Notes that a step has taken effect, or did not have to be sent.
    pub(crate) fn complete(&mut self, entry: Entry) {
        if entry.op == OpKind::StartAgain {
            self.restart = (!entry.skipped).then(|| Restart { step: entry.step.clone(), sent: true });
        }
        if !entry.skipped {
            self.owe_restart(&entry);
            if entry.op.boots() {
                self.staged.clear();
            }
            self.staged.extend(entry.stages.iter().cloned());
        }
        self.note_keys_left(&entry);
        if entry.creates {
            self.claim_vm(&entry);
        }
        self.completed.extend(entry.completes.then_some(entry.op));
        self.waiting_since = None;
        self.done.push(entry);
    }

    /// The platform began this write, which may have done any part of its work.
    pub(crate) fn note_unfinished_write(&mut self, entry: &Entry) {
        self.touched = true;
        self.owe_restart(entry);
        // The next plan leaves out what it did store, and no read shows that the guest has yet to get that.
        self.staged.extend(entry.stages.iter().cloned());
        self.note_keys_left(entry);
    }

    /// For a job that was ended with a write in flight, whose fate it will not learn.
    pub(crate) fn give_up_intent(&mut self) {
        if let Some(entry) = self.intent.take().and_then(|_| self.todo.pop_front()) {
            self.note_unfinished_write(&entry);
        }
    }

    /// A guest that the job has only just made never had those keys, unless they came with a clone's disks.
    pub(crate) fn note_keys_left(&mut self, entry: &Entry) {
        if entry.op == OpKind::Create || (entry.op == OpKind::Configure && !self.vm_is_new()) {
            self.keys_left.extend(entry.keys_left.iter().cloned());
        }
    }

    /// A stop that failed, or is in doubt, may still have stopped the VM.
    pub(crate) fn owe_restart(&mut self, entry: &Entry) {
        if let Some(step) = entry.restart.clone().filter(|_| !self.owes_start()) {
            self.restart = Some(Restart { step, sent: false });
        }
    }

    /// Takes the VM that `entry` makes for this job's own. Its id was locked when it was planned.
    pub(crate) fn claim_vm(&mut self, entry: &Entry) {
        self.made_vm = true;
        if let Some(id) = &entry.new_id {
            (self.pin, self.locked) = (Some(Pin { id: id.clone(), uid: None }), true);
            self.resource = Some(Resource { id: id.clone(), ..Resource::default() });
        }
    }
}
