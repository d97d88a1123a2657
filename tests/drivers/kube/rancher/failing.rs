//! Rancher retries for ever. `wait_for` bears with one failure, and gives up with the reason when they go on.

use serde_json::{Value, json};
use vmjobs_engine::{Journal, MemoryJournal, Next, Record};
use vmjobs_schemas::{Code, Failure, Job};
use vmjobs_sim::rancher::{Release, VSPHERE_CONFIG};
use vmjobs_tests::conformance::POLICY;
use vmjobs_tests::wait::until_true;

use super::{config, waiting};
use crate::kube::lab::Lab;

struct Waiter<'a> {
    lab: &'a Lab,
    job: Job,
    journal: MemoryJournal,
}

impl<'a> Waiter<'a> {
    /// Runs the job until it waits on a machine that says `words`.
    async fn on(lab: &'a Lab, job: Value, words: &str) -> Self {
        let waiter = Self { lab, job: lab.job(job), journal: MemoryJournal::default() };
        let says_so =
            async || matches!(waiter.look().await, Next::Wait { reason, .. } if reason.contains(words));
        until_true("the job to wait", says_so).await;
        waiter
    }

    async fn look(&self) -> Next {
        vmjobs_engine::run(&*self.lab.driver, &self.job, self.journal.record(), &self.journal, POLICY).await
    }

    /// Looks again as if the failure had been seen long ago.
    async fn much_later(&self) -> Option<Failure> {
        let mut record = json!(self.journal.record());
        if let Some(since) = record.pointer_mut("/setback/since") {
            *since = "2020-01-01T00:00:00Z".into();
        }
        self.journal.save(&Record::from_json(&record.to_string()).unwrap()).await.unwrap();
        match self.look().await {
            Next::Finish { outcome, .. } => Some(outcome.error.unwrap()),
            _ => None,
        }
    }

    async fn gives_up_with(&self, words: &str) {
        let failure = self.much_later().await.expect("the job waits on");
        assert!(failure.code == Code::TaskFailed && failure.message.contains(words), "{failure:?}");
    }
}

#[tokio::test]
async fn machines_that_keep_failing_end_the_wait_with_their_reason() {
    for release in [Release::V2_13, Release::V2_15] {
        let lab = Lab::rancher_of(None, release).await;
        lab.create(VSPHERE_CONFIG, json!({"metadata": {"name": "broken"}, "template": "missing"}))
            .await
            .unwrap();
        let job = waiting("workers", json!({"machine_config": config("broken")}), "2h");
        let words = "template 'missing' not found";
        Waiter::on(&lab, job, words).await.gives_up_with(words).await;
    }

    let delete = json!({"action": "delete", "disruption": "restart", "params": {"wait_for": "ready"}});
    for job in [waiting("workers", json!({"quantity": 1}), "2h"), delete] {
        let lab = Lab::rancher(None).await;
        lab.succeeds(waiting("spare", super::new_workers(1), "60s")).await;
        lab.controls.tasks.hold_next_of("remove_machine").fail("the VM is locked");
        let waiter = Waiter::on(&lab, job, "the VM is locked").await;
        lab.settle().await;
        waiter.look().await;
        waiter.gives_up_with("the VM is locked").await;
    }
}

#[tokio::test]
async fn a_pool_that_is_only_slow_or_is_getting_on_is_waited_for() {
    let lab = Lab::rancher(None).await;
    let (first, second) =
        (lab.controls.tasks.hold_next_of("add_machine"), lab.controls.tasks.hold_next_of("add_machine"));
    let waiter = Waiter::on(&lab, waiting("workers", json!({"quantity": 4}), "2h"), "4 there").await;
    assert_eq!(waiter.much_later().await, None);

    let says = async |words: &str| matches!(waiter.look().await, Next::Wait { reason, .. } if reason.contains(words));
    first.fail("the datastore is full");
    until_true("the failure", async || says("the datastore is full").await).await;
    second.finish();
    let running = async || {
        let machines = lab.list(Release::default().machine()).await;
        machines.iter().filter(|it| it["status"]["phase"] == "Running").count() == 6
    };
    until_true("the other machine", running).await;
    assert_eq!(waiter.much_later().await, None, "a machine has come up since the failure");
    waiter.gives_up_with("the datastore is full").await;
}
