//! Finding the right VM, though the driver remembers and the cluster's listing lags.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::conformance::{World, apply, job};

use super::lab::{Lab, WEB, clone_as, on_web, update};

fn read(vm: &str) -> Value {
    json!({"vm": vm, "action": "read"})
}

async fn id_of(lab: &Lab, vm: &str) -> String {
    lab.ok(read(vm)).await.resource.unwrap().id
}

async fn by_another_worker(lab: &Lab, fields: Value) {
    apply(&*lab.platform(), &job(fields)).await.success();
}

#[tokio::test]
async fn a_simple_update_among_2000_vms_takes_five_calls_and_no_listing() {
    let lab = Lab::with(|options| options.vms = 2000).await;
    lab.ok(read("web-1")).await;
    for (vm, disruption, spec) in [
        ("web-1500", "none", json!({"cpu": {"cores": 4}})),
        ("web-77", "restart", json!({"labels": {"team": "web"}})),
        ("1900", "none", json!({"memory": "4GiB", "description": "bigger"})),
    ] {
        lab.forget();
        assert!(
            lab.ok(json!({"vm": vm, "action": "update", "spec": spec, "disruption": disruption}))
                .await
                .changed
        );
        let calls = lab.sim.controls.requests.all();
        assert!(calls.len() <= 5 && calls.iter().all(|call| call.path.contains("/qemu/")), "{calls:#?}");
    }
}

#[tokio::test]
async fn a_vm_that_was_just_made_is_found_and_not_made_twice() {
    let lab = Lab::new().await;
    lab.refuses(read("new"), Code::NotFound, "new").await;
    by_another_worker(&lab, clone_as("new", json!({}))).await;
    lab.refuses(clone_as("new", json!({})), Code::AlreadyExists, "100").await;
    let by_id = json!({"vm": 600, "action": "create", "spec": {"proxmox": {"name": "new"}}});
    lab.refuses(by_id, Code::AlreadyExists, "100").await;
}

#[tokio::test]
async fn names_that_were_just_swapped_lead_to_their_new_holders() {
    let lab = Lab::new().await;
    assert_eq!(id_of(&lab, "web-1").await, "101");
    let rename = |vm, name| json!({"vm": vm, "action": "update", "spec": {"proxmox": {"name": name}}});
    lab.refuses(rename("web-1", "web-2"), Code::AlreadyExists, "VM 102").await;
    by_another_worker(&lab, rename("web-1", "old")).await;
    by_another_worker(&lab, rename("web-2", "web-1")).await;
    assert_eq!((id_of(&lab, "web-1").await, id_of(&lab, "old").await), ("102".into(), "101".into()));
    lab.refuses(read("web-2"), Code::NotFound, "web-2").await;
}

#[tokio::test]
async fn a_vm_that_took_a_remembered_id_is_left_alone() {
    let lab = Lab::new().await;
    let uid = lab.ok(read("web-1")).await.resource.unwrap().uid;
    let delete = on_web("delete", json!({"params": {"force": true}}));
    by_another_worker(&lab, delete.clone()).await;
    by_another_worker(
        &lab,
        json!({"vm": "other", "action": "create", "params": {"id": WEB, "node": "pve1"}}),
    )
    .await;
    assert!(!lab.ok(delete).await.changed);
    let by_id = json!({"vm": WEB, "action": "delete", "expect": {"uid": uid}});
    lab.refuses(by_id, Code::PreconditionFailed, "expect.uid").await;
}

#[tokio::test]
async fn a_vm_is_followed_to_another_node_even_off_a_dead_one() {
    let lab = Lab::new().await;
    lab.ok(read("web-1")).await;
    lab.sim.move_vm(WEB, "pve2");
    assert_eq!(lab.run(update(json!({"description": "a"}))).await.attempts, 1);
    lab.sim.set_node_online("pve2", false);
    lab.sim.move_vm(WEB, "pve3");
    assert_eq!(lab.ok(read("web-1")).await.resource.unwrap().node.as_deref(), Some("pve3"));
}

#[tokio::test]
async fn a_shared_name_is_ambiguous_and_is_listed_by_id() {
    let lab = Lab::new().await;
    let twin = lab.sim.add_typical_vm("pve3", "web-1");
    lab.sim.set_config(102, "tags", Some("prod;team+web"));
    lab.sim.set_config(103, "name", None);
    lab.refuses(on_web("stop", json!({})), Code::AmbiguousVm, &twin.to_string()).await;
    lab.refuses(on_web("stop", json!({})), Code::AmbiguousVm, "101").await;

    let listed = lab.driver.list().await.unwrap();
    assert_eq!(
        listed.iter().map(|vm| vm.subject.as_str()).collect::<Vec<_>>(),
        ["100", "101", "web-2", "103", "tpl-debian"]
    );
    assert_eq!(
        (listed[2].resource.node.as_deref(), json!(listed[2].labels)),
        (Some("pve2"), json!({"team": "web"}))
    );
    assert_eq!(listed[4].resource.details["template"], true);
}

