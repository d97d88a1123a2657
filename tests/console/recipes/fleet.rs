//! Work on many VMs at once.

use std::time::Duration;

use serde_json::json;
use vmjobs_sim::{Effect, peak_concurrency, proxmox::Power};
use vmjobs_tests::wait::within;

use super::file;
use crate::console::desk::{Desk, act, with};

const NIGHTLY: &str = "submit --each lab nightly.yaml --batch nightly-2030-01-12 --wait";

/// For each VM, from the start of its first effect to the end of its last.
fn spans(desk: &Desk) -> Vec<Effect> {
    let mut spans = Vec::<Effect>::new();
    for effect in desk.sim.controls.effects.all() {
        match spans.iter_mut().find(|span| span.vm_id == effect.vm_id) {
            Some(span) => span.ended_us = effect.ended_us,
            None => spans.push(effect),
        }
    }
    spans
}

#[tokio::test]
async fn vms_are_found_by_node_and_label_and_each_is_changed_once() {
    let desk = Desk::new(6).await;
    let listed = desk.follow("vms lab,node=pve2").await.exits(0);
    assert_eq!(
        listed.out,
        "NAME   ID   NODE  POWER    LABELS\nweb-2  102  pve2  running  -\nweb-5  105  pve2  running  -\n"
    );
    for _ in 0..2 {
        desk.follow("submit --each lab,node=pve2 label.yaml --wait").await.exits(0).notes("2 of 2 succeeded");
    }
    assert_eq!(desk.sim.controls.effects.all().len(), 2);

    desk.sim.set_power(105, Power::Stopped);
    assert_eq!(desk.follow("vms lab,label=backup=nightly").await.exits(0).first_column(), ["web-2", "web-5"]);
    assert_eq!(desk.run("vms lab,label=backup,power=stopped").await.exits(0).first_column(), ["web-5"]);
    assert_eq!(desk.run("vms lab --json").await.exits(0).notes("left out 1 template").json().len(), 6);
}

#[tokio::test]
async fn a_rollout_pauses_at_its_budget_and_outlives_the_command_and_the_worker() {
    roll_out(40).await;
}

#[tokio::test]
#[ignore = "the recipe at its full size"]
async fn a_rollout_reaches_400_vms() {
    roll_out(400).await;
}

async fn roll_out(vms: u32) {
    let desk = Desk::with(vms, "targets.lab.max_concurrent = 16").await;
    let events = desk.site.plain().await;
    desk.sim.set_power(109, Power::Stopped);
    let plan = desk.follow("submit --each lab rollout.yaml --dry-run").await.exits(0);
    plan.says("lab/web-1 update restart cpu.model x86-64-v2-AES → x86-64-v3")
        .says("lab/web-9 update change")
        .says(&format!("dry run of {vms} VMs: {vms} would change, {} would restart", vms - 1));
    assert_eq!(desk.sim.controls.effects.attempts(), []);
    desk.run("batch status cpu-v3").await.exits(2).notes("no batch has this id");

    // By name, these come soon after the canary at either size.
    let spoilt = ["web-10", "web-11", "web-12"];
    spoilt.iter().for_each(|vm| desk.spoil(desk.sim.vm_named(vm).unwrap().id));
    desk.sim.controls.tasks.set_duration(Duration::from_millis(50));
    let canary = desk.sim.controls.tasks.hold_next();
    desk.follow("submit --each lab rollout.yaml").await.exits(0);
    within("the canary to start", canary.started()).await;
    assert_eq!(desk.batch("cpu-v3").await["active"], 1);
    canary.finish();

    desk.follow("batch status cpu-v3 --wait")
        .await
        .exits(1)
        .says("is paused")
        .says("3 failed")
        .says("max_failures");
    events.event("vmjobs.batch.paused", "cpu-v3").await;
    let failed = desk.follow("jobs --batch cpu-v3 --status failed").await.exits(0);
    assert_eq!(failed.first_column().len(), 3);
    desk.run("show cpu-v3:lab:web-8").await.exits(0).says("waiting: batch cpu-v3 is paused");

    desk.fix();
    let desk = desk.replace_worker().await;
    let resumed = desk.follow("batch resume cpu-v3 --wait").await.exits(1);
    resumed.says(&format!("is drained: {} of {vms} succeeded, 3 failed", vms - 3));
    events.event("vmjobs.batch.drained", "cpu-v3").await;
    desk.run(&format!("retry --wait {}", failed.first_column().join(" "))).await.exits(0);
    desk.follow("batch status cpu-v3 --wait").await.exits(0);

    for vm in desk.sim.vms().iter().filter(|vm| vm.get("template").is_none()) {
        let ran = vm.id != 109;
        assert_eq!((vm.get("cpu"), vm.power == Power::Running), (Some("x86-64-v3"), ran), "{}", vm.id);
        let restarts =
            desk.effects(&vm.id.to_string()).into_iter().filter(|kind| kind == "start" || kind == "reboot");
        assert_eq!(restarts.count(), usize::from(ran), "{}", vm.id);
    }
    let spans = spans(&desk);
    assert!(spans[0].is_on("web-1") && spans[0].ended_us.unwrap() < spans[1].started_us);
    assert!((2..=10).contains(&peak_concurrency(&spans)), "{}", peak_concurrency(&spans));
}

