//! What the guest runs with is read from its instance, and is what a VM that cannot start goes back to.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Power};
use vmjobs_sim::kubevirt::{VM, VMI, sample_vm};
use vmjobs_tests::conformance::World;

use crate::kube::lab::{Lab, WEB, assert_contains};

fn ensure(spec: &Value) -> Value {
    json!({"action": "ensure", "spec": spec, "disruption": "restart"})
}

#[tokio::test]
async fn a_stuck_hotplug_stays_staged_until_a_job_restarts_for_it() {
    for spec in [json!({"cpu": {"sockets": 2}}), json!({"memory": "4GiB"})] {
        let lab = Lab::with_vm("Always").await;
        let _stuck = lab.controls.tasks.hold_next_of("hotplug");
        lab.update(spec.clone()).await;
        assert!(lab.succeeds(json!({"action": "read"})).await.reboot_required, "{spec}");
        assert!(!lab.succeeds(ensure(&json!({"labels": {"a": "b"}}))).await.disruptive, "{spec}");
        let applied = lab.succeeds(ensure(&spec)).await;
        assert_eq!((applied.disruptive, applied.reboot_required), (true, false), "{spec}");
    }
}

#[tokio::test]
async fn a_disk_that_the_guest_lacks_is_staged_though_the_cluster_does_not_say_so() {
    let (lab, spec) = (Lab::with_vm("Always").await, json!({"disks": {"data": {"size": "1GiB"}}}));
    lab.update(spec.clone()).await;
    lab.freeze(true).await;
    lab.patch(VM, "web/status", json!({"status": {"conditions": []}})).await.unwrap();
    assert!(lab.succeeds(json!({"action": "read"})).await.reboot_required);
}

#[tokio::test]
async fn what_the_cluster_fills_into_an_instance_is_not_staged() {
    let lab = Lab::with_vm("Always").await;
    lab.freeze(true).await;
    let domain = json!({"cpu": {"model": "Skylake"}, "resources": {"requests": {"memory": "2Gi"}}});
    let rounded = json!({"memory": {"guestCurrent": "2049Mi"}});
    lab.patch(VMI, WEB, json!({"spec": {"domain": domain}, "status": rounded})).await.unwrap();
    let again = lab.succeeds(ensure(&lab.state().await)).await;
    assert_eq!((again.changed, again.reboot_required), (false, false));
}

#[tokio::test]
async fn a_vm_that_cannot_start_gets_back_what_it_ran_with_and_its_run_strategy() {
    for strategy in ["Always", "Manual", "RerunOnFailure", "Once"] {
        let lab = Lab::with_vm(strategy).await;
        lab.update(json!({"disks": {"old": {"size": "1GiB"}}, "memory": "512GiB"})).await;
        let disks = json!({"old": null, "new": {"size": "1GiB"}});
        let finished = lab.run(ensure(&json!({"cpu": {"cores": 4}, "disks": disks}))).await;
        assert!(finished.outcome.reverted, "{strategy}: {:?}", finished.outcome);
        assert_eq!((finished.failure().code, lab.power().await), (Code::TaskFailed, Some(Power::Running)));
        let state = lab.state().await;
        assert_contains(
            &state,
            &json!({"memory": "2GiB", "cpu": {"cores": 2}, "kubevirt": {"run_strategy": strategy}}),
        );
        assert_eq!(state["disks"].get("new"), None);
    }
}

#[tokio::test]
async fn going_back_keeps_the_owners_user_data() {
    let lab = Lab::with_vm("Always").await;
    let script = json!({"cloud_init": {"user_data": "#!/bin/sh\ntrue"}});
    lab.succeeds(ensure(&script)).await;
    let mut spec = script.clone();
    (spec["cpu"], spec["cloud_init"]["addresses"]) =
        (json!({"cores": 96}), json!({"default": {"ip": "dhcp"}}));
    assert!(lab.run(ensure(&spec)).await.outcome.reverted);
    assert_eq!(lab.state().await.get("cloud_init"), None);
    lab.assert_plans_nothing(&script).await;
}

#[tokio::test]
async fn going_back_gives_a_vm_its_implicit_nic_again() {
    let lab = Lab::with_vm("Always").await;
    let create = json!({"vm": "bare", "action": "create", "spec": {"memory": "1GiB", "power": "running"}});
    lab.succeeds(create).await;
    let mut job = ensure(&json!({"cpu": {"cores": 96}, "nics": {"extra": {"network": "storage"}}}));
    job["vm"] = "bare".into();
    assert!(lab.run(job).await.outcome.reverted);
    let bare = lab.list(VM).await.into_iter().find(|vm| vm["metadata"]["name"] == "bare").unwrap();
    assert_eq!(bare["spec"]["template"]["spec"]["domain"]["devices"].get("autoattachPodInterface"), None);
}

#[tokio::test]
async fn a_nic_is_added_or_moved_only_once_the_vm_has_migrated() {
    for mode in ["ReadWriteMany", "ReadWriteOnce"] {
        let (lab, mut vm) = (Lab::kubevirt(None).await, sample_vm(WEB, "Always"));
        vm["spec"]["dataVolumeTemplates"][0]["spec"]["storage"]["accessModes"] = json!([mode]);
        lab.add_vm(vm).await;
        let is_stuck = mode == "ReadWriteOnce";
        for network in ["lan", "quarantine"] {
            let spec = json!({"nics": {"lan": {"network": network}}});
            let forecast = lab.succeeds(json!({"action": "update", "spec": spec, "dry_run": true})).await;
            let (done, read) =
                (lab.update(spec.clone()).await, lab.succeeds(json!({"action": "read"})).await);
            assert_eq!(done.warnings.iter().any(|it| it.contains("cannot migrate")), is_stuck);
            assert_eq!(
                [forecast, done, read].map(|it| it.reboot_required),
                [is_stuck; 3],
                "{mode}, {network}"
            );
            let applied = lab.succeeds(ensure(&spec)).await;
            assert_eq!((applied.disruptive, applied.reboot_required), (is_stuck, false), "{mode}, {network}");
        }
    }
}

#[tokio::test]
async fn a_cpu_with_no_count_does_not_ask_for_a_restart_for_ever() {
    let lab = Lab::kubevirt(None).await;
    for spec in [
        json!({"memory": "1GiB", "cpu": {"model": "host-passthrough"}, "power": "running"}),
        json!({"cpu": null}),
        json!({"kubevirt": {"cpu": {"dedicated": true, "requests": 2, "limits": 2}}}),
    ] {
        assert!(!lab.succeeds(ensure(&spec)).await.reboot_required, "{spec}");
    }
    assert_eq!(lab.state().await["cpu"], json!({"sockets": 2}));
}
