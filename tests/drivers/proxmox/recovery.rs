//! Lost answers, other writers, and tasks that end oddly.

use serde_json::{Value, json};
use vmjobs_engine::{MemoryJournal, Next, ReopenedBy};
use vmjobs_schemas::{Code, Status};
use vmjobs_sim::{
    Fault, Rule,
    proxmox::{CLOUD_IMAGE, KILLED, Power, Release},
};
use vmjobs_tests::{
    conformance::{Finished, POLICY, World, apply, job},
    wait::{until_true, within},
};

use super::lab::{Lab, WEB, clone_as, on_web, update};

/// Runs a job whose first write meets `fault`, and lets `meddle` act before the job can ask why.
async fn with_first_write(lab: &Lab, fault: Fault, fields: Value, meddle: impl AsyncFnOnce()) -> Finished {
    let (job, is_held) = (job(fields), fault == Fault::late_until_released());
    let struck = lab.sim.controls.faults.add(Rule::new(fault).writes().times(1));
    let mut running = Box::pin(apply(&*lab.driver, &job));
    tokio::select! {
        biased;
        () = struck.wait_fired() => {}
        finished = &mut running => panic!("the job wrote nothing: {finished:?}"),
    }
    if !is_held {
        within("the write to land", struck.wait_landed()).await;
    }
    meddle().await;
    struck.release();
    within("the write to land", struck.wait_landed()).await;
    running.await
}

async fn until_idle(lab: &Lab) {
    until_true("tasks to end", async || lab.sim.running_tasks() == 0).await;
}

#[tokio::test]
async fn another_writer_is_not_overwritten() {
    let lab = Lab::new().await;
    let meddle = async || lab.sim.set_config(WEB, "tags", Some("theirs"));
    let label = update(json!({"labels": {"team": "web"}}));
    with_first_write(&lab, Fault::late_until_released(), label, meddle).await.success();
    assert_eq!(lab.web().get("tags"), Some("team+web;theirs"));
}

#[tokio::test]
async fn a_stranger_that_takes_the_id_is_left_alone_and_another_is_chosen() {
    for (fields, release) in [
        (clone_as("new", json!({"memory": "1GiB"})), Release::V9),
        (clone_as("new", json!({"memory": "1GiB"})), Release::V8),
        (json!({"vm": "new", "action": "create"}), Release::V9),
    ] {
        let lab = Lab::with(|options| options.release = release).await;
        let stranger = async || lab.sim.add_vm(100, "pve2", "name: stranger\n");
        let outcome = with_first_write(&lab, Fault::late_until_released(), fields, stranger).await.success();
        assert_eq!(outcome.resource.unwrap().id, "104");
        assert_eq!(lab.sim.vm(100).unwrap().file, "name: stranger\n");
    }
}

#[tokio::test]
async fn an_unanswered_clone_is_awaited_through_each_of_its_stages() {
    for release in [Release::V8, Release::V9] {
        for stage in ["qmclone", "qmclone:named", "qmclone:unlocked"] {
            let lab = Lab::with(|options| options.release = release).await;
            let held = lab.sim.controls.tasks.hold_next_of(stage);
            lab.sim.controls.faults.add(Rule::new(Fault::LostReply).writes().times(1));
            let release = async {
                let asks = || {
                    lab.sim
                        .controls
                        .requests
                        .all()
                        .iter()
                        .filter(|call| call.path.ends_with("/status"))
                        .count()
                };
                until_true("the job to ask well past `settle`", async || asks() >= 3).await;
                held.finish();
            };
            let order =
                json!({"vm": "new", "action": "clone", "params": {"from": "tpl-debian", "node": "pve3"}});
            let (outcome, ()) = tokio::join!(lab.ok(order), release);
            assert_eq!(
                (outcome.resource.unwrap().node.as_deref(), lab.writes().len()),
                (Some("pve3"), 1),
                "{stage}"
            );
        }
    }
}

