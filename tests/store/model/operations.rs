//! What workers, producers and operators may do, and a random choice of it.
//!
//! There are few keys, VMs and native ids, so that jobs meet often. Times are in milliseconds.

use std::time::Duration;

use fastrand::Rng;
use vmjobs_engine::Identity;
use vmjobs_schemas::{Resource, Status};
use vmjobs_worker::store::LeaseId;

use super::expected::{Job, Model};

pub const LEASE: i64 = 30_000;
pub const MAX_AGE: i64 = 300_000;
pub const RETENTION: i64 = 20_000;
pub const START_INTERVAL: i64 = 2000;

const KEYS: [&str; 10] = ["k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7", "k8", "k9"];
const VMS: [&str; 3] = ["a", "b", "101"];
/// A VM, the same one renamed, a later one in its place, another, and two that have yet to be made.
const SIGHTS: [Vm; 6] = [
    Vm { id: "101", name: Some("a"), uid: Some("first") },
    Vm { id: "101", name: Some("b"), uid: Some("first") },
    Vm { id: "101", name: Some("a"), uid: Some("later") },
    Vm { id: "102", name: Some("b"), uid: Some("other") },
    Vm { id: "101", name: None, uid: None },
    Vm { id: "102", name: None, uid: None },
];
pub const NODES: [&str; 2] = ["pve1", "pve2"];
pub const BATCHES: [&str; 3] = ["careful", "wide", "plain"];

/// The target's settings, for one sequence.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub slots: usize,
    pub reserved_slots: usize,
    pub has_rate_limit: bool,
    pub has_windows: bool,
}

