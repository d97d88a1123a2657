//! What each action means on Compute Engine.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_engine::{Finding, MemoryJournal, Next, ReopenedBy, identify};
use vmjobs_schemas::{Code, Power, Status};
use vmjobs_sim::{
    CommonOptions, Fault, Rule,
    gce::{Options, ZONE},
};
use vmjobs_tests::conformance::{POLICY, World};

use super::world::{Cloud, DEBIAN, UBUNTU, VM, driver, job};

async fn with_a_data_disk() -> Cloud {
    let spec = json!({"disks": {"data": {"size": "20GiB", "storage": "pd-ssd"}}, "gce": {"disks": {"data": {"auto_delete": false}}}});
    Cloud::running().await.after("update", json!({"spec": spec})).await
}

async fn snapshots(cloud: &Cloud) -> Vec<(String, bool)> {
    let sets = cloud.read().await.resource.unwrap().details["snapshots"].clone();
    sets.as_array()
        .unwrap()
        .iter()
        .map(|set| (set["name"].as_str().unwrap().into(), set["complete"] == true))
        .collect()
}

#[tokio::test]
async fn a_stop_with_a_local_ssd_needs_the_callers_choice() {
    let disks = json!([{"boot": true, "initializeParams": {"sourceImage": DEBIAN}}, {"type": "SCRATCH"}]);
    let cloud = Cloud::holding(json!({"disks": disks})).await;
    for refused in [
        cloud.run("stop", json!({})).await,
        cloud.run("pause", json!({})).await,
        cloud.update(json!({"cpu": {"cores": 4}})).await,
    ] {
        assert!(refused.failure().message.contains("params.discard_local_ssd"));
    }
    assert_eq!(cloud.writes(), []);
    let stop = |discard| json!({"params": {"discard_local_ssd": discard}});
    assert_eq!(cloud.run("stop", stop(false)).await.success().destroys, []);
    assert!(cloud.writes()[0].query.starts_with("discardLocalSsd=false&"));
    let cloud = cloud.after("start", json!({})).await;
    let destroys = cloud.run("stop", stop(true)).await.success().destroys;
    assert_eq!(json!(destroys), json!([{"kind": "disk", "name": "persistent-disk-1"}]));
}

#[tokio::test]
async fn only_force_with_no_time_skips_the_graceful_shutdown() {
    for (params, skips) in [(json!({"force": true}), false), (json!({"force": true, "timeout": "0s"}), true)]
    {
        let cloud = Cloud::running().await;
        let stopped = cloud.run("stop", json!({"params": params})).await.success();
        assert_eq!(stopped.resource.unwrap().power, Some(Power::Stopped));
        assert_eq!(cloud.writes()[0].query.contains("noGracefulShutdown=true"), skips);
    }
}

#[tokio::test]
async fn a_stop_that_would_not_ask_the_guest_needs_force() {
    let cloud = Cloud::holding(json!({"scheduling": {"skipGuestOsShutdown": true}})).await;
    for action in ["stop", "reboot"] {
        assert_eq!(cloud.run(action, json!({})).await.failure().code, Code::DisruptionNotAllowed);
    }
    assert_eq!(cloud.writes(), []);
    cloud.run("reboot", json!({"params": {"force": true}})).await.success();
}

#[tokio::test]
async fn a_suspended_instance_is_resumed_rather_than_started() {
    let cloud = Cloud::running().await.after("pause", json!({})).await;
    cloud.run("start", json!({})).await.success();
    assert_eq!(cloud.kinds(), ["resume"]);
}

#[tokio::test]
async fn a_suspended_guest_is_resumed_to_shut_down_unless_the_stop_is_forced() {
    for (action, fields, effects) in [
        (
            "update",
            json!({"spec": {"cpu": {"cores": 4}}, "disruption": "restart"}),
            "resume stop setMachineType start",
        ),
        ("stop", json!({}), "resume stop"),
        ("stop", json!({"params": {"force": true}}), "stop"),
    ] {
        let cloud = Cloud::running().await.after("pause", json!({})).await;
        cloud.run(action, fields).await.success();
        assert_eq!(cloud.kinds().join(" "), effects);
    }
}

