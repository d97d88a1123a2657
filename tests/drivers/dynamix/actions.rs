//! What each action means on Dynamix.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_engine::{Finding, Next};
use vmjobs_schemas::{Code, Status};
use vmjobs_sim::{Fault, Rule, dynamix::Options};
use vmjobs_tests::{conformance::World, wait::until_true};

use super::world::{Cloud, VM};

fn small() -> Value {
    json!({"spec": {"cpu": {"cores": 1}, "memory": "1GiB", "image": "1"}})
}

async fn with_a_data_disk() -> Cloud {
    Cloud::running().await.after("update", json!({"spec": {"disks": {"logs": {"size": "1GiB"}}}})).await
}

#[tokio::test]
async fn a_lost_reply_to_reset_or_rollback_ends_in_doubt_and_is_never_repeated() {
    for (action, params, call) in
        [("reset", json!({}), "/reset"), ("rollback", json!({"snapshot": "s"}), "Rollback")]
    {
        let cloud = Cloud::running().await;
        cloud.call("snapshotCreate", "label=s");
        cloud.sim.controls.faults.add(Rule::new(Fault::LostReply).path(call));
        assert_eq!(cloud.run(action, json!({"params": params})).await.status, Status::InDoubt);
        assert_eq!(cloud.sim.controls.effects.count(VM, action), 1);
        assert_eq!(cloud.compute()["techStatus"], "STARTED");
    }
}

#[tokio::test]
async fn a_delete_can_be_undone_unless_it_is_permanent() {
    let cloud = with_a_data_disk().await;
    let (before, logs) = (cloud.read().await.resource.unwrap(), cloud.disk_id("logs"));
    cloud.run("delete", json!({"params": {"force": true}})).await.success();
    assert_eq!(cloud.run("read", json!({})).await.failure().code, Code::NotFound);
    assert!(!cloud.run("delete", json!({})).await.success().changed);
    let taken = cloud.run("create", small()).await.failure();
    assert!(taken.code == Code::AlreadyExists && taken.message.contains("recycle bin"), "{taken}");
    assert_eq!(
        cloud.run("restore", json!({"expect": {"uid": "1-1"}})).await.failure().code,
        Code::PreconditionFailed
    );

    let restored = cloud.run("restore", json!({})).await.success();
    assert_eq!(restored.resource.unwrap().uid, before.uid);
    assert_eq!(restored.state.unwrap()["disks"]["logs"]["size"], "1GiB");
    cloud.run("delete", json!({})).await.success();
    cloud.run("delete", json!({"params": {"permanently": true}})).await.success();
    assert_eq!(
        (cloud.compute()["status"].clone(), cloud.disk_status(&logs)),
        (json!("DESTROYED"), json!("CREATED"))
    );
    assert_eq!(cloud.run("restore", json!({})).await.failure().code, Code::NotFound);
    cloud.run("create", small()).await.success();
}

#[tokio::test]
async fn a_rebuild_checks_its_image_first_and_keeps_id_macs_and_data_disks() {
    let cloud = with_a_data_disk()
        .await
        .after("update", json!({"spec": {"disks": {"boot": {"size": "25GiB"}}}}))
        .await;
    let before = cloud.compute();
    assert_eq!(cloud.run("rebuild", json!({"spec": {"image": "99"}})).await.failure().code, Code::NotFound);
    assert_eq!(
        cloud.run("rebuild", json!({"spec": {"image": "2", "memory": "1MiB"}})).await.failure().code,
        Code::InvalidSpec
    );
    assert_eq!(cloud.kinds(), [""; 0]);
    cloud.run("rebuild", json!({"spec": {"image": "2", "cpu": {"cores": 1}}})).await.success();
    assert_eq!(cloud.kinds(), ["stop", "rebuild", "resize", "start"]);
    let after = cloud.compute();
    for kept in ["/id", "/interfaces", "/disks/1", "/bootdiskSize"] {
        assert_eq!(after.pointer(kept).unwrap(), before.pointer(kept).unwrap());
    }
    assert_eq!(after["imageId"], 2);
}