/// How often one sequence has each feature: once in so many times. Rare cases meet more often when sequences
/// differ in this than when all have a little of everything.
#[derive(Clone, Copy, Debug)]
pub struct Mix {
    reads: u32,
    bulk: u32,
    timed: u32,
    after: u32,
    batch: u32,
    written: u32,
    snapshots: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Vm {
    pub id: &'static str,
    pub name: Option<&'static str>,
    pub uid: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub key: &'static str,
    pub vm: &'static str,
    /// An `update` renames the VM to `b`. A `delete` has the snapshot `k0` before it in its file.
    pub action: &'static str,
    pub reads: bool,
    pub bulk: bool,
    pub not_before: Option<i64>,
    pub expires_at: Option<i64>,
    pub after: Option<&'static str>,
    pub batch: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub enum Op {
    Pass(i64),
    Register,
    Admit(Vec<Spec>),
    /// The audit has found a copy of a job that Redis does not know.
    AdmitLost(Spec),
    Claim(usize),
    /// These share a script.
    Update(Vec<(LeaseId, Update)>),
    Cancel(&'static str),
    Abandon(&'static str),
    Retry(&'static str),
    Resolve(&'static str, Status),
    PauseTarget(bool),
    ResumeBatch(&'static str),
    CancelBatch(&'static str),
    Ping(bool),
    /// Reports on the looks that were taken last, and takes more. `None` is no answer.
    Look(Option<Option<Vm>>),
    /// A listing of so many nodes has these spellings on the first, and the second did not answer if `is_silent`.
    Locate {
        nodes: usize,
        vms: &'static [&'static str],
        is_silent: bool,
    },
    Tick,
    /// Confirms the notices that were taken last, and takes so many more.
    Send(usize),
    Audit,
    Inspect,
}

/// What the holder of a lease does.
#[derive(Clone, Debug)]
pub enum Update {
    Lock { vm: Vm, revision: u32 },
    Save { revision: u32, written: bool, occupying: bool, lock: Option<Vm>, node: Option<&'static str> },
    Renew,
    Backoff { delay: i64, throttle: Option<i64> },
    Wait { reason: &'static str, delay: i64 },
    TargetDown,
    Blocked(&'static str),
    HandOver,
    Panic { delay: i64 },
    Finish(Status, Option<Vm>),
}

pub fn duration(milliseconds: i64) -> Duration {
    Duration::from_millis(milliseconds as u64)
}

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}

impl Limits {
    pub fn random(rng: &mut Rng) -> Self {
        let slots = rng.usize(1..=3);
        let reserved_slots = rng.usize(..slots);
        Self { slots, reserved_slots, has_rate_limit: one_in(rng, 3), has_windows: rng.bool() }
    }
}

impl Mix {
    pub fn random(rng: &mut Rng) -> Self {
        let [bulk, batch, written] = [(); 3].map(|()| pick(rng, &[1, 2, 8]));
        let [reads, timed, after] = [(); 3].map(|()| pick(rng, &[3, 8, 50]));
        Self { reads, bulk, timed, after, batch, written, snapshots: pick(rng, &[1, 3, 50]) }
    }
}

impl Vm {
    pub fn is_spelled(self, spelling: &str) -> bool {
        self.id == spelling || self.name == Some(spelling)
    }

    pub fn identity(self) -> Identity {
        Identity { id: self.id.into(), name: self.name.map(Into::into), uid: self.uid.map(Into::into) }
    }

    pub fn resource(self) -> Resource {
        let Identity { id, name, uid } = self.identity();
        Resource { id, name, uid, ..Resource::default() }
    }
}

impl Spec {
    pub fn destroys(&self) -> bool {
        matches!(self.action, "rebuild" | "delete")
    }

    pub fn pins(&self) -> bool {
        self.destroys() || self.action == "reset"
    }

    pub fn alias(&self) -> Option<&'static str> {
        (self.action == "update" && self.vm != "b").then_some("b")
    }

    pub fn client(&self) -> Option<&'static str> {
        match self.key {
            "k0" | "k1" | "k2" | "k3" => Some("portal"),
            "k4" | "k5" | "k6" => Some("billing"),
            _ => None,
        }
    }

    /// How long its message was in the broker, if that has a timestamp. One sender's clock is ahead.
    pub fn age(&self) -> Option<i64> {
        match self.key {
            "k7" => Some(-MAX_AGE),
            "k8" => Some(MAX_AGE - 10_000),
            "k9" if self.vm == VMS[0] => Some(MAX_AGE),
            _ => None,
        }
    }

    fn random(rng: &mut Rng, mix: Mix, model: &Model, key: &'static str) -> Self {
        if let Some(known) = model.jobs.get(key).filter(|_| !one_in(rng, 4)) {
            return known.spec.clone();
        }
        let action = match (one_in(rng, mix.reads), one_in(rng, mix.snapshots)) {
            (true, _) => "read",
            (_, true) => pick(rng, &["snapshot", "snapshot", "rebuild", "rebuild", "delete"]),
            _ => pick(rng, &["reset", "reset", "start", "update"]),
        };
        Self {
            key,
            vm: pick(rng, &VMS),
            action,
            reads: action == "read",
            bulk: one_in(rng, mix.bulk),
            not_before: one_in(rng, mix.timed).then(|| model.now + rng.i64(0..40_000)),
            expires_at: one_in(rng, mix.timed).then(|| model.now + rng.i64(40_000..90_000)),
            after: one_in(rng, mix.after).then(|| pick(rng, &KEYS)).filter(|other| *other != key),
            batch: one_in(rng, mix.batch).then(|| pick(rng, &BATCHES)),
        }
    }
}

impl Op {
    pub fn random(rng: &mut Rng, mix: Mix, model: &Model) -> Self {
        let key = pick(rng, &KEYS);
        let with_status = |rng: &mut Rng, wanted: fn(Status) -> bool| {
            let keys = model.jobs.iter().filter(|(_, job)| wanted(job.status)).map(|(key, _)| *key);
            rng.choice(keys.collect::<Vec<_>>()).filter(|_| !one_in(rng, 8)).unwrap_or(key)
        };
        let unfinished = model.jobs.values().filter(|job| !job.status.is_final()).count();
        let has_spare_keys = model.jobs.len() < KEYS.len();
        // With little to do, a sequence would only idle.
        let dice = match unfinished < 4 && rng.bool() {
            true if has_spare_keys => 0,
            true => pick(rng, &[60, 70, 70, 75, 85, 90]),
            false => rng.u32(..100),
        };
        match dice {
            0..6 => {
                let keys = KEYS.iter().cycle().skip(rng.usize(..KEYS.len())).take(rng.usize(1..=3));
                Self::Admit(keys.map(|key| Spec::random(rng, mix, model, key)).collect())
            }
            6 => Self::AdmitLost(Spec::random(rng, mix, model, key)),
            7..22 => Self::Claim(rng.usize(1..=3)),
            22..24 => Self::Locate {
                nodes: pick(rng, &[1, 2, 2, 2]),
                vms: &VMS[rng.usize(..3)..],
                is_silent: rng.bool(),
            },
            24..57 => Self::random_updates(rng, mix, model),
            57..60 => {
                Self::Look(pick(rng, &[None, Some(None), Some(Some(SIGHTS[0])), Some(Some(SIGHTS[3]))]))
            }
            60..67 => Self::Pass(pick(rng, &[1, 500, 2000, 5000, 15_000, LEASE])),
            67 => Self::Abandon(with_status(rng, |status| status == Status::Running)),
            68 => Self::Cancel(key),
            69..73 => {
                Self::Retry(with_status(rng, |status| status.is_final() && status != Status::Succeeded))
            }
            73..77 => {
                let verdict = pick(rng, &[Status::Succeeded, Status::Succeeded, Status::Failed]);
                Self::Resolve(with_status(rng, |status| status == Status::InDoubt), verdict)
            }
            77..79 => Self::PauseTarget(!model.paused && one_in(rng, 4)),
            79..82 if one_in(rng, 10) => Self::CancelBatch(pick(rng, &BATCHES)),
            79..82 => Self::ResumeBatch(pick(rng, &BATCHES)),
            82..84 => Self::Ping(!one_in(rng, 4)),
            84..90 => Self::Tick,
            90..96 => Self::Send(pick(rng, &[0, 3, 50, 50])),
            96 => Self::Audit,
            97 => Self::Register,
            _ => Self::Inspect,
        }
    }

    fn random_updates(rng: &mut Rng, mix: Mix, model: &Model) -> Self {
        let mut updates = Vec::new();
        for job in model.jobs.values() {
            if let Some(lease) = job.lease.as_ref().filter(|_| !one_in(rng, 3)) {
                updates.push((lease.id.clone(), Update::random(rng, mix, lease.revision + 1, job)));
            }
        }
        rng.shuffle(&mut updates);
        if updates.is_empty() { Self::Claim(3) } else { Self::Update(updates) }
    }
}

impl Update {
    fn random(rng: &mut Rng, mix: Mix, revision: u32, job: &Job) -> Self {
        let (reads, delay) = (job.spec.reads, pick(rng, &[0, 1000, 20_000]));
        let meant = SIGHTS.into_iter().find(|vm| vm.uid.is_some() && vm.uid == job.meant);
        let vm = meant.filter(|_| !one_in(rng, 4)).unwrap_or_else(|| pick(rng, &SIGHTS));
        let left = Some(vm).filter(|vm| vm.uid.is_some());
        match rng.u32(..46) {
            0..6 if !reads => Self::Lock { vm, revision },
            0..14 => {
                let written = !reads && one_in(rng, mix.written);
                let lock = (!reads && rng.bool()).then_some(vm);
                let node = pick(rng, &[Some(NODES[0]), Some(NODES[0]), Some(NODES[1]), None]);
                Self::Save { revision, written, occupying: written && rng.bool(), lock, node }
            }
            14..16 => Self::Renew,
            16..20 => Self::Backoff { delay, throttle: one_in(rng, 8).then_some(2000) },
            20 if one_in(rng, 3) => Self::TargetDown,
            20..23 => Self::Blocked(vm.id),
            23..25 => Self::HandOver,
            25 => Self::Panic { delay },
            26..30 => Self::Finish(Status::InDoubt, left),
            30..33 => Self::Finish(pick(rng, &[Status::Failed, Status::Failed, Status::Cancelled]), left),
            33..39 => Self::Wait { reason: pick(rng, &["a backup", "a backup", "an address"]), delay },
            _ => Self::Finish(Status::Succeeded, left),
        }
    }
}