#[tokio::test]
async fn a_retried_clone_finishes_its_own_instance() {
    let (cloud, journal) = (Cloud::running().await, MemoryJournal::default());
    let fields =
        json!({"vm": "copy", "params": {"from": VM}, "spec": {"disks": {"boot": {"size": "20GiB"}}}});
    let (platform, job) = (cloud.platform(), job("clone", fields));
    cloud.sim.controls.faults.add(Rule::new(Fault::status(400)).writes().skip(2).times(1));
    let run = async || vmjobs_engine::run(&*platform, &job, journal.record(), &journal, POLICY).await;
    assert!(matches!(run().await, Next::Finish { status: Status::Failed, .. }));
    journal.reopen(ReopenedBy::Retry);
    assert!(matches!(run().await, Next::Finish { status: Status::Succeeded, .. }));
    assert_eq!(cloud.kinds(), ["machineImages.insert", "create", "machineImages.delete", "disks.resize"]);
}

#[tokio::test]
async fn operations_that_take_time_are_followed_to_their_end() {
    let common = CommonOptions { task_time: Duration::from_millis(120), ..CommonOptions::default() };
    let cloud = Cloud::with(Options { common, ..Options::default() }).await;
    let spec = json!({"image": DEBIAN, "gce": {"machine_type": "e2-small"}});
    let created =
        cloud.run("create", json!({"spec": spec, "params": {"wait_for": "address"}})).await.success();
    assert_eq!(created.resource.unwrap().addresses, ["10.128.0.2"]);
    cloud.run("rebuild", json!({"spec": {"image": UBUNTU, "memory": "4GiB"}})).await.success();
    assert_eq!(vmjobs_sim::peak_concurrency(&cloud.sim.controls.effects.attempts()), 1);
    assert_eq!(cloud.instance()["status"], "RUNNING");
}

#[tokio::test]
async fn a_clone_boots_with_its_own_spec_and_addresses_and_leaves_no_image() {
    let source = json!({
        "labels": {"os": "debian"}, "postKeyRevocationActionType": "NOOP", "metadata": {"items": [{"key": "a", "value": "1"}]},
        "networkInterfaces": [{"network": "backend", "aliasIpRanges": [{"ipCidrRange": "/24"}], "accessConfigs": [{"natIP": "198.51.100.1"}]}],
    });
    let cloud = Cloud::empty().await;
    cloud.sim.reserve_address("198.51.100.1");
    cloud.sim.add_instance(VM, source).unwrap();
    let spec =
        json!({"memory": "16GiB", "labels": {"team": "web"}, "cloud_init": {"user_data": "#cloud-config"}});
    let outcome =
        cloud.run("clone", json!({"vm": "copy", "params": {"from": VM}, "spec": spec})).await.success();
    assert_eq!(cloud.kinds(), ["machineImages.insert", "create", "machineImages.delete"]);
    let (state, resource) = (outcome.state.unwrap(), outcome.resource.unwrap());
    assert_eq!(state["labels"], json!({"os": "debian", "team": "web"}));
    assert_eq!(
        (&state["gce"]["machine_type"], &state["gce"]["post_key_revocation_action_type"]),
        (&json!("n2-highmem-2"), &json!("NOOP"))
    );
    assert_eq!(resource.details["metadata_keys"], json!(["a", "user-data"]));
    assert!(resource.addresses[0] == "10.129.0.3" && resource.addresses[1] != "198.51.100.1");
    assert_eq!(
        cloud.run("clone", json!({"vm": "x", "params": {"from": "none"}})).await.failure().code,
        Code::NotFound
    );
}

#[tokio::test]
async fn a_rebuild_checks_its_image_first_and_keeps_id_macs_and_data_disks() {
    let cloud = with_a_data_disk().await;
    let (before, writes) = (cloud.instance(), cloud.writes().len());
    assert_eq!(
        cloud.run("rebuild", json!({"spec": {"image": "missing"}})).await.failure().code,
        Code::NotFound
    );
    assert_eq!(
        cloud.run("rebuild", json!({"spec": {"image": UBUNTU, "cpu": {"cores": 3}}})).await.failure().code,
        Code::InvalidSpec
    );
    assert_eq!(cloud.writes().len(), writes);
    let state = cloud
        .run("rebuild", json!({"spec": {"image": UBUNTU, "cpu": {"cores": 4}}}))
        .await
        .success()
        .state
        .unwrap();
    assert_eq!(cloud.kinds(), ["disks.insert", "stop", "update", "setMachineType", "start", "disks.delete"]);
    for kept in ["/id", "/networkInterfaces/0/macAddress", "/disks/1"] {
        assert_eq!(cloud.instance().pointer(kept).unwrap(), before.pointer(kept).unwrap());
    }
    assert_eq!(state["image"], UBUNTU);
}