#[tokio::test]
async fn a_clone_lets_in_nobody_whom_its_job_does_not_name() {
    let (mut source, login) = (small(), json!({"user": "ann", "password": "customer-a"}));
    source["spec"]["cloud_init"] = login.clone();
    let cloud = Cloud::empty().await.after("create", source).await;
    ["ops", "audit"]
        .iter()
        .for_each(|user| cloud.call("userGrant", &format!("userName={user}&accesstype=R")));
    let clone =
        async |spec| cloud.run("clone", json!({"vm": "copy", "params": {"from": VM}, "spec": spec})).await;
    for spec in [json!({}), json!({"cloud_init": null}), json!({"cloud_init": {"user": "bob"}})] {
        assert_eq!(clone(spec).await.failure().code, Code::Unsupported);
    }
    assert_eq!(cloud.kinds(), [""; 0]);

    let copy = clone(json!({"cloud_init": login, "power": "running"})).await.success();
    assert_eq!(copy.state.unwrap()["dynamix"]["user_access"], json!([]));
    assert_eq!(cloud.kinds(), ["clone", "userRevoke", "userRevoke", "start"]);
}

#[tokio::test]
async fn a_wait_for_an_address_that_the_platform_will_not_give_is_refused() {
    let (cloud, mut fields) = (Cloud::empty().await, small());
    (fields["params"], fields["spec"]["power"]) = (json!({"wait_for": "address"}), "running".into());
    for networks in [json!([]), json!([{"net_type": "DPDK", "net_id": 41}])] {
        fields["spec"]["dynamix"] = json!({"networks": networks});
        assert!(cloud.run("create", fields.clone()).await.failure().message.starts_with("params.wait_for"));
    }
    assert_eq!(cloud.kinds(), [""; 0]);
}

#[tokio::test]
async fn a_stop_is_gentle_and_then_hard_only_with_force() {
    let cloud = Cloud::running().await;
    cloud.sim.ignore_shutdown(VM);
    assert_eq!(cloud.run("stop", json!({"params": {"timeout": "50ms"}})).await.failure().code, Code::Timeout);
    assert_eq!(cloud.compute()["techStatus"], "STARTED");
    let forced = cloud.run("stop", json!({"params": {"timeout": "50ms", "force": true}})).await.success();
    assert_eq!(forced.steps, ["shut down", "cut the power"]);
    assert_eq!(cloud.compute()["techStatus"], "STOPPED");
    let obedient = Cloud::running().await.run("stop", json!({"params": {"force": true}})).await.success();
    assert_eq!(obedient.steps, ["shut down"]);
}

#[tokio::test]
async fn states_in_transit_are_waited_out() {
    let cloud = Cloud::with(Options { transition_time: Duration::from_millis(200), ..Options::default() })
        .await
        .and_vm(true);
    let finished = cloud.run("rebuild", json!({"spec": {"image": "2", "memory": "1GiB"}})).await;
    assert_eq!((finished.status, finished.attempts), (Status::Succeeded, 1));
    assert_eq!(cloud.compute()["techStatus"], "STARTED");
    assert_eq!(cloud.sim.controls.effects.attempts().len(), cloud.kinds().len(), "no call was refused");
}

#[tokio::test]
async fn a_job_waits_for_a_compute_in_transit_unless_it_is_to_cut_the_power() {
    let cloud = Cloud::running().await;
    cloud.sim.set_status(VM, "ENABLED", "STOPPING");
    for (action, fields) in [("update", json!({"spec": {"memory": "1GiB"}})), ("delete", json!({}))] {
        let next = cloud.one_turn(action, fields).await;
        assert!(matches!(&next, Next::Wait { reason, .. } if reason.contains("STOPPING")), "{next:?}");
    }
    assert_eq!(
        cloud.run("stop", json!({"params": {"force": true}})).await.success().steps,
        ["cut the power"]
    );
}

#[tokio::test]
async fn no_job_waits_for_a_compute_that_the_platform_has_given_up() {
    let options = Options { transition_time: Duration::from_secs(3600), ..Options::default() };
    let cloud = Cloud::with(options).await.and_vm(false);
    let failing = async {
        until_true("the start", async || cloud.compute()["techStatus"] == "STARTING").await;
        cloud.sim.set_status(VM, "ERROR", "STARTING");
    };
    assert_eq!(tokio::join!(cloud.run("start", json!({})), failing).0.failure().code, Code::TaskFailed);
    assert_eq!(cloud.run("start", json!({})).await.failure().code, Code::InvalidState);
    cloud.run("delete", json!({"params": {"force": true}})).await.success();
}

#[tokio::test]
async fn a_compute_that_the_platform_fails_to_make_does_not_keep_its_name_taken() {
    let cloud = Cloud::empty().await;
    cloud.sim.add_compute("template", false).unwrap();
    for (action, fields, status) in [
        ("create", small(), "MODELED"),
        ("create", small(), "ERROR"),
        ("clone", json!({"params": {"from": "template"}}), "ERROR"),
    ] {
        cloud.sim.fail_next_compute(status);
        assert_eq!(cloud.run(action, fields).await.failure().code, Code::TaskFailed);
        assert_eq!(cloud.compute()["status"], "DESTROYED");
    }
    assert_eq!(cloud.sim.compute("template").unwrap()["status"], "ENABLED");
}

