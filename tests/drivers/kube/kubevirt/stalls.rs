//! KubeVirt retries for ever. A job fails with the reason instead, and leaves nothing in the next one's way.

use serde_json::{Value, json};
use vmjobs_engine::{MemoryJournal, Order, Progress};
use vmjobs_schemas::{Code, Power, Status};
use vmjobs_sim::kube::Kind;
use vmjobs_sim::kubevirt::{CLAIM, CLONE, DATA_VOLUME, MIGRATION, RESTORE, SNAPSHOT, VM, VMI, sample_vm};
use vmjobs_tests::conformance::{World, resume};
use vmjobs_tests::wait::until_true;

use super::power::poll;
use crate::kube::lab::{Lab, WEB};

fn on_snapshot(action: &str) -> Value {
    json!({"action": action, "params": {"snapshot": "good"}})
}

async fn count(lab: &Lab, kinds: &[Kind]) -> usize {
    let mut count = 0;
    for kind in kinds {
        count += lab.list(*kind).await.len();
    }
    count
}

async fn restore_by_hand(lab: &Lab, name: &str) {
    let target = json!({"apiGroup": VM.group, "kind": VM.name, "name": WEB});
    let spec = json!({"target": target, "virtualMachineSnapshotName": "web.good", "targetReadinessPolicy": "FailImmediate"});
    lab.create(RESTORE, json!({"metadata": {"name": name}, "spec": spec})).await.unwrap();
}

#[tokio::test]
async fn an_operation_that_cannot_go_on_is_given_up_with_its_reason() {
    let lab = Lab::with_vm("Always").await;
    lab.succeeds(on_snapshot("snapshot")).await;
    let clone = json!({"vm": "copy", "action": "clone", "params": {"from": WEB}});
    let snapshot = json!({"action": "snapshot", "params": {"snapshot": "next"}});
    for (task, cause, why, job) in [
        ("rollback", "missing volumeSnapshot", "missing volumeSnapshot", on_snapshot("rollback")),
        ("rollback", "Pending", "a claim is still Pending", on_snapshot("rollback")),
        ("clone", "the snapshot's deadline has passed", "deadline has passed", clone.clone()),
        ("clone", "a webhook refuses the snapshot", "has not created its snapshot", clone.clone()),
        ("clone", "a webhook refuses the restore", "has not created its restore", clone.clone()),
        ("clone", "Pending", "a claim is still Pending", clone.clone()),
        ("clone", "no such storage class", "no such storage class", clone),
        ("migrate", "quota", "quota", json!({"action": "migrate"})),
        ("snapshot", "the storage is full", "the storage is full", snapshot.clone()),
    ] {
        lab.controls.tasks.hold_next_of(task).fail(cause);
        let finished = lab.run(job).await;
        assert_eq!(finished.outcome.destroys, []);
        assert_eq!(count(&lab, &[CLAIM]).await, 1, "{cause}: {:?}", finished.outcome.warnings);
        let failure = finished.failure();
        let says_why = failure.message.to_lowercase().contains(&why.to_lowercase());
        assert!(failure.code == Code::TaskFailed && says_why, "{failure:?}");
        assert_eq!(count(&lab, &[RESTORE, CLONE, MIGRATION]).await, 0, "{why}");
        assert_eq!(
            (count(&lab, &[SNAPSHOT, VM]).await, lab.power().await),
            (2, Some(Power::Running)),
            "{why}"
        );
    }
    lab.succeeds(snapshot).await;
    lab.succeeds(on_snapshot("rollback")).await;
}

#[tokio::test]
async fn a_rollback_that_is_cancelled_while_it_is_stuck_starts_the_vm_again() {
    let lab = Lab::with_vm("Always").await;
    lab.succeeds(on_snapshot("snapshot")).await;
    let (held, journal) = (lab.controls.tasks.hold_next_of("rollback"), MemoryJournal::default());
    let cancel = async {
        until_true("the restore", async || count(&lab, &[RESTORE]).await == 1).await;
        journal.give(Order::Cancel);
        held.fail("missing volumeSnapshot");
    };
    let job = lab.job(on_snapshot("rollback"));
    let (finished, ()) = tokio::join!(resume(&*lab.driver, &job, &journal), cancel);
    assert_eq!((finished.status, lab.power().await), (Status::Cancelled, Some(Power::Running)));
}

