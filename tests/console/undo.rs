//! `undo` and `batch undo`.

use std::time::Duration;

use serde_json::json;
use vmjobs_sim::proxmox::{Guest, Power};
use vmjobs_tests::wait::{until_true, within};

use super::desk::{Desk, PORTAL_TOKEN, act, update, with};

#[tokio::test]
async fn it_takes_back_what_it_can_once_and_names_the_rest_beforehand() {
    let desk = Desk::new(1).await;
    let spec = json!({"memory": "4GiB", "cpu": {"cores": 4}, "description": "new", "disks": {"scsi0": {"size": "20GiB"}}});
    let job = with(update("grow", "web-1", spec), json!({"disruption": "restart"}));
    let plan = desk.feed("submit - --dry-run", &job).await.exits(0);
    plan.says("cannot be undone: disks.scsi0: a disk cannot shrink").says("1 could not be wholly undone");
    desk.feed("submit - --wait", job).await.exits(0);
    desk.sim.set_config(101, "cores", Some("8"));

    let effects = desk.effects("web-1");
    let plan = desk.run("undo grow --dry-run").await.exits(0).notes("a disk cannot shrink");
    plan.says("memory 4GiB → 2GiB").says("spec.cpu.cores was left");
    assert_eq!(desk.effects("web-1"), effects);
    let done = desk.run("undo grow --wait").await.exits(0).notes("a disk cannot shrink");
    done.says("description new → (unset)")
        .says("spec.cpu.cores was left, since it has been changed meanwhile");
    let vm = desk.sim.vm(101).unwrap();
    assert_eq!((vm.get("memory"), vm.get("cores"), vm.get("description")), (Some("2048"), Some("8"), None));

    desk.run("set lab/web-1 description=new").await.exits(0);
    let effects = desk.effects("web-1");
    desk.run("undo grow --wait").await.exits(0);
    assert_eq!(desk.effects("web-1"), effects);
}

#[tokio::test]
async fn it_goes_back_on_power_and_place_and_never_to_another_vm() {
    let desk = Desk::new(3).await;
    desk.run("stop lab/web-1 --key off").await.exits(0);
    desk.run("undo off --wait").await.exits(0);
    assert_eq!(desk.sim.vm(101).unwrap().power, Power::Running);

    let node = desk.sim.vm(102).unwrap().node;
    desk.result_of(with(act("move", "web-2", "migrate"), json!({"params": {"node": "pve3"}}))).await;
    desk.run("undo move --wait").await.exits(0);
    assert_eq!(desk.sim.vm(102).unwrap().node, node);

    desk.run("set lab/web-3 description=mine --key old").await.exits(0);
    desk.result_of(with(act("gone", "web-3", "delete"), json!({"params": {"force": true}}))).await;
    desk.run("undo gone").await.exits(1).notes("what was deleted is gone").notes("nothing to undo");
    let again = json!({"params": {"from": "tpl-debian"}, "spec": {"description": "mine", "cloud_init": {"password": "correct horse"}}});
    desk.sim.set_config(9000, "cipassword", Some("the template's"));
    desk.result_of(with(act("made", "web-3", "ensure"), again)).await;
    desk.run("undo made").await.exits(1).notes("a VM that was made is not deleted");
    desk.run("undo old --wait").await.exits(1).says("precondition_failed");
    desk.run(&format!("undo off --token {PORTAL_TOKEN}")).await.exits(3).notes("another client's job");
}

#[tokio::test]
async fn a_batch_is_stopped_first_so_that_no_vm_is_missed() {
    let desk = Desk::new(4).await;
    let before: Vec<_> = desk.sim.vms().into_iter().map(|vm| vm.config).collect();
    // Nothing notices that the change breaks this one, so only force can restart it.
    desk.sim.set_guest(101, Guest { hangs_with: Some(("cores".into(), "8".into())), ..Guest::default() });
    let step = |cores| json!({"action": "update", "spec": {"cpu": {"cores": cores}}, "disruption": "restart", "verify": false, "params": {"timeout": "1s"}});
    let jobs = json!([with(step(4), json!({"batch": {"id": "b", "max_parallel": 1}})), step(8)]);
    let mut stops: Vec<_> = (0..3).map(|_| desk.sim.controls.tasks.hold_next_of("qmshutdown")).collect();
    let third = stops.pop().unwrap();
    drop(stops);
    desk.feed("submit - --each lab", jobs).await.exits(0);
    within("the second VM's first job", third.started()).await;

    let releasing = async {
        until_true("the cancel", async || desk.batch("b").await["state"] == "cancelled").await;
        third.finish();
    };
    let (undone, ()) = tokio::join!(desk.run("batch undo b --force --wait"), releasing);
    undone.exits(0).notes("3 of 3 succeeded");
    assert_eq!(desk.sim.vms().into_iter().map(|vm| vm.config).collect::<Vec<_>>(), before);
    let effects = ["web-2", "web-3", "web-4"].map(|vm| desk.effects(vm));
    assert_eq!(effects.iter().filter(|effects| effects.is_empty()).count(), 2, "{effects:?}");
}