#[tokio::test]
async fn a_job_in_doubt_counts_as_a_failure() {
    let desk = Desk::new(2).await;
    let first = desk.sim.controls.tasks.hold_next();
    let resets = json!({"action": "reset", "batch": {"id": "resets", "max_parallel": 1, "max_failures": 1}});
    desk.feed("submit --each lab -", resets).await.exits(0);
    within("the first job to start", first.started()).await;
    first.fail(vmjobs_sim::proxmox::KILLED);
    desk.run("batch status resets --wait")
        .await
        .exits(1)
        .says("is paused: 0 of 2 succeeded, 1 failed, 1 waiting");
}

#[tokio::test]
async fn a_rollout_whose_canary_failed_blocks_no_other_job_and_can_be_cancelled() {
    let desk = Desk::new(5).await;
    desk.spoil(101);
    let paused = desk.run("submit --each lab rollout.yaml --wait").await.exits(1);
    paused.notes("5 jobs: 1 failed, 4 waiting").notes("the canary `cpu-v3:lab:web-1` did not succeed");

    desk.feed("submit - --wait", act("customer", "web-2", "reset")).await.exits(0);
    desk.follow("batch cancel cpu-v3")
        .await
        .exits(0)
        .says("is cancelled: 0 of 5 succeeded, 1 failed, 4 skipped");
    desk.run("batch resume cpu-v3").await.exits(1).notes("was cancelled");
    assert_eq!([desk.effects("web-2"), desk.effects("web-3")], [vec!["reset"], vec![]]);
}

#[tokio::test]
async fn a_node_is_emptied_three_vms_at_a_time() {
    let desk = Desk::new(24).await;
    desk.sim.set_power(104, Power::Stopped);
    desk.sim.controls.tasks.set_duration(Duration::from_millis(100));

    desk.follow("submit --each lab,node=pve1 evacuate.yaml --wait").await.exits(0).notes("8 of 8 succeeded");
    desk.follow("submit --each lab,node=pve1,template=true evacuate.yaml --wait").await.exits(0);
    desk.follow("vms lab,node=pve1").await.exits(0).notes("no VMs");

    assert!(desk.sim.vms().iter().all(|vm| vm.node != "pve1"));
    let effects = desk.sim.controls.effects.all();
    assert_eq!(Vec::from_iter(effects.iter().map(|effect| &effect.kind)), ["migrate"; 9]);
    assert!(peak_concurrency(&effects) <= 3);
}

#[tokio::test]
async fn nightly_snapshots_leave_a_slot_for_a_customer() {
    snapshot_all(40).await;
}

#[tokio::test]
#[ignore = "the recipe at its full size"]
async fn nightly_snapshots_reach_2000_vms() {
    snapshot_all(2000).await;
}

async fn snapshot_all(vms: u32) {
    let desk = Desk::with(vms, &file("target.toml", &[])).await;
    let bulk_slots: Vec<_> = (0..14).map(|_| desk.sim.controls.tasks.hold_next()).collect();
    let customer = async {
        for task in &bulk_slots {
            within("the bulk slots to fill", task.started()).await;
        }
        // A VM of the batch would have to finish its own snapshot first.
        desk.sim.add_typical_vm("pve1", "customer");
        desk.feed("submit - --wait", act("reboot", "customer", "reboot")).await.exits(0);
        assert_eq!(desk.batch("nightly-2030-01-12").await["succeeded"], 0);
        desk.sim.remove_vm(desk.sim.vm_named("customer").unwrap().id);
        drop(bulk_slots);
    };
    let (ran, ()) = tokio::join!(desk.follow(NIGHTLY), customer);
    ran.exits(0).notes(&format!("{vms} of {vms} succeeded"));

    desk.follow(NIGHTLY).await.exits(0);
    let effects = desk.sim.controls.effects.all();
    assert_eq!(peak_concurrency(effects.iter().filter(|effect| effect.kind == "snapshot")), 14);
    assert!(desk.sim.vms().iter().all(|vm| vm.snapshots.len() == usize::from(vm.get("template").is_none())));
}

#[tokio::test]
async fn the_eighth_night_prunes_the_first_and_no_other_snapshot() {
    let desk = Desk::new(1).await;
    let night = |day| format!("nightly-2020010{day}-020000-9f3a");
    let names = ["nightly-mine".into()].into_iter().chain((1..=7).map(night));
    let take = |name: String| with(act(&name, "web-1", "snapshot"), json!({"params": {"snapshot": name}}));
    desk.feed("submit - --wait", serde_json::Value::from_iter(names.map(take))).await.exits(0);

    desk.follow(NIGHTLY).await.exits(0);
    let kept = desk.sim.vm(101).unwrap().snapshots;
    assert_eq!((kept.len(), &kept[0], &*kept[7]), (8, &night(2), "nightly-mine"));
}
