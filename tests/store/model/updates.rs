//! What the holders of leases ask of the store, and what the model says that they must be told.

use futures::future::join_all;
use vmjobs_engine::{Lock, ReopenedBy};
use vmjobs_schemas::{Outcome, Status};
use vmjobs_worker::store::{Checkpoint, LeaseId, LeaseStatus, Release, Saved, Store};

use super::{
    expected::Model,
    identity::Made,
    operations::{LEASE, Update, Vm, duration},
};
use crate::store::desk::failure;

#[derive(Debug, PartialEq)]
enum Answer {
    Lease(LeaseStatus),
    Lock(Lock),
    Done,
}

pub async fn perform(store: &Store, model: &mut Model, updates: &[(LeaseId, Update)]) {
    let answers = join_all(updates.iter().map(|(id, update)| send(store, id, update))).await;
    for ((id, update), answer) in updates.iter().zip(answers) {
        assert_eq!(answer, expect(model, id, update, &answer), "{update:?} on {}", id.key);
    }
}

fn checkpoint(revision: u32, written: bool, occupying: bool) -> Checkpoint {
    Checkpoint { journal: format!("revision {revision}"), written, occupying, ..Default::default() }
}

async fn send(store: &Store, id: &LeaseId, update: &Update) -> Answer {
    let lease = duration(LEASE);
    let done = |done: bool| if done { Answer::Done } else { Answer::Lease(LeaseStatus::Lost) };
    let release = match *update {
        Update::Lock { vm, revision } => {
            return store.lock(id, &vm.identity(), revision).await.unwrap().map_or(done(false), Answer::Lock);
        }
        Update::Save { revision, written, occupying, lock, node } => {
            let (node, vm) = (node.map(String::from), lock.map(Vm::identity));
            let checkpoint = Checkpoint { node, ..checkpoint(revision, written, occupying) };
            let saving =
                store.save_and_copy(id, lease, revision, (&checkpoint, written || occupying), vm.as_ref());
            return match saving.await.unwrap().0 {
                Saved::Lease(status) => Answer::Lease(status),
                Saved::NotLocked(lock) => Answer::Lock(lock),
            };
        }
        Update::Renew => return Answer::Lease(store.renew(id, lease).await.unwrap()),
        Update::Finish(status, vm) => {
            let outcome = Outcome { resource: vm.map(Vm::resource), ..Outcome::default() };
            return done(store.finish(id, status, &outcome, 1).await.unwrap());
        }
        Update::Backoff { delay, throttle } => Release::Retry {
            failure: failure(),
            attempts: 1,
            delay: duration(delay),
            throttle: throttle.map(duration),
        },
        Update::Wait { reason, delay } => Release::Wait { reason: reason.into(), delay: duration(delay) },
        Update::TargetDown => Release::TargetDown(failure()),
        Update::Blocked(vm) => Release::Blocked(vm.into()),
        Update::HandOver => Release::HandOver,
        Update::Panic { delay } => Release::Panic { delay: duration(delay) },
    };
    done(store.release(id, &release).await.unwrap())
}

