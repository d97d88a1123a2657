//! The engine does not wait for the journal where it need not. These are the places where it must.

use std::{collections::VecDeque, future::pending, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use vmjobs_engine::{Identity, Interrupted, Journal, Lock, MemoryJournal, Next, Order, Record, Reopened};
use vmjobs_schemas::Status;
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::{
    conformance::{POLICY, job},
    wait::{until_true, within},
};

use super::lab::{Lab, WEB, on_web, update};

/// A journal whose answers a test chooses.
#[derive(Default)]
struct Scripted<'a> {
    kept: MemoryJournal,
    /// The next answers to `lock`, each with what happens just before it. After them the VM is free.
    locks: Mutex<VecDeque<(Lock, Meddling<'a>)>>,
    /// Runs when the first step is saved as done. That one save is then never answered, nor kept.
    stall: Mutex<Option<Meddling<'a>>>,
}

type Meddling<'a> = Box<dyn FnOnce() + Send + 'a>;

#[async_trait]
impl Journal for Scripted<'_> {
    fn now(&self) -> Timestamp {
        self.kept.now()
    }

    async fn save(&self, record: &Record) -> Result<(), Interrupted> {
        let stalls = self.stall.lock().take_if(|_| record.steps_done() == 1).map(|meddle| meddle()).is_some();
        if stalls { pending().await } else { self.kept.save(record).await }
    }

    async fn lock(&self, _vm: &Identity) -> Result<Lock, Interrupted> {
        Ok(self.locks.lock().pop_front().map_or(Lock::Held, |(answer, meddle)| {
            meddle();
            answer
        }))
    }

    fn may_send(&self) -> Result<(), Interrupted> {
        Ok(())
    }

    fn order(&self) -> Option<Order> {
        None
    }

    fn reopened(&self) -> Option<Reopened> {
        None
    }

    async fn sleep(&self, length: Duration) -> Result<(), Interrupted> {
        self.kept.sleep(length).await
    }
}

impl<'a> Scripted<'a> {
    fn locking(answer: Lock, meddle: impl FnOnce() + Send + 'a) -> Self {
        Self { locks: Mutex::new([(answer, Box::new(meddle) as Meddling<'a>)].into()), ..Self::default() }
    }

    fn stalling(meddle: impl FnOnce() + Send + 'a) -> Self {
        Self { stall: Mutex::new(Some(Box::new(meddle))), ..Self::default() }
    }

    async fn run(&self, lab: &Lab, fields: Value) -> Next {
        within("the job", vmjobs_engine::run(&*lab.driver, &job(fields), None, self, POLICY)).await
    }
}

fn describe() -> Value {
    update(json!({"description": "ours"}))
}

#[track_caller]
fn changed(next: Next) -> bool {
    let Next::Finish { status: Status::Succeeded, outcome, .. } = next else { panic!("{next:?}") };
    outcome.changed
}

#[tokio::test]
async fn while_another_job_has_the_vm_nothing_is_sent_saved_or_concluded() {
    let lab = Lab::new().await;
    let (nothing_to_do, unmet) = (on_web("start", Value::Null), json!({"expect": {"uid": "another"}}));
    for fields in [describe(), on_web("reset", Value::Null), nothing_to_do, on_web("reset", unmet)] {
        let journal = Scripted::locking(Lock::Busy, || {});
        assert_eq!(journal.run(&lab, fields.clone()).await, Next::Blocked(WEB.to_string()), "{fields}");
        assert!(journal.kept.record().is_none() && lab.writes().is_empty(), "{fields}");
    }
}

#[tokio::test]
async fn a_step_that_cannot_be_prepared_is_not_judged_without_the_lock() {
    let lab = Lab::new().await;
    lab.sim.controls.faults.add(Rule::new(Fault::status(400)).path("/tasks"));
    let next = Scripted::locking(Lock::Busy, || {}).run(&lab, on_web("reset", Value::Null)).await;
    assert_eq!(next, Next::Blocked(WEB.to_string()));
}

#[tokio::test]
async fn a_plan_from_before_another_job_let_go_is_made_again() {
    let lab = Lab::new().await;
    let journal =
        Scripted::locking(Lock::HeldAfterAnother, || lab.sim.set_config(WEB, "description", Some("ours")));
    assert!(!changed(journal.run(&lab, describe()).await));
    assert!(lab.writes().is_empty());

    let journal =
        Scripted::locking(Lock::HeldAfterAnother, || lab.sim.set_config(WEB, "description", Some("theirs")));
    assert!(changed(journal.run(&lab, describe()).await));
    assert_eq!((lab.web().get("description"), lab.writes().len()), (Some("ours"), 1));
}

#[tokio::test]
async fn the_result_does_not_wait_for_the_last_step_to_be_saved() {
    let lab = Lab::new().await;
    assert!(changed(Scripted::stalling(|| {}).run(&lab, describe()).await));
}

#[tokio::test]
async fn a_job_that_has_to_wait_is_first_saved_as_done() {
    let lab = Lab::new().await;
    let journal = Scripted::stalling(|| drop(lab.sim.controls.faults.add(Rule::new(Fault::status(503)))));
    let next = journal.run(&lab, describe()).await;
    assert!(matches!(next, Next::Retry { .. } | Next::TargetDown(_)), "{next:?}");
    let record = journal.kept.record().unwrap();
    assert_eq!((record.steps_done(), record.step_in_flight()), (1, None));
}

#[tokio::test]
async fn the_last_step_is_saved_as_done_while_the_vm_is_slow_to_read_back() {
    let lab = Lab::new().await;
    let read_back = Rule::new(Fault::latency(Duration::from_secs(3600))).path("/status/current").skip(1);
    lab.sim.controls.faults.add(read_back);
    let journal = Scripted::default();
    let is_done = async || journal.kept.record().is_some_and(|record| record.steps_done() == 1);
    tokio::select! {
        () = until_true("the step to be saved", is_done) => {}
        next = journal.run(&lab, describe()) => panic!("the job did not wait: {next:?}"),
    }
}
