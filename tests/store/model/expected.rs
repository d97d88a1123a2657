//! The model: what the store has promised, with no lines, sets or timers.
//!
//! It predicts what a call must do. Where the store has a choice (which job to hand out, when to end one
//! that can never run), the model follows it and demands a reason.

use std::collections::{BTreeMap, BTreeSet};

use vmjobs_engine::{Reopened, ReopenedBy};
use vmjobs_schemas::Status;
use vmjobs_worker::store::{Claim, LeaseId};

use super::{
    dump::Dump,
    identity::{Made, Stopped},
    operations::{LEASE, Limits, MAX_AGE, Op, RETENTION, START_INTERVAL, Spec, Vm},
};

pub struct Model {
    pub now: i64,
    pub limits: Limits,
    pub jobs: BTreeMap<&'static str, Job>,
    pub batches: BTreeMap<&'static str, Batch>,
    /// By spelling.
    pub made: BTreeMap<&'static str, Made>,
    pub paused: bool,
    pub down: bool,
    pub throttled_until: i64,
    /// The numbers of the notices that have not been confirmed.
    pub outbox: BTreeSet<u64>,
    /// The notices that the operation under way must cause: a job's status, or `None` for a held copy.
    pub owed: Vec<(String, Status)>,
    next_start: i64,
    runs: u64,
}

#[derive(Debug)]
pub struct Job {
    pub spec: Spec,
    pub status: Status,
    pub lease: Option<Lease>,
    pub due: i64,
    pub journal: Option<String>,
    pub written: bool,
    pub occupying: bool,
    pub lock: Option<&'static str>,
    pub cancelled: bool,
    pub submitted: i64,
    /// What it waits for on the platform.
    pub waiting: Option<&'static str>,
    /// The operation under way must add nothing to its timeline.
    pub is_quiet: bool,
    /// The uid that it is for, where `""` is none.
    pub meant: Option<&'static str>,
    /// What it asked for before it wrote.
    pub found: Option<Vm>,
    /// It has asked for a VM that it is not for.
    pub is_misplaced: bool,
    pub stopped: Stopped,
    /// Its order among all jobs, which a retry does not change.
    pub arrival: u64,
    pub reopened: Option<Reopened>,
    /// The number of its latest result, and when that was confirmed.
    pub result: Option<(u64, Option<i64>)>,
    /// Its order among all jobs. A retry puts it last.
    pub run: u64,
    queued: i64,
    expires_at: Option<i64>,
    needs: Need,
    /// These two are as last seen in Redis.
    pub place: Option<u64>,
    moments: usize,
}

#[derive(Debug)]
pub struct Lease {
    pub id: LeaseId,
    pub until: i64,
    pub revision: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Need {
    Met,
    Pending,
    Failed,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub cancelled: bool,
    is_risky: bool,
    /// The statuses of its jobs that have been retired.
    retired: Vec<Status>,
}

/// A job in doubt may yet succeed.
pub fn has_failed(status: Status) -> bool {
    matches!(status, Status::Failed | Status::Cancelled | Status::Expired)
}

impl Job {
    fn reopened_by(&self, by: ReopenedBy) -> Reopened {
        Reopened { count: self.reopened.map_or(0, |before| before.count) + 1, by }
    }

    /// Whether the store may end it or take it out of line, with no worker's help.
    pub fn is_droppable(&self) -> bool {
        !self.status.is_final() && self.lease.is_none() && !self.written
    }

    fn is_late(&self, now: i64) -> bool {
        now >= self.expires_at.unwrap_or(self.queued + MAX_AGE)
    }

    pub fn has_gates(&self, limits: Limits) -> bool {
        let Spec { not_before, after, batch, bulk, .. } = self.spec;
        not_before.is_some() || after.is_some() || batch.is_some() || bulk && limits.has_windows
    }
}

impl Model {
    pub fn new(now: i64, limits: Limits) -> Self {
        Self {
            now,
            limits,
            jobs: BTreeMap::new(),
            batches: BTreeMap::new(),
            made: BTreeMap::new(),
            paused: false,
            down: false,
            throttled_until: 0,
            outbox: BTreeSet::new(),
            owed: Vec::new(),
            next_start: 0,
            runs: 0,
        }
    }

    pub fn job(&mut self, key: &str) -> &mut Job {
        self.jobs.get_mut(key).unwrap_or_else(|| panic!("{key} is no job"))
    }