#[tokio::test]
async fn a_lost_reboot_is_found_whatever_the_nodes_clock_says_and_without_sys_audit() {
    for offset in [-7200, 7200] {
        let lab = Lab::new().await;
        lab.sim.set_clock_offset(offset);
        lab.sim.revoke("jobs@pve!worker", "Sys.Audit");
        lab.ok(on_web("reboot", json!({}))).await;
        with_first_write(&lab, Fault::LostReply, on_web("reboot", json!({})), async || {}).await.success();
        assert_eq!(lab.kinds(), ["reboot", "reboot"]);
    }
}

#[tokio::test]
async fn another_users_reset_is_not_taken_for_ours() {
    let mut lab = Lab::new().await;
    let theirs = lab.platform();
    lab.log_in_as("jobs@pve");
    let meddle = async || drop(apply(&*theirs, &job(on_web("reset", json!({})))).await.success());
    with_first_write(&lab, Fault::LostRequest, on_web("reset", json!({})), meddle).await.success();
    assert_eq!(lab.kinds(), ["reset", "reset"]);
}

#[tokio::test]
async fn once_the_history_is_gone_the_vm_tells_or_the_job_is_in_doubt() {
    let snapshot = on_web("snapshot", json!({"params": {"snapshot": "s1"}}));
    let rebuild = json!({"vm": "web-1", "action": "rebuild", "spec": {"image": CLOUD_IMAGE}});
    let password = json!({"spec": {"cloud_init": {"password": "hunter2-hunter2"}}, "disruption": "restart"});
    for (fields, power, status, effects) in [
        (snapshot, Power::Running, Status::Succeeded, &["snapshot"][..]),
        (clone_as("new", json!({})), Power::Running, Status::Succeeded, &["clone"]),
        (rebuild, Power::Stopped, Status::Succeeded, &["config", "resize", "config"]),
        (on_web("update", password), Power::Running, Status::Succeeded, &["config", "shutdown", "start"]),
        (on_web("reset", json!({})), Power::Running, Status::InDoubt, &["reset"]),
    ] {
        let lab = Lab::new().await;
        lab.ok(on_web("reset", json!({}))).await;
        lab.sim.set_power(WEB, power);
        lab.forget();
        let rotate = async || {
            until_idle(&lab).await;
            lab.sim.rotate_task_history();
        };
        assert_eq!(
            with_first_write(&lab, Fault::LostReply, fields, rotate).await.status,
            status,
            "{effects:?}"
        );
        assert_eq!(lab.kinds(), effects);
    }
}

#[tokio::test]
async fn a_task_with_warnings_succeeds_and_a_failed_resize_does_not() {
    let lab = Lab::new().await;
    lab.sim.set_power(WEB, Power::Stopped);
    lab.sim.warn_in_next_task("no efidisk configured");
    assert!(lab.ok(on_web("start", json!({}))).await.warnings[0].contains("no efidisk configured"));

    lab.sim.controls.tasks.hold_next_of("resize").fail("out of space");
    let finished = lab.run(update(json!({"description": "big", "disks": {"scsi0": {"size": "1TiB"}}}))).await;
    assert_eq!(
        finished.outcome.changes.iter().map(|change| &change.path).collect::<Vec<_>>(),
        ["description"]
    );
    let failure = finished.failure();
    assert_eq!((failure.code, failure.step.as_deref()), (Code::TaskFailed, Some("grow scsi0 to 1TiB")));
    assert!(failure.message.contains("out of space") && failure.task.unwrap().contains(":resize:101:"));
}

#[tokio::test]
async fn a_killed_task_is_repeated_only_where_the_vm_shows_that_it_did_nothing() {
    let lab = Lab::new().await;
    let tasks = &lab.sim.controls.tasks;
    tasks.hold_next_of("resize").fail(KILLED);
    lab.ok(update(json!({"disks": {"scsi0": {"size": "12GiB"}}}))).await;
    tasks.hold_next_of("qmreset").fail(KILLED);
    assert_eq!(lab.run(on_web("reset", json!({}))).await.status, Status::InDoubt);
    tasks.hold_next_of("qmclone").fail(KILLED);
    let failure = lab.run(clone_as("new", json!({}))).await.failure();
    assert!(failure.message.contains("left VM 100 locked"), "{failure:?}");
    assert_eq!(lab.kinds(), ["resize"]);

    lab.ok(on_web("snapshot", json!({"params": {"snapshot": "good"}}))).await;
    tasks.hold_next_of("qmrollback").fail(KILLED);
    let finished = lab.run(on_web("rollback", json!({"params": {"snapshot": "good"}}))).await;
    assert!(
        finished.status == Status::InDoubt && finished.outcome.warnings[0].contains("unlock"),
        "{finished:?}"
    );
}

