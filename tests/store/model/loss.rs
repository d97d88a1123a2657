//! Lost tails of writes: Redis goes back to an earlier moment of a sequence, and is recovered from the copies that
//! the broker was given. It must then agree with what it had been, keep its invariants, and drain.

use fastrand::Rng;
use vmjobs_schemas::{Outcome, Status};
use vmjobs_tests::servers::Backup;
use vmjobs_worker::store::{Error, Handout, Operation, Registration, Standing, TargetReport};

use super::{
    NAMESPACE, Sequence,
    dump::Dump,
    invariants,
    operations::{BATCHES, LEASE, Op, RETENTION, duration},
    perform::REGISTRATION,
};
use crate::store::presence;

impl Sequence<'_> {
    pub(super) async fn lose_writes_since(&mut self, backup: &Backup, rng: &mut Rng) {
        // A write is sent only when the broker has all that came before it.
        while !self.dump.outbox.is_empty() {
            self.step(Op::Send(500)).await;
        }
        let is_ledger_short = rng.u8(..4) == 0;
        let dropped = if is_ledger_short { rng.usize(..=self.trial.ledger.len()) } else { 0 };
        backup.restore(self.redis, NAMESPACE);
        self.recover(dropped, rng).await;

        let before = self.check_invariants();
        assert_recovered(&before, &self.dump, self.trial.model.now, dropped == 0);
        self.drain_without_the_model().await;
    }

    async fn recover(&self, dropped: usize, rng: &mut Rng) {
        let (store, mark) = (self.trial.store, self.trial.store.marks().seen());
        if matches!(store.compare(None).await, Err(Error::NoEpoch)) {
            let registration = Registration { set_up_before: true, ..REGISTRATION };
            store.register(&self.trial.config, registration).await.unwrap();
        }
        let found = store.compare(mark.as_ref()).await.unwrap();
        if found.standing == Standing::Checked {
            // Nothing that was announced has been lost.
            return;
        }
        assert!(matches!(store.tick(duration(RETENTION)).await, Err(Error::Unchecked)));
        let ledger = &self.trial.ledger[dropped..];
        let ledger_from = if dropped == 0 { Some(0) } else { ledger.first().map(|(position, _)| *position) };
        let mut copies: Vec<_> =
            ledger.iter().map(|(_, copy)| copy).chain(&self.trial.held).cloned().collect();
        rng.shuffle(&mut copies);
        for some in copies.chunks(7).chain([&copies[..]]) {
            assert!(store.take_in(&found.epoch, some, ledger_from, duration(RETENTION)).await.unwrap());
        }
        store.finish_reading(&found.epoch, mark.as_ref()).await.unwrap();
        store.restore(&found.epoch).await.unwrap();
        assert_eq!(store.vouch(&found.epoch, false).await.unwrap().standing, Standing::Checked);
    }

    /// Returns the dump before.
    fn check_invariants(&mut self) -> Dump {
        let before = std::mem::replace(&mut self.dump, Dump::read(self.redis, NAMESPACE));
        invariants::check_after_a_loss(&self.dump);
        before
    }

    async fn drain_without_the_model(&mut self) {
        let store = self.trial.store;
        store.operate(Operation::ResumeTarget { name: "lab" }, "operator").await.unwrap();
        let installation = presence::at(&["x"], "one");
        let report = TargetReport { installation: Some(&installation), ..presence::undecided() };
        store.announce(&presence::presence("tester", report)).await.unwrap();
        let mut sending = Handout::default();
        for _ in 0..60 {
            if self.dump.jobs.is_empty() {
                return self.dump.assert_no_job_left_anything();
            }
            self.trial.model.now += LEASE.max(RETENTION);
            self.clock.set(self.trial.model.now);
            store.tick(duration(RETENTION)).await.unwrap();
            for claim in store.claim("lab", "tester", 8, duration(LEASE)).await.unwrap().0.claims {
                store.finish(&claim.lease_id, Status::Succeeded, &Outcome::default(), 1).await.unwrap();
            }
            let doubts = self.dump.jobs.iter().filter(|(_, job)| job.status == Status::InDoubt);
            let resolve = doubts.map(|(key, _)| Operation::Resolve { key, succeeded: false });
            for operation in resolve.chain(BATCHES.map(|id| Operation::ResumeBatch { id })) {
                store.operate(operation, "operator").await.unwrap();
            }
            sending = store.exchange_notices(&sending, 500, duration(LEASE)).await.unwrap();
            self.check_invariants();
        }
        panic!("some jobs never end");
    }
}

/// `is_whole` says that the ledger had every result.
fn assert_recovered(before: &Dump, after: &Dump, now: i64, is_whole: bool) {
    for (key, was) in before.jobs.iter().filter(|(_, job)| !job.reads) {
        let Some(job) = after.jobs.get(key) else {
            assert!(
                was.state == "ended" && (!is_whole || was.ended <= Some(now - RETENTION)),
                "{key} is gone"
            );
            continue;
        };
        let is_unaccounted_for = job.status == Status::InDoubt && job.result != was.result;
        if !is_whole && (is_unaccounted_for || job.seq != was.seq && job.status.is_final()) {
            continue;
        }
        assert_eq!(job.seq, was.seq, "the arrival of {key}");
        assert!(job.place.zip(was.place).is_none_or(|(now, was)| now == was), "the place of {key}");
        if was.status.is_final() {
            assert_eq!((job.status, job.result), (was.status, was.result), "the result of {key}");
        } else if was.written {
            assert_eq!((job.written, &job.journal), (true, &was.journal), "the journal of {key}");
            assert!(job.lock.is_none() || was.lock.is_some(), "the lock of {key}");
        } else {
            assert!(!is_unaccounted_for && !job.written, "{key} had not started");
            assert!(was.cancelled_by.is_none() || job.status == Status::Cancelled, "{key} was cancelled");
        }
    }
    for (key, job) in &after.jobs {
        assert!(job.reads || job.status.is_final() || before.jobs.contains_key(key), "{key} would run again");
    }
    let is_paused = |dump: &Dump| dump.get("target:lab", "paused_by").is_some();
    assert!(is_paused(after) || !is_paused(before), "the target's pause was lifted");
    for (id, _) in before.batches.iter().filter(|(id, batch)| {
        batch.paused.is_some() && before.members(&format!("batch-unfinished:{id}")).count() > 0
    }) {
        assert!(after.batches[id].paused.is_some(), "the pause of batch {id} was lifted");
    }
}