#[tokio::test]
async fn what_somebody_else_changed_while_the_job_ran_is_left() {
    let desk = Desk::new(1).await;
    let start = desk.sim.controls.tasks.hold_next_of("qmstart");
    let job = with(update("k", "web-1", json!({"cpu": {"cores": 4}})), json!({"disruption": "restart"}));
    desk.feed("submit -", job).await.exits(0);
    within("the start", start.started()).await;
    desk.sim.set_config(101, "description", Some("an administrator's"));
    start.finish();
    desk.run("show k --wait").await.exits(0);
    desk.run("undo k --wait").await.exits(0).notes("description: the job did not ask for this change");
    let vm = desk.sim.vm(101).unwrap();
    assert_eq!((vm.get("cores"), vm.get("description")), (Some("2"), Some("an administrator's")));
}

#[tokio::test]
async fn force_is_only_for_the_vms_that_could_not_go_back_without() {
    let desk = Desk::new(3).await;
    desk.sim.set_guest(102, Guest { hangs_with: Some(("cores".into(), "8".into())), ..Guest::default() });
    let batch = json!({"id": "b", "canary": "none", "max_failures": "none"});
    let jobs = json!([
        {"action": "stop", "batch": batch},
        {"action": "update", "spec": {"cpu": {"cores": 8}, "power": "running"}, "params": {"timeout": "1s"}},
    ]);
    desk.feed("submit - --each lab,name=web-* --wait", jobs).await.exits(0);
    desk.run("batch undo b --wait").await.exits(1);
    let effects = desk.effects("web-1");
    desk.run("batch undo b --force --wait").await.exits(0);
    desk.run("batch undo b").await.exits(0);
    assert_eq!(desk.effects("web-1"), effects);
    for vm in (101..=103).map(|id| desk.sim.vm(id).unwrap()) {
        assert_eq!(
            (vm.get("cores"), vm.power, vm.pending.is_empty()),
            (Some("2"), Power::Running, true),
            "{}",
            vm.id
        );
    }
}

#[tokio::test]
async fn a_vm_with_a_job_in_doubt_waits_with_all_its_jobs() {
    let desk = Desk::new(1).await;
    let batch = json!({"batch": {"id": "b", "canary": "none"}});
    desk.result_of(with(update("first", "web-1", json!({"description": "new"})), batch.clone())).await;
    let task = desk.sim.controls.tasks.hold_next();
    desk.feed("submit -", with(act("second", "web-1", "stop"), batch)).await.exits(0);
    within("the shutdown", task.started()).await;
    desk.run("abandon second").await.exits(0);
    task.fail("interrupted");
    desk.run("batch undo b").await.exits(1).notes("a later job for its VM").notes("nothing to undo");
    desk.run("resolve second --as failed").await.exits(0);
    desk.run("batch undo b --wait").await.exits(0);
    assert_eq!(desk.sim.vm(101).unwrap().get("description"), None);
}

/// A rollout and its undo, while a worker is killed and replaced after each `gap` effects.
async fn roll_out_and_undo(vms: u32, gap: usize) {
    let mut desk = Desk::with(vms, "targets.lab.max_concurrent = 16").await;
    desk.site.set("lease", "3s");
    let mut desk = desk.replace_worker().await;
    desk.patience *= 4;
    desk.sim.controls.tasks.set_duration(Duration::from_millis(20));
    (101..101 + vms).step_by(7).for_each(|id| desk.sim.set_power(id, Power::Stopped));
    let raw = || desk.sim.vms().into_iter().map(|vm| (vm.config, vm.pending, vm.power)).collect::<Vec<_>>();
    let (before, mut kills) = (raw(), 0);
    let rollout = json!({
        "action": "update", "disruption": "restart", "verify": true, "on_failure": "revert",
        "spec": {"cpu": {"model": "x86-64-v3", "sockets": 2}, "memory": "3GiB", "autostart": true, "labels": {"wave": "1"}, "nics": {"net0": {"vlan": 7}}},
        "batch": {"id": "v3", "canary": 2, "max_parallel": 32},
    });
    let working = async {
        desk.feed("submit - --each lab --wait", rollout).await.exits(0);
        assert_eq!(raw().iter().zip(&before).filter(|(now, before)| now != before).count(), vms as usize);
        desk.run("batch undo v3 --wait").await.exits(0);
    };
    let killing = async {
        loop {
            let (worker, effects) = (desk.site.worker().await, desk.sim.controls.effects.all().len());
            vmjobs_tests::wait::poll(async || {
                (desk.sim.controls.effects.all().len() >= effects + gap).then_some(())
            })
            .await;
            worker.kill().await;
            kills += 1;
        }
    };
    tokio::select! { () = working => {}, () = killing => {} }
    assert_eq!(raw(), before);
    assert!(kills > 1, "only {kills} workers were killed");
    for vm in desk.sim.vms().iter().filter(|vm| vm.power == Power::Running && vm.id < 8000) {
        let starts = desk.effects(&vm.id.to_string()).iter().filter(|effect| *effect == "start").count();
        assert_eq!(starts, 2, "{}", vm.id);
    }
    eprintln!("{kills} workers were killed");
}

#[tokio::test]
async fn every_raw_configuration_is_as_it_was_though_workers_are_killed() {
    roll_out_and_undo(14, 8).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn the_same_on_a_thousand_vms() {
    roll_out_and_undo(1000, 100).await;
}