#[tokio::test]
async fn neither_an_ended_instance_nor_a_failed_restore_keeps_a_vm_from_going_back() {
    for (strategy, afterwards) in [("Manual", "Manual"), ("Once", "Halted")] {
        let lab = Lab::with_vm(strategy).await;
        lab.succeeds(on_snapshot("snapshot")).await;
        lab.patch(VMI, WEB, json!({"status": {"phase": "Succeeded"}})).await.unwrap();
        restore_by_hand(&lab, "too-early").await;
        lab.forget();
        let state = lab.succeeds(on_snapshot("rollback")).await.state.unwrap();
        assert_eq!([&state["power"], &state["kubevirt"]["run_strategy"]], ["stopped", afterwards]);
        assert_eq!(lab.happened(), ["rollback"]);
    }
}

#[tokio::test]
async fn somebody_elses_restore_that_may_yet_go_on_is_left_alone() {
    let lab = Lab::with_vm("Halted").await;
    lab.succeeds(on_snapshot("snapshot")).await;
    lab.controls.tasks.hold_next_of("rollback").fail("the quota is used up");
    restore_by_hand(&lab, "theirs").await;
    lab.settle().await;
    lab.refuses(on_snapshot("rollback"), Code::InvalidState, "theirs cannot go on: the quota").await;
}

#[tokio::test]
async fn a_start_that_is_stuck_is_called_off() {
    let lab = Lab::with_vm("Manual").await;
    lab.succeeds(json!({"action": "stop"})).await;
    let memory = |memory| json!({"spec": {"template": {"spec": {"domain": {"memory": memory}}}}});
    let halt = json!({"action": "update", "spec": {"kubevirt": {"run_strategy": "Halted"}}, "disruption": "restart"});
    for (job, strategy) in [(json!({"action": "stop"}), "Manual"), (halt, "Halted")] {
        lab.patch(VM, WEB, memory(Value::Null)).await.unwrap();
        lab.fails(json!({"action": "start"}), Code::TaskFailed, "no memory requested").await;
        assert!(!lab.succeeds(json!({"action": "stop"})).await.changed, "the job took its own start back");

        let queued = json!({"status": {"stateChangeRequests": [{"action": "Start"}]}});
        lab.patch(VM, "web/status", queued).await.unwrap();
        assert_eq!(lab.succeeds(job).await.steps[0], "call off the start");
        let vm = lab.patch(VM, WEB, memory(json!({"guest": "2Gi"}))).await.unwrap();
        assert_eq!((&vm["spec"]["runStrategy"], lab.get(VMI, WEB).await), (&json!(strategy), None));
    }
}

#[tokio::test]
async fn the_time_of_an_import_is_not_held_against_the_start() {
    let mut lab = Lab::kubevirt(None).await;
    lab.settings["patience"] = "5m".into();
    lab.driver = lab.platform();
    let _booting = lab.controls.tasks.hold_next_of("start");
    lab.add_vm(sample_vm(WEB, "Always")).await;
    lab.patch(VMI, WEB, json!({"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}})).await.unwrap();
    let running = json!({"state": "running", "after": null});
    assert_eq!(poll(&lab, &running, 912).await, Progress::Running);

    let long_ago = json!([{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]);
    lab.patch(DATA_VOLUME, "web-root/status", json!({"status": {"conditions": long_ago}})).await.unwrap();
    assert!(matches!(poll(&lab, &running, 912).await, Progress::Failed(_)));

    lab.freeze(true).await;
    let now = jiff::Timestamp::now();
    let unschedulable = json!([{"type": "PodScheduled", "status": "False", "lastTransitionTime": now}]);
    for status in [
        json!({"printableStatus": "DataVolumeError"}),
        json!({"printableStatus": "ErrorUnschedulable", "conditions": unschedulable}),
    ] {
        lab.patch(VM, "web/status", json!({"status": status})).await.unwrap();
        assert_eq!(poll(&lab, &running, 400).await, Progress::Running, "{status}");
    }
}

#[tokio::test]
async fn a_disk_whose_volume_does_not_grow_keeps_its_size() {
    let lab = Lab::with_vm("Always").await;
    let grow = json!({"action": "update", "spec": {"disks": {"root": {"size": "20GiB"}}}});
    lab.controls.tasks.hold_next_of("expand").fail("the pool is full");
    for _ in 0..2 {
        lab.fails(grow.clone(), Code::TaskFailed, "has not grown: the pool is full").await;
        assert_eq!(lab.state().await["disks"]["root"]["size"], "10GiB");
    }
    let asked = lab.get(CLAIM, "web-root").await.unwrap()["spec"]["resources"]["requests"].take();
    lab.patch(CLAIM, "web-root/status", json!({"status": {"capacity": asked, "conditions": null}}))
        .await
        .unwrap();
    assert_eq!(lab.succeeds(grow).await.state.unwrap()["disks"]["root"]["size"], "20GiB");
}