#[tokio::test]
async fn a_rebuilt_boot_disk_has_the_old_ones_limits() {
    let cloud = Cloud::running().await;
    cloud
        .sim
        .call("disks/limitIO", &format!("diskId={}&total_iops_sec=500", cloud.disk_id("bootdisk")))
        .unwrap();
    cloud.run("rebuild", json!({"spec": {"image": "2"}})).await.success();
    assert_eq!(cloud.compute()["disks"][0]["iotune"]["total_iops_sec"], 500);
}

#[tokio::test]
async fn a_new_compute_is_pinned_after_its_start() {
    let (cloud, mut fields) = (Cloud::empty().await, small());
    (fields["spec"]["power"], fields["spec"]["dynamix"]) = ("running".into(), json!({"pin_to_stack": true}));
    cloud.run("create", fields).await.success();
    assert_eq!(cloud.kinds(), ["create", "start", "pinToStack"]);
}

#[tokio::test]
async fn a_dry_run_of_a_create_finds_out_an_image_that_is_not_there() {
    let (cloud, mut fields) = (Cloud::empty().await, small());
    (fields["dry_run"], fields["spec"]["image"]) = (true.into(), "99".into());
    assert_eq!(cloud.run("create", fields).await.failure().code, Code::NotFound);
}

#[tokio::test]
async fn each_state_gets_the_call_that_it_needs_or_a_refusal() {
    let cloud = Cloud::running().await.after("pause", json!({})).await;
    cloud.run("start", json!({})).await.success();
    cloud.sim.set_status(VM, "ENABLED", "DOWN");
    cloud.run("start", json!({})).await.success();
    cloud.update(json!({"dynamix": {"enabled": false}})).await.success();
    assert_eq!(cloud.run("start", json!({})).await.failure().code, Code::InvalidState);
    assert_eq!(cloud.update(json!({"description": "x"})).await.failure().code, Code::InvalidState);
    cloud.update(json!({"description": "x", "dynamix": {"enabled": true}})).await.success();
    cloud.sim.set_status(VM, "MODELED", "SOMETHING_NEW");
    assert_eq!(cloud.update(json!({"description": "y"})).await.failure().code, Code::InvalidState);
    assert_eq!(cloud.read().await.resource.unwrap().details["tech_status"], "SOMETHING_NEW");
    assert_eq!(cloud.kinds(), ["resume", "start", "stop", "disable", "enable", "update"]);
}

#[tokio::test]
async fn a_name_is_matched_exactly_and_only_in_the_targets_groups() {
    let cloud = Cloud::empty().await;
    let create = |name: &str, group| {
        cloud.sim.call("kvmx86/create", &format!("name={name}&rgId={group}&cpu=1&ram=128&imageId=1")).unwrap()
    };
    (10..260).for_each(|number| drop(create(&format!("web-1{number}"), 10)));
    create("WEB-1", 10);
    let outside = create(VM, 12);
    assert_eq!(cloud.run("read", json!({})).await.failure().code, Code::NotFound);
    assert_eq!(cloud.run("read", json!({"vm": outside})).await.failure().code, Code::NotFound);
    let first = create(VM, 10).to_string();
    assert_eq!(cloud.read().await.resource.unwrap().id, first);
    let second = create(VM, 11).to_string();
    assert_eq!(cloud.run("read", json!({})).await.failure().code, Code::AmbiguousVm);

    cloud.run("update", json!({"vm": second, "spec": {"labels": {"team": "web"}}})).await.success();
    let listed = cloud.platform().list().await.unwrap();
    let last: Vec<_> =
        listed[250..].iter().map(|entry| (entry.subject.as_str(), entry.labels.len())).collect();
    assert_eq!(last, [("WEB-1", 0), (&first, 0), (&second, 1)]);
}