    /// Starts a job's first run, or another.
    pub fn begin(&mut self, spec: Spec) {
        let needs = match spec.after.and_then(|key| self.jobs.get(key)).map(|job| job.status) {
            None | Some(Status::Succeeded) => Need::Met,
            Some(status) if has_failed(status) => Need::Failed,
            Some(_) => Need::Pending,
        };
        let earlier = self.jobs.get(spec.key);
        if let Some(id) = spec.batch {
            self.batches.entry(id).or_default().is_risky |= spec.pins();
        }
        self.runs += 1;
        let stopped = match self.jobs.get("k0") {
            _ if spec.action != "delete" || earlier.is_some() => Stopped::No,
            Some(snapshot) if !has_failed(snapshot.status) => Stopped::Perhaps,
            None if spec.key == "k0" => Stopped::Perhaps,
            _ => Stopped::Yes,
        };
        let job = Job {
            meant: earlier.and_then(|job| job.meant),
            found: earlier.and_then(|job| job.found),
            is_misplaced: false,
            stopped,
            arrival: earlier.map_or(self.runs, |job| job.arrival),
            status: Status::Queued,
            lease: None,
            due: 0,
            journal: earlier.and_then(|job| job.journal.clone()),
            written: false,
            occupying: false,
            lock: None,
            cancelled: false,
            submitted: earlier.map_or(self.now - spec.age().unwrap_or(0).max(0), |job| job.submitted),
            waiting: None,
            is_quiet: false,
            reopened: earlier.map(|job| job.reopened_by(ReopenedBy::Retry)),
            moments: 0,
            result: None,
            run: self.runs,
            queued: self.now - spec.age().filter(|_| earlier.is_none()).unwrap_or(0).max(0),
            expires_at: spec.expires_at.filter(|time| earlier.is_none() || *time > self.now),
            needs,
            place: None,
            spec,
        };
        self.jobs.insert(job.spec.key, job);
    }

    /// Has a job in doubt go on. One that writes has started, and was first in its line.
    pub fn go_on(&mut self, key: &str) {
        let (now, last) = (self.now, self.runs + 1);
        self.runs = last;
        let job = self.job(key);
        job.reopened = Some(job.reopened_by(ReopenedBy::Resolve));
        (job.written, job.due, job.queued) = (!job.spec.reads, 0, now);
        job.expires_at = job.expires_at.filter(|time| *time > now);
        job.run = if job.spec.reads { last } else { job.run };
        self.announce(key, Status::Queued);
    }

    pub fn announce(&mut self, key: &str, status: Status) {
        self.job(key).status = status;
        self.owed.push((key.into(), status));
    }

    pub fn end(&mut self, key: &str, status: Status) {
        self.announce(key, status);
        self.forget_makers();
        let job = self.job(key);
        job.lock = job.lock.filter(|_| status == Status::InDoubt);
        job.journal.take_if(|_| status == Status::Succeeded);
        (job.lease, job.waiting, job.written, job.occupying, job.is_quiet) =
            (None, None, false, false, false);
        (job.is_misplaced, job.stopped) = (false, job.stopped.min(Stopped::Perhaps));
        if status == Status::InDoubt {
            return;
        }
        if job.spec.action == "snapshot" && status != Status::Succeeded {
            self.stop_jobs_behind(key);
        }
        for job in
            self.jobs.values_mut().filter(|job| job.spec.after == Some(key) && job.needs == Need::Pending)
        {
            job.needs = if status == Status::Succeeded { Need::Met } else { Need::Failed };
        }
    }