fn expect(model: &mut Model, id: &LeaseId, update: &Update, answer: &Answer) -> Answer {
    let (key, now) = (id.key.as_str(), model.now);
    // An earlier update in this script may have made the store drop the lock's holder. If it has not,
    // two jobs now have the lock, and the invariants will say so.
    let is_taken = |vm| {
        let mut holders = model.jobs.values().filter(|job| job.spec.key != key && job.lock == Some(vm));
        holders.any(|holder| !holder.is_droppable() || *answer == Answer::Lock(Lock::Busy))
    };
    let wanted = match *update {
        Update::Lock { vm, .. } | Update::Save { lock: Some(vm), .. } if model.jobs.contains_key(key) => {
            Some((vm, is_taken(vm.id), model.has_rival(key, vm), model.may_lose_a_snapshot(&model.jobs[key])))
        }
        _ => None,
    };
    let gave_way = model.may_be_crowded(key) && *answer == Answer::Lease(LeaseStatus::Lost);
    let Some(job) = model.jobs.get_mut(key) else { return Answer::Lease(LeaseStatus::Lost) };
    let Some(lease) = job.lease.as_mut().filter(|lease| lease.id == *id) else {
        return Answer::Lease(LeaseStatus::Lost);
    };
    let held = Answer::Lease(if job.cancelled { LeaseStatus::Cancelled } else { LeaseStatus::Held });

    if let Update::Lock { revision, .. } | Update::Save { revision, .. } = *update {
        if revision < lease.revision {
            lease.until = if matches!(update, Update::Save { .. }) { now + LEASE } else { lease.until };
            return if matches!(update, Update::Save { .. }) { held } else { Answer::Lock(Lock::Busy) };
        }
        lease.revision = revision;
    }
    let renewed = now + LEASE;
    if let Some((vm, is_taken, has_rival, may_be_stopped)) = wanted {
        job.settle(vm.uid);
        job.found = if job.written { job.found } else { Some(vm) };
        let may_wait = !job.written && has_rival && job.lock != Some(vm.id);
        if is_taken || may_wait && vm.uid.is_none() && *answer == Answer::Lock(Lock::Busy) {
            return Answer::Lock(Lock::Busy);
        }
        let is_excluded = Made::excludes(model.made.get(job.spec.vm).copied(), job, vm);
        job.is_misplaced |= is_excluded;
        let may_be_denied = may_wait || !job.written && may_be_stopped;
        if is_excluded || may_be_denied && *answer == Answer::Lock(Lock::Denied) {
            return Answer::Lock(Lock::Denied);
        }
        job.lock = Some(vm.id);
        // To look at the VM again is always safe.
        if *answer == Answer::Lock(Lock::HeldAfterAnother) {
            return Answer::Lock(Lock::HeldAfterAnother);
        }
    }
    let delay = match *update {
        Update::Lock { .. } => return Answer::Lock(Lock::Held),
        Update::Save { occupying: true, node: Some(_), .. } if gave_way => {
            job.give_way();
            return Answer::Lease(LeaseStatus::Lost);
        }
        Update::Save { revision, written, occupying, .. } => {
            job.journal = Some(checkpoint(revision, written, occupying).journal);
            (job.written, job.occupying) = (written, occupying);
            job.lease.iter_mut().for_each(|lease| lease.until = renewed);
            return held;
        }
        Update::Renew => {
            job.lease.iter_mut().for_each(|lease| lease.until = renewed);
            return held;
        }
        // It has read its VM out of turn, and starts afresh.
        Update::Finish(Status::Succeeded | Status::Failed, vm)
            if *answer != Answer::Done && !job.written && job.lock.is_none() && !job.cancelled =>
        {
            match &mut job.reopened {
                Some(reopened) => {
                    assert_eq!(reopened.by, ReopenedBy::Retry, "{key} was vouched for");
                    reopened.count += 1;
                }
                None => job.journal = None,
            }
            (job.status, job.found, job.lease, job.due) = (Status::Queued, vm.or(job.found), None, 0);
            (job.waiting, job.is_quiet) = (None, false);
            return Answer::Lease(LeaseStatus::Lost);
        }
        Update::Finish(status, vm) => {
            let is_vouched_for = job.reopened.is_some_and(|reopened| reopened.by == ReopenedBy::Resolve);
            if status == Status::Failed
                && !(job.written || job.lock.is_some() || job.cancelled || is_vouched_for)
            {
                job.found = vm.or(job.found);
            }
            if let Some(vm) = vm.filter(|_| job.written) {
                model.note_result(key, vm);
            }
            model.end(key, status);
            return Answer::Done;
        }
        Update::Backoff { delay, throttle } => {
            model.throttled_until = model.throttled_until.max(throttle.map_or(0, |time| now + time));
            model.announce(key, Status::Retrying);
            delay.max(throttle.filter(|_| model.jobs[key].occupying).unwrap_or(0))
        }
        Update::TargetDown | Update::Blocked(_) => {
            job.status = if job.written { job.status } else { Status::Queued };
            0
        }
        Update::HandOver => 0,
        Update::Wait { delay, .. } | Update::Panic { delay } => delay,
    };
    let job = model.job(key);
    let waiting = if let Update::Wait { reason, .. } = *update { Some(reason) } else { None };
    job.is_quiet = waiting.is_some() && waiting == job.waiting;
    job.waiting = waiting;
    (job.lease, job.due) = (None, if job.cancelled { now } else { now + delay });
    Answer::Done
}