#[tokio::test]
async fn a_rollback_swaps_in_every_disk_and_keeps_those_that_would_outlive_the_instance() {
    let cloud =
        with_a_data_disk().await.after("snapshot", json!({"params": {"snapshot": "Before upgrade"}})).await;
    let (before, old) = (cloud.read().await.state.unwrap(), cloud.instance());
    assert_eq!(
        cloud.run("rollback", json!({"params": {"snapshot": "other"}})).await.failure().code,
        Code::NotFound
    );
    let after = cloud
        .run("rollback", json!({"params": {"snapshot": "Before upgrade"}}))
        .await
        .success()
        .state
        .unwrap();
    for kept in ["disks", "image", "power"] {
        assert_eq!(after[kept], before[kept]);
    }
    let (attached, loose): (Vec<Value>, Vec<Value>) =
        cloud.sim.all("disks").into_iter().partition(|disk| disk["users"] != json!([]));
    assert!(attached.len() == 2 && attached.iter().all(|disk| disk["sourceSnapshot"].is_string()));
    assert_eq!(loose.iter().map(|disk| &disk["selfLink"]).collect::<Vec<_>>(), [&old["disks"][1]["source"]]);
}

#[tokio::test]
async fn pruning_counts_only_whole_sets_of_this_instance() {
    const NIGHTLY: [&str; 4] = [
        "nightly-20260101-020000-1a2b",
        "nightly-20260102-020000-1a2b",
        "nightly-20260103-020000-1a2b",
        "nightly-20260104-020000-1a2b",
    ];
    let cloud = with_a_data_disk().await;
    cloud.sim.add_instance("other", json!({})).unwrap();
    for (vm, name) in [("other", NIGHTLY[0]), (VM, NIGHTLY[1]), (VM, "manual"), (VM, NIGHTLY[2])] {
        cloud.run("snapshot", json!({"vm": vm, "params": {"snapshot": name}})).await.success();
    }
    assert_eq!(
        cloud.run("snapshot", json!({"params": {"snapshot": "manual"}})).await.failure().code,
        Code::AlreadyExists
    );
    cloud.sim.controls.faults.add(Rule::new(Fault::status(400)).writes().skip(1).times(1));
    cloud.run("snapshot", json!({"params": {"snapshot": NIGHTLY[3]}})).await.failure();
    assert_eq!(snapshots(&cloud).await.last(), Some(&(NIGHTLY[3].into(), false)));
    assert_eq!(
        cloud.run("rollback", json!({"params": {"snapshot": NIGHTLY[3]}})).await.failure().code,
        Code::InvalidState
    );

    cloud.run("delete_snapshot", json!({"params": {"prefix": "nightly-", "keep": 1}})).await.success();
    assert_eq!(snapshots(&cloud).await, [("manual".into(), true), (NIGHTLY[2].into(), true)]);
    assert_eq!(cloud.sim.all("snapshots").len(), 5);
}

#[tokio::test]
async fn a_delete_respects_protection_and_never_hits_a_newer_instance_of_the_name() {
    let cloud = Cloud::holding(json!({"deletionProtection": true})).await;
    let delete = json!({"params": {"force": true}});
    assert_eq!(cloud.run("delete", delete.clone()).await.failure().code, Code::InvalidState);
    cloud.update(json!({"gce": {"deletion_protection": false}})).await.success();

    let late = cloud.sim.controls.faults.add(Rule::new(Fault::late_until_released()).writes().times(1));
    cloud.run("delete", delete).await.success();
    cloud.sim.add_instance(VM, json!({})).unwrap();
    cloud.sim.forget_operations();
    late.release();
    late.wait_landed().await;
    assert_eq!(cloud.instance()["status"], "RUNNING");
}

#[tokio::test]
async fn a_delete_names_the_snapshots_that_it_leaves_and_a_job_can_still_remove_them() {
    let named = |name: &str| json!({"params": {"snapshot": name}});
    let cloud =
        with_a_data_disk().await.after("snapshot", named("a")).await.after("snapshot", named("b")).await;
    let (first, delete) = (cloud.instance()["id"].take(), json!({"params": {"force": true}}));
    for dry_run in [true, false] {
        let spared = cloud
            .run("delete", json!({"params": {"force": true}, "dry_run": dry_run}))
            .await
            .success()
            .spared;
        assert_eq!(
            Vec::from_iter(spared.iter().map(|it| it.thing.to_string())),
            ["snapshot a", "snapshot b"]
        );
    }
    let mut guarded = named("a");
    guarded["expect"] = json!({"uid": "1"});
    assert_eq!(cloud.run("delete_snapshot", guarded).await.failure().code, Code::PreconditionFailed);
    let removed = cloud.run("delete_snapshot", named("a")).await.success();
    assert_eq!(json!(removed.destroys), json!([{"kind": "snapshot", "name": "a"}]));
    assert_eq!(cloud.sim.all("snapshots").len(), 2);

    // Another instance of the name has snapshots of its own.
    let pinned = identify(&*cloud.platform(), &job("delete_snapshot", named("b"))).await.unwrap();
    assert_eq!(json!(pinned.unwrap().uid), first);
    cloud.sim.add_instance(VM, json!({})).unwrap();
    let refusal = cloud.run("delete_snapshot", named("b")).await.failure();
    assert!(
        refusal.code == Code::AmbiguousVm && refusal.message.contains(first.as_str().unwrap()),
        "{refusal}"
    );
    let cloud = cloud.after("snapshot", named("b")).await.after("delete", delete).await;
    assert_eq!(cloud.run("delete_snapshot", named("b")).await.failure().code, Code::AmbiguousVm);
    cloud.run("delete_snapshot", json!({"vm": first, "params": {"snapshot": "b"}})).await.success();
    assert_eq!(cloud.sim.all("snapshots").len(), 1);
    cloud.run("delete_snapshot", named("b")).await.success();
    assert_eq!(cloud.run("delete_snapshot", named("b")).await.failure().code, Code::NotFound);
}