    /// Accepts a lease that the store has handed out, if the job may run.
    pub fn claimed(&mut self, claim: &Claim) {
        let (key, now) = (claim.lease_id.key.as_str(), self.now);
        let job = &self.jobs[key];
        assert!(!job.status.is_final() && !self.down, "{key} was claimed");
        assert!(job.occupying || now >= self.throttled_until, "{key} was started on a throttled target");
        assert!(job.lease.as_ref().is_none_or(|lease| lease.until <= now), "{key} has two workers");
        assert!(now >= job.due.max(job.spec.not_before.unwrap_or(0)), "{key} is early");
        assert_eq!(
            (&claim.journal, claim.cancelled, claim.reopened),
            (&job.journal, job.cancelled, job.reopened),
            "the claim of {key}"
        );
        assert_eq!(job.needs, Need::Met, "{key} runs before the job that it comes after");
        if !job.written {
            assert!(!self.must_cancel(job) && job.expires_at.is_none_or(|time| now < time), "{key} is over");
            assert!(job.has_gates(self.limits) || !job.is_late(now), "{key} is older than max_age");
        }
        for other in self.jobs.values().filter(|other| other.spec.vm == job.spec.vm && other.spec.key != key)
        {
            let in_doubt = other.status == Status::InDoubt && !other.spec.reads;
            // This very claim may have ended the job ahead, which the model has yet to follow.
            let is_over = other.status.is_final()
                || !other.written
                    && (other.is_late(now)
                        || self.may_cancel(other)
                        || self.may_lose_a_snapshot(other)
                        || other.is_misplaced);
            let is_ahead = !is_over && other.run < job.run && !other.has_gates(self.limits);
            let is_running = other.lease.as_ref().is_some_and(|lease| lease.until > now) || other.occupying;
            assert!(job.spec.reads || !other.written, "{key} runs while {other:?} is half done");
            assert!(!is_running, "{key} runs beside {other:?}");
            assert!(job.written || job.spec.reads || !(in_doubt || is_ahead), "{key} overtook {other:?}");
        }
        let is_wake_up = job.waiting.is_some() && job.lease.is_none();
        assert!(job.occupying || !self.paused, "{key} was started on a paused target");
        if !job.occupying && !is_wake_up && self.limits.has_rate_limit {
            assert!(now >= self.next_start, "{key} was started too soon");
            // The store may make up for a few milliseconds.
            self.next_start = now + START_INTERVAL - 10;
        }
        let job = self.job(key);
        (job.is_quiet, job.waiting) = (is_wake_up, job.waiting.filter(|_| is_wake_up));
        if self.jobs[key].status != Status::Running {
            self.announce(key, Status::Running);
        }
        self.job(key).lease = Some(Lease { id: claim.lease_id.clone(), until: now + LEASE, revision: 0 });
    }

    fn may_cancel(&self, job: &Job) -> bool {
        self.must_cancel(job) || job.stopped == Stopped::Perhaps
    }

    fn must_cancel(&self, job: &Job) -> bool {
        job.cancelled
            || job.stopped == Stopped::Yes
            || job.needs == Need::Failed
            || job.spec.batch.is_some_and(|id| self.batches[id].cancelled)
    }

    /// Takes over what the store did by itself during `op`, and then demands that the two agree.
    pub fn compare(&mut self, op: &Op, dump: &Dump) {
        self.note_ended_snapshots(dump);
        // A job's end is the reason for its dependants' ends, so they come after it.
        let mut keys: Vec<_> = self.jobs.keys().copied().collect();
        keys.sort_by_key(|key| dump.jobs.get(*key).map(|job| job.seq));
        for key in keys {
            self.follow(key, op, dump);
        }
        self.forget_makers();
        assert!(dump.jobs.keys().eq(self.jobs.keys()), "Redis has other jobs than the model");
        for (key, job) in &self.jobs {
            let stored = &dump.jobs[*key];
            let token = job.lease.as_ref().map(|lease| &lease.id.token);
            assert_eq!(
                (stored.status, stored.token.as_ref(), stored.lock.as_deref(), &stored.journal),
                (job.status, token, job.lock, &job.journal),
                "{key}"
            );
            assert_eq!((stored.written, stored.occupying), (job.written, job.occupying), "{key}");
            assert_eq!(stored.waiting.as_deref(), job.waiting, "{key}");
            assert_eq!(stored.meant.as_deref(), job.meant, "the VM that {key} is for");
            assert!(!job.is_quiet || stored.moments == job.moments, "the timeline of {key} has grown");
            assert!(!(job.is_droppable() && self.must_cancel(job)), "{key} should have been cancelled");
            if let Some(lease) = &job.lease {
                assert_eq!(dump.score("running:lab", &stored.ticket(key)), Some(lease.until), "{key}");
            }
        }
        for (key, job) in &mut self.jobs {
            (job.is_quiet, job.moments) = (false, dump.jobs[*key].moments);
        }
        self.compare_batches(dump);
        self.compare_outbox(dump);
    }