#[tokio::test]
async fn a_failed_shutdown_for_a_restart_leaves_the_vm_running_with_the_change_staged() {
    let lab = Lab::new().await;
    lab.sim.controls.tasks.hold_next_of("qmshutdown").fail("VM quit/powerdown failed - got timeout");
    let finished =
        lab.run(on_web("update", json!({"spec": {"cpu": {"cores": 8}}, "disruption": "restart"}))).await;
    assert!(finished.status == Status::Failed && finished.outcome.reboot_required, "{finished:?}");
    assert_eq!((lab.web().power, lab.kinds()), (Power::Running, vec!["config".to_owned()]));
}

#[tokio::test]
async fn a_write_that_broke_off_is_finished_by_the_next() {
    let lab = Lab::new().await;
    lab.sim.add_vm(300, "pve1", "name: half\ncores: 1\n\n[PENDING]\ncores: 4\n");
    lab.ok(json!({"vm": "half", "action": "update", "spec": {"cpu": {"cores": 4}}})).await;
    assert_eq!(lab.sim.vm(300).unwrap().get("cores"), Some("4"));
}

#[tokio::test]
async fn a_clone_that_loses_its_id_inside_the_task_plans_again() {
    let lab = Lab::new().await;
    let lost = "close (rename) atomic file '/etc/pve/nodes/pve1/qemu-server/100.conf' failed: File exists";
    lab.sim.controls.tasks.hold_next_of("qmclone").fail(lost);
    assert_eq!(lab.run(clone_as("new", json!({}))).await.attempts, 1);
    assert_eq!(lab.kinds(), ["clone"]);
}

/// Runs a job that fails at `task`, and then retries it.
async fn retried(lab: &Lab, fields: &Value, task: &str, exit: &str) -> Next {
    let (job, journal) = (job(fields.clone()), MemoryJournal::default());
    let run = async || vmjobs_engine::run(&*lab.driver, &job, journal.record(), &journal, POLICY).await;
    lab.sim.controls.tasks.hold_next_of(task).fail(exit);
    let first = run().await;
    assert!(matches!(first, Next::Finish { status: Status::Failed, .. }), "{first:?}");
    journal.reopen(ReopenedBy::Retry);
    run().await
}

#[tokio::test]
async fn a_retried_clone_finishes_its_move_and_does_not_succeed_while_half_made() {
    let lab = Lab::new().await;
    let params = json!({"from": "tpl-debian", "storage": "local-lvm", "node": "pve3"});
    let clone = json!({"vm": "new", "action": "clone", "params": params});
    let next = retried(&lab, &clone, "qmigrate", "migration aborted").await;
    assert!(matches!(next, Next::Finish { status: Status::Succeeded, .. }), "{next:?}");
    assert_eq!(lab.kinds(), ["clone", "migrate"]);
    assert_eq!(lab.sim.vm_named("new").unwrap().node, "pve3");

    let next = retried(&Lab::new().await, &clone, "qmclone:named", KILLED).await;
    assert!(matches!(&next, Next::Wait { reason, .. } if reason.contains("locked (clone)")), "{next:?}");
}

#[tokio::test]
async fn a_retried_update_goes_on_with_the_disk_that_it_imported() {
    let lab = Lab::new().await;
    let import = update(json!({"disks": {"scsi1": {"image": CLOUD_IMAGE, "size": "5GiB"}}}));
    let next = retried(&lab, &import, "resize", "out of space").await;
    assert!(matches!(next, Next::Finish { status: Status::Succeeded, .. }), "{next:?}");
    assert_eq!(lab.kinds(), ["config", "resize"]);
}