#[tokio::test]
async fn a_container_or_a_hidden_vm_is_not_taken_for_absent() {
    let lab = Lab::new().await;
    lab.refuses(json!({"vm": 8000, "action": "delete"}), Code::Unsupported, "container").await;
    lab.sim.set_privileges("jobs@pve!worker", "/vms/102", &[]);
    lab.refuses(json!({"vm": 102, "action": "delete"}), Code::PermissionDenied, "VM.Audit").await;
    lab.refuses(json!({"vm": 99, "action": "delete"}), Code::InvalidSpec, "from 100").await;
}

#[tokio::test]
async fn a_delete_succeeds_unchanged_only_where_the_vm_is_shown_to_be_absent() {
    let lab = Lab::new().await;
    let delete = |vm: Value, uid: Option<&str>| match uid {
        Some(uid) => json!({"vm": vm, "action": "delete", "expect": {"uid": uid}}),
        None => json!({"vm": vm, "action": "delete"}),
    };
    let uid = lab.ok(read("web-1")).await.resource.unwrap().uid;
    lab.sim.set_config(WEB, "name", Some("renamed"));
    for vm in [json!("web-1"), json!(555)] {
        lab.refuses(delete(vm.clone(), uid.as_deref()), Code::PreconditionFailed, "as renamed").await;
        assert!(!lab.ok(delete(vm, Some("another"))).await.changed);
    }
    lab.refuses(delete("dns-1".into(), None), Code::Unsupported, "container 8000").await;

    let account = "jobs@pve!worker";
    lab.sim.set_privileges(account, "/", &[]);
    lab.sim.set_privileges(account, "/pool/team", &["VM.Audit"]);
    lab.refuses(delete("web-2".into(), None), Code::PermissionDenied, "VM.Audit").await;
    lab.sim.set_privileges(account, "/vms/103", &["VM.Audit"]);
    lab.refuses(delete("web-2".into(), None), Code::PermissionDenied, "give the id").await;
    assert!(!lab.ok(delete(555.into(), None)).await.changed);
}

#[tokio::test]
async fn a_job_that_destroys_notices_at_once_that_a_name_is_shared() {
    let lab = Lab::new().await;
    lab.ok(read("web-1")).await;
    lab.sim.add_typical_vm("pve3", "web-1");
    lab.refuses(on_web("delete", json!({"params": {"force": true}})), Code::AmbiguousVm, "101").await;
}

#[tokio::test]
async fn a_dead_node_blocks_a_new_name_only_while_it_hides_one() {
    let lab = Lab::new().await;
    let hidden = json!({"vm": "hidden", "action": "create", "params": {"node": "pve3"}});
    by_another_worker(&lab, hidden).await;
    lab.sim.set_node_online("pve3", false);
    lab.refuses(clone_as("hidden", json!({})), Code::Unreachable, "pve3 is offline").await;
    lab.ok(update(json!({"description": "other nodes go on"}))).await;

    lab.sim.set_node_online("pve3", true);
    lab.ok(read("hidden")).await;
    lab.sim.set_node_online("pve3", false);
    lab.ok(clone_as("new", json!({}))).await;
    lab.refuses(clone_as("hidden", json!({})), Code::Unreachable, "").await;
}

#[tokio::test]
async fn vms_are_located_without_asking_any_node() {
    let lab = Lab::new().await;
    lab.sim.add_typical_vm("pve3", "web-1");
    let found = lab.driver.whereabouts().await.unwrap();
    let node_of =
        |vm: &str| found.vms.iter().find(|(spelling, _)| spelling == vm).map(|(_, node)| node.as_str());
    assert_eq!(["web-2", "101", "web-1", "dns-1"].map(node_of), [Some("pve2"), Some("pve1"), None, None]);
    assert_eq!(found.nodes, 3);
    assert!(lab.sim.controls.requests.all().iter().all(|call| !call.path.contains("/nodes/")));
}

#[tokio::test]
async fn a_job_that_comes_during_a_census_does_not_wait_for_a_second_one() {
    let lab = Lab::new().await;
    let slow = Rule::new(Fault::latency(Duration::from_millis(500))).path("/nodes/pve2/qemu");
    let slow = lab.sim.controls.faults.add(slow);
    let later = async {
        slow.wait_fired().await;
        id_of(&lab, "web-1").await
    };
    tokio::join!(id_of(&lab, "web-3"), later);
    assert_eq!(slow.fired(), 1);
}