    fn follow(&mut self, key: &'static str, op: &Op, dump: &Dump) {
        let (now, limits) = (self.now, self.limits);
        let job = self.job(key);
        let is_old = job.status != Status::InDoubt
            && job.result.and_then(|(_, confirmed)| confirmed).is_some_and(|time| time + RETENTION <= now);
        let is_due = is_old && matches!(op, Op::Tick);
        let mut fellows = dump.jobs.values().filter(|other| other.batch.as_deref() == job.spec.batch);
        let is_kept = job.spec.batch.is_some() && fellows.any(|other| !other.status.is_final());
        if let Some((_, confirmed)) = job.result.as_mut().filter(|_| is_due && is_kept) {
            *confirmed = Some(now);
        }
        let must_retire = is_due && !is_kept;
        assert_eq!(!dump.jobs.contains_key(key), must_retire, "whether {key} is retired");
        let Some(stored) = dump.jobs.get(key) else {
            let job = self.jobs.remove(key).unwrap();
            return job
                .spec
                .batch
                .into_iter()
                .for_each(|id| self.batches.get_mut(id).unwrap().retired.push(job.status));
        };

        if matches!(op, Op::Claim(_)) && stored.token.is_none() {
            let lapsed = job.lease.take_if(|lease| lease.until <= now);
            job.waiting.take_if(|_| lapsed.is_some());
        }
        if matches!(op, Op::Locate { .. }) && job.lease.is_some() && stored.token.is_none() {
            job.give_way();
        }
        let left_its_line =
            std::mem::replace(&mut job.place, stored.place).is_some_and(|old| Some(old) != stored.place);
        // A job may join its line and leave it within one script, so the model cannot count the times.
        let retries = |reopened: Option<Reopened>| {
            reopened.filter(|how| how.by == ReopenedBy::Retry).map(|how| how.count)
        };
        let starts_afresh =
            retries(job.reopened).is_some() && retries(stored.reopened) > retries(job.reopened);
        if starts_afresh {
            assert!(job.has_gates(limits) && !job.written, "{key} was made to start afresh");
            job.reopened = stored.reopened;
        }
        if !job.is_droppable() {
            return;
        }
        let is_late = job.is_late(now);
        if left_its_line && !stored.status.is_final() {
            assert!(job.has_gates(limits), "{key} lost its place");
            assert_eq!(starts_afresh, retries(job.reopened).is_some(), "whether {key} starts afresh");
            job.journal.take_if(|_| job.reopened.is_none());
            (job.status, job.waiting, job.lock, job.due, job.is_quiet) =
                (Status::Queued, None, None, 0, false);
        } else if stored.status == Status::Expired && is_late
            || stored.status == Status::Failed && job.is_misplaced
            || stored.status == Status::Cancelled && self.may_cancel(&self.jobs[key])
        {
            self.end(key, stored.status);
        }
    }

    fn compare_batches(&mut self, dump: &Dump) {
        self.batches.retain(|id, _| self.jobs.values().any(|job| job.spec.batch == Some(id)));
        for (id, batch) in &self.batches {
            let kept = self.jobs.values().filter(|job| job.spec.batch == Some(id)).map(|job| job.status);
            let statuses: Vec<_> = kept.chain(batch.retired.iter().copied()).collect();
            let count = |wanted: &[Status]| statuses.iter().filter(|status| wanted.contains(status)).count();
            let stored = &dump.batches[*id];
            assert_eq!(stored.risky, batch.is_risky, "batch {id}");
            assert_eq!(stored.succeeded, count(&[Status::Succeeded]), "batch {id}");
            assert_eq!(stored.failed, count(&[Status::Failed, Status::InDoubt]), "batch {id}");
            assert_eq!(stored.skipped, count(&[Status::Cancelled, Status::Expired]), "batch {id}");
        }
    }

    /// No notice goes before it is confirmed, and each change of a job is announced once, in order.
    fn compare_outbox(&mut self, dump: &Dump) {
        assert!(self.outbox.iter().all(|number| dump.outbox.contains_key(number)), "a notice was lost");
        let mut announced = Vec::new();
        for (number, notice) in dump.outbox.iter().filter(|(number, _)| self.outbox.insert(**number)) {
            let (Some(key), Some(status)) = (&notice.key, notice.status) else { continue };
            announced.push((key.clone(), status));
            if let Some(job) = self.jobs.get_mut(key.as_str()) {
                job.result = status.is_final().then_some((*number, None));
            }
        }
        let mut owed = std::mem::take(&mut self.owed);
        for notices in [&mut announced, &mut owed] {
            notices.sort_by(|a, b| a.0.cmp(&b.0));
        }
        assert_eq!(announced, owed, "the new notices");
    }
}
