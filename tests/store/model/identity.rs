//! The model's rules for which VM a job may have, and when: pins, snapshots, and the order across spellings.

use vmjobs_engine::ReopenedBy;
use vmjobs_schemas::Status;

use super::{
    dump::{Dump, StoredJob},
    expected::{Job, Model, has_failed},
    operations::{Op, Update, Vm},
};

/// Whether a snapshot has stopped a job. The store learns of another spelling only when the job reads its VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stopped {
    No,
    Perhaps,
    Yes,
}

impl Job {
    /// Takes note of what is seen under the job's spelling. `""` is no VM.
    pub fn settle(&mut self, uid: Option<&'static str>) {
        if self.spec.pins() && self.status != Status::Succeeded {
            self.meant.get_or_insert(uid.unwrap_or(""));
        }
    }
}

/// The last VM that a job brought to one spelling.
#[derive(Clone, Copy, Debug)]
pub struct Made {
    uid: Option<&'static str>,
    arrival: u64,
    was_asked_for: bool,
}

impl Made {
    /// Whether `job` must be denied `vm`, where `made` is the last one that was brought to its spelling.
    pub fn excludes(made: Option<Self>, job: &Job, vm: Vm) -> bool {
        let is_allowed = match made.filter(|made| made.uid == vm.uid) {
            Some(made) if made.arrival > job.arrival => false,
            Some(made) if made.was_asked_for || job.meant == Some("") => true,
            _ => vm.uid == job.meant,
        };
        job.spec.pins() && !job.written && vm.uid.is_some() && !is_allowed
    }
}

impl Model {
    /// `maker` has written, and leaves `vm`.
    pub fn note_result(&mut self, maker: &str, vm: Vm) {
        let maker = &self.jobs[maker];
        let Some(found) = maker.found else { return };
        let id = Some(vm.id).filter(|_| found.uid != vm.uid);
        for spelling in id.into_iter().chain(vm.name.filter(|_| id.is_some() || found.name != vm.name)) {
            let was_asked_for = spelling == maker.spec.vm || Some(spelling) == maker.spec.alias();
            self.made.insert(spelling, Made { uid: vm.uid, arrival: maker.arrival, was_asked_for });
        }
        self.forget_makers();
    }

    /// They matter only to jobs that pin, and may yet run.
    pub fn forget_makers(&mut self) {
        let waiting = || self.jobs.values().filter(|job| job.spec.pins() && job.status != Status::Succeeded);
        self.made.retain(|spelling, _| waiting().any(|job| job.spec.vm == *spelling));
    }

    /// The snapshot `key` has ended without success.
    pub fn stop_jobs_behind(&mut self, key: &str) {
        let snapshot = &self.jobs[key];
        let run = snapshot.run;
        let (vm, place) = (snapshot.spec.vm, snapshot.place.filter(|_| !snapshot.has_gates(self.limits)));
        for job in self.jobs.values_mut().filter(|job| job.spec.destroys() && !job.status.is_final()) {
            let is_behind = job.spec.vm == vm
                && job.run > run
                && place.is_some()
                && job.place > place
                && job.is_droppable();
            job.stopped = job.stopped.max(if is_behind { Stopped::Yes } else { Stopped::Perhaps });
        }
    }

    /// A snapshot that the store has ended by itself may be the reason for the end of any job.
    pub fn note_ended_snapshots(&mut self, dump: &Dump) {
        let has_just_ended = |job: &Job| {
            !job.status.is_final()
                && dump.jobs.get(job.spec.key).is_some_and(|stored| has_failed(stored.status))
        };
        if self.jobs.values().any(|job| job.spec.action == "snapshot" && has_just_ended(job)) {
            for job in self.jobs.values_mut().filter(|job| job.spec.destroys()) {
                job.stopped = job.stopped.max(Stopped::Perhaps);
            }
        }
    }

    /// Whether the script under way may have stopped this job, which the model has yet to follow.
    pub fn may_lose_a_snapshot(&self, job: &Job) -> bool {
        let is_unfinished_snapshot =
            |other: &Job| other.spec.action == "snapshot" && !other.status.is_final();
        job.stopped != Stopped::No || job.spec.destroys() && self.jobs.values().any(is_unfinished_snapshot)
    }

    /// Whether any job could be ahead of `key` on `vm`.
    pub fn has_rival(&self, key: &str, vm: Vm) -> bool {
        let spec = &self.jobs[key].spec;
        let means_it =
            |spelling| vm.is_spelled(spelling) || spelling == spec.vm || Some(spelling) == spec.alias();
        self.jobs.values().any(|other| {
            other.spec.key != key
                && (other.spec.vm != spec.vm && means_it(other.spec.vm)
                    || other.spec.alias().is_some_and(means_it))
        })
    }
}

/// No job gets a VM, or a success that rests on a read, past one that was ahead of it before and after the script.
pub fn assert_no_job_overtook(op: &Op, before: &Dump, after: &Dump) {
    let Op::Update(updates) = op else { return };
    let is_any_in_doubt = before.jobs.values().chain(after.jobs.values()).any(StoredJob::holds_its_line);
    for (id, update) in updates {
        let key = id.key.as_str();
        let Some(job) =
            before.jobs.get(key).filter(|job| job.token.as_ref() == Some(&id.token) && !job.written)
        else {
            continue;
        };
        let vm = match *update {
            Update::Lock { vm, .. } | Update::Save { lock: Some(vm), .. } => Some(vm).filter(|_| {
                after.jobs[key].lock.as_deref() == Some(vm.id) && job.lock.as_deref() != Some(vm.id)
            }),
            Update::Finish(Status::Succeeded, vm) if after.jobs[key].status == Status::Succeeded => {
                let is_vouched_for = job.reopened.is_some_and(|reopened| reopened.by == ReopenedBy::Resolve);
                let is_exempt = job.lock.is_some() || job.cancelled_by.is_some() || is_vouched_for;
                vm.filter(|_| !(is_exempt || job.reads && is_any_in_doubt))
            }
            _ => None,
        };
        let Some(vm) = vm else { continue };
        for (other_key, other) in &before.jobs {
            let later = &after.jobs[other_key];
            let is_in_the_way =
                other.place.is_some() && other.place < job.place && later.place == other.place
                    || other.holds_its_line() && later.holds_its_line();
            let is_rival = other.subject != job.subject && vm.is_spelled(&other.subject);
            assert!(!(is_rival && is_in_the_way), "{key} overtook {other_key}");
        }
    }
}