#[tokio::test]
async fn only_a_job_that_is_certain_of_its_compute_moves_it_to_another_group() {
    let (cloud, mut fields) = (Cloud::running().await, small());
    (fields["disruption"], fields["spec"]["dynamix"]) = ("restart".into(), json!({"rg_id": 11}));
    let refusal = cloud.run("ensure", fields.clone()).await.failure();
    assert_eq!((refusal.code, cloud.kinds()), (Code::AmbiguousVm, vec![]));

    let clone = json!({"vm": "copy", "params": {"from": VM}, "spec": {"dynamix": {"rg_id": 11}}});
    cloud.run("clone", clone).await.success();
    fields["expect"] = json!({"uid": cloud.read().await.resource.unwrap().uid});
    cloud.run("ensure", fields).await.success();
    assert_eq!([VM, "copy"].map(|name| cloud.sim.compute(name).unwrap()["rgId"].take()), [11, 11]);
}

#[tokio::test]
async fn a_compute_that_someone_else_made_meanwhile_is_not_taken_for_ours() {
    let mut cloud = Cloud::empty().await;
    // The lost request may still be running, so the job goes on probing until the other compute shows.
    cloud.settings["call_limit"] = "1m".into();
    let lost = cloud.sim.controls.faults.add(Rule::new(Fault::LostRequest).writes());
    let rival = async {
        lost.wait_fired().await;
        cloud.sim.add_compute(VM, true).unwrap();
    };
    let (finished, ()) = tokio::join!(cloud.run("create", small()), rival);
    assert_eq!(finished.failure().code, Code::AlreadyExists);
    assert_eq!(lost.fired(), 1);
}

#[tokio::test]
async fn snapshots_are_pruned_oldest_first_and_only_by_prefix() {
    let cloud = Cloud::running().await;
    // The order in which they were taken counts, and not the times in their names.
    let (older, newer) = ("nightly-20260102-020000-1a2b", "nightly-20260101-020000-1a2b");
    [older, "manual", newer].iter().for_each(|label| cloud.call("snapshotCreate", &format!("label={label}")));
    assert_eq!(
        cloud.run("snapshot", json!({"params": {"snapshot": "manual"}})).await.failure().code,
        Code::AlreadyExists
    );
    assert_eq!(
        cloud.run("rollback", json!({"params": {"snapshot": "none"}})).await.failure().code,
        Code::NotFound
    );
    cloud.run("snapshot", json!({"params": {"prefix": "nightly-", "keep": 2}})).await.success();
    let labels: Vec<_> =
        cloud.compute()["snapSets"].as_array().unwrap().iter().map(|set| set["label"].clone()).collect();
    assert_eq!((labels.len(), &labels[..2]), (3, &[json!("manual"), json!(newer)][..]));
}

#[tokio::test]
async fn a_dry_run_of_a_create_shows_every_step_and_writes_nothing() {
    let (cloud, mut fields) = (Cloud::empty().await, small());
    (fields["dry_run"], fields["spec"]["power"]) = (true.into(), "running".into());
    assert_eq!(cloud.run("create", fields).await.success().steps, ["create", "start"]);
    assert_eq!(cloud.sim.controls.requests.writes(), []);
}

#[tokio::test]
async fn check_reports_the_login_each_group_and_the_version() {
    for (platform_3, bare_lists, version) in [(true, false, "a later 3"), (true, true, "older than 3.8.7")] {
        let cloud = Cloud::with(Options { platform_3, bare_lists, ..Options::default() }).await.and_vm(false);
        assert!(format!("{:?}", cloud.platform().check().await.last()).contains(version));
    }
    let mut cloud = Cloud::running().await;
    cloud.sim.close_group(11);
    let findings = cloud.platform().check().await;
    assert!(
        matches!(&findings[..], [Finding::Good(_), Finding::Good(_), Finding::Problem(_), Finding::Good(_), Finding::Good(version)] if version.contains("4.0 to 4.5")),
        "{findings:?}"
    );
    cloud.settings["app_secret"] = "wrong".into();
    assert!(matches!(cloud.platform().check().await[..], [Finding::Problem(_)]));
    cloud.sim.server.stop().await;
    assert!(matches!(cloud.platform().check().await[..], [Finding::Unreachable(_)]));
}

#[tokio::test]
async fn check_tries_each_call_that_writes_and_changes_nothing() {
    let cloud = Cloud::running().await;
    let before = cloud.compute();
    cloud.sim.close_call("compute/redeploy");
    cloud.sim.close_call("disks/resize2");
    let mut findings = cloud.platform().check().await;
    findings.retain(|finding| !matches!(finding, Finding::Good(_)));
    let barred = |call| Finding::Warning(format!("jobs cannot call {call}: 403 Forbidden: Forbidden"));
    assert_eq!(findings, ["compute/redeploy", "disks/resize2"].map(barred));
    assert_eq!((cloud.compute(), cloud.kinds().len()), (before, 0));
}
