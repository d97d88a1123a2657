//! A job that fails removes what it had begun to make, and nothing that is whole or in use.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Power};
use vmjobs_sim::kube::Kind;
use vmjobs_sim::kubevirt::{CLAIM, DATA_VOLUME, RESTORE, VM, sample_vm};
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::conformance::World;
use vmjobs_tests::wait::until_true;

use crate::kube::lab::Lab;

async fn names(lab: &Lab, kind: Kind) -> Vec<String> {
    lab.list(kind).await.iter().map(|it| it["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

fn rollback() -> Value {
    json!({"action": "rollback", "params": {"snapshot": "good"}})
}

async fn with_snapshot() -> Lab {
    let lab = Lab::with_vm("Always").await;
    lab.succeeds(json!({"action": "snapshot", "params": {"snapshot": "good"}})).await;
    lab
}

#[tokio::test]
async fn a_new_disk_that_cannot_be_filled_is_taken_out_and_the_vm_can_start() {
    // A disk of the class `zonal` is filled only at the start.
    for (strategy, class) in [("Always", "standard"), ("Halted", "standard"), ("Halted", "zonal")] {
        let lab = Lab::with_vm(strategy).await;
        let disks = json!({
            "bad": {"size": "5GiB", "storage": class, "image": "https://example.com/missing.img"},
            "good": {"size": "5GiB"},
        });
        let finished =
            lab.run(json!({"action": "update", "spec": {"disks": disks, "power": "running"}})).await;
        let changed = format!("{:?}", finished.outcome.changes);
        assert!(changed.contains("disks.good") && !changed.contains("disks.bad"), "{class}: {changed}");
        assert!(finished.failure().message.contains("got 404"));
        assert_eq!([names(&lab, DATA_VOLUME).await.len(), names(&lab, CLAIM).await.len()], [2, 2], "{class}");
        lab.succeeds(json!({"action": "stop"})).await;
        lab.succeeds(json!({"action": "start"})).await;
    }
}

#[tokio::test]
async fn a_restored_claim_that_a_vm_has_taken_stays() {
    let lab = with_snapshot().await;
    let held = lab.controls.tasks.hold_next_of("rollback");
    let take_it = async {
        until_true("the restore", async || !lab.list(RESTORE).await.is_empty()).await;
        let claim =
            format!("restore-{}-root", lab.list(RESTORE).await[0]["metadata"]["uid"].as_str().unwrap());
        let mut other = sample_vm("other", "Halted");
        other["spec"]["dataVolumeTemplates"] = json!([]);
        other["spec"]["template"]["spec"]["volumes"][0] =
            json!({"name": "root", "persistentVolumeClaim": {"claimName": claim}});
        lab.create(VM, other).await.unwrap();
        held.fail("missing volumeSnapshot");
        claim
    };
    let (_, claim) = tokio::join!(lab.fails(rollback(), Code::TaskFailed, "missing volumeSnapshot"), take_it);
    assert_eq!(names(&lab, CLAIM).await, [claim.as_str(), "web-root"]);
}

#[tokio::test]
async fn clearing_up_outlasts_an_error_and_never_hides_why_the_job_failed() {
    let lab = with_snapshot().await;
    let once = Rule::new(Fault::error(500, "etcd is busy")).method("DELETE").path("/persistentvolumeclaims/");
    let error = lab.controls.faults.add(once.times(1));
    lab.controls.tasks.hold_next_of("rollback").fail("missing volumeSnapshot");
    lab.fails(rollback(), Code::TaskFailed, "missing volumeSnapshot").await;
    assert_eq!((names(&lab, CLAIM).await, error.fired()), (vec!["web-root".to_owned()], 1));

    lab.deny("delete", "persistentvolumeclaims").await.unwrap();
    lab.controls.tasks.hold_next_of("rollback").fail("missing volumeSnapshot");
    let finished = lab.run(rollback()).await;
    let warnings = finished.outcome.warnings.concat();
    assert!(warnings.contains("persistentvolumeclaims"), "{warnings}");
    assert_eq!((finished.failure().code, lab.power().await), (Code::TaskFailed, Some(Power::Running)));
}