#[tokio::test]
async fn an_instance_that_was_renamed_is_not_taken_for_a_deleted_one() {
    let snapshot = json!({"params": {"snapshot": "a"}});
    let cloud =
        Cloud::running().await.after("snapshot", snapshot.clone()).await.after("stop", json!({})).await;
    let uid = cloud.instance()["id"].take();
    cloud.sim.call("POST", "v1", "instances/web-1/setName", json!({"name": "web-2"})).unwrap();
    let refusal = cloud.run("delete", json!({"expect": {"uid": uid}})).await.failure();
    assert!(refusal.code == Code::PreconditionFailed && refusal.message.contains("web-2"), "{refusal}");
    assert_eq!(cloud.run("delete_snapshot", snapshot.clone()).await.failure().code, Code::NotFound);

    // Once it has gone, its last name also leads to the snapshots that it had under the first.
    let cloud = cloud.after("snapshot", json!({"vm": "web-2", "params": {"snapshot": "b"}})).await;
    let cloud = cloud.after("delete", json!({"vm": "web-2"})).await;
    let removed = cloud.run("delete_snapshot", json!({"vm": "web-2", "params": snapshot["params"]})).await;
    assert_eq!((removed.success().destroys.len(), cloud.sim.all("snapshots").len()), (1, 1));
    cloud.sim.deny("compute.instances.get");
    assert_eq!(cloud.run("delete", json!({})).await.failure().code, Code::PermissionDenied);
}

#[tokio::test]
async fn the_inventory_reads_every_page_and_an_id_names_an_instance() {
    let cloud = Cloud::with(Options { page_size: 2, ..Options::default() }).await;
    for name in ["a", "b", "c", "d", "e"] {
        cloud.sim.add_instance(name, json!({"labels": {"name": name, "vmjobs-job": "x"}})).unwrap();
    }
    let listed = cloud.platform().list().await.unwrap();
    assert_eq!(listed.iter().map(|entry| entry.subject.as_str()).collect::<String>(), "abcde");
    assert_eq!(
        (json!(listed[4].labels), listed[4].resource.node.as_deref()),
        (json!({"name": "e"}), Some(ZONE))
    );
    let stopped = cloud.run("stop", json!({"vm": listed[4].resource.uid})).await.success();
    assert_eq!(stopped.resource.unwrap().id, "e");
}

#[tokio::test]
async fn check_reports_each_missing_permission() {
    let mut cloud = Cloud::running().await;
    assert!(cloud.platform().check().await.iter().all(|finding| matches!(finding, Finding::Good(_))));
    let denied = ["compute.snapshots.list", "compute.instances.stop", "compute.disks.resize"];
    denied.iter().for_each(|permission| cloud.sim.deny(permission));
    let findings = cloud.platform().check().await;
    let warnings: Vec<_> = findings.iter().filter(|finding| !matches!(finding, Finding::Good(_))).collect();
    assert!(
        warnings.len() == 3
            && warnings.iter().zip(denied).all(|(warning, name)| format!("{warning:?}").contains(name)),
        "{warnings:?}"
    );
    assert_eq!(cloud.run("stop", json!({})).await.failure().code, Code::PermissionDenied);

    for key in [
        "{}".to_owned(),
        cloud.sim.key().replace("vmjobs@", "nobody@"),
        cloud.sim.key().replace("http://", "no uri "),
    ] {
        cloud.settings["key"] = key.into();
        assert!(matches!(driver(&cloud.settings).check().await[..], [Finding::Problem(_)]));
    }
}
