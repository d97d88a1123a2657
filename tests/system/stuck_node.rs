//! One node of a target hangs, and the others' jobs still run.

use std::time::{Duration, Instant};

use vmjobs_sim::{
    Fault, Rule, peak_concurrency,
    proxmox::{self, Options},
};
use vmjobs_tests::{site::Site, wait::until_true};

use super::lab::{Lab, act, add_target, assert_succeeded};
use crate::worker_view::WorkerView;

/// Twenty VMs on each of two nodes: the odd ones on pve1, and the even ones on pve2.
async fn lab() -> Lab {
    let sim = proxmox::start(Options { vms: 40, nodes: 2, ..Options::default() }).await.unwrap();
    let mut site = Site::new("");
    add_target(&mut site, "lab", &sim);
    Lab { sim, site }
}

fn resets_on_pve2() -> impl Iterator<Item = serde_json::Value> {
    (1..=20).map(|number| act(&number.to_string(), &format!("web-{}", 2 * number), "reset"))
}

#[tokio::test]
async fn tasks_that_never_end_leave_slots_for_another_node() {
    let lab = lab().await;
    let (_worker, plain) = lab.start().await;
    let held = [(); 6].map(|()| lab.sim.controls.tasks.hold_next());
    plain.submit_all(resets_on_pve2()).await;
    until_true("pve2 to take its share", async || held.iter().all(|task| task.has_started())).await;

    assert_succeeded(&plain.run(act("healthy", "web-1", "reset")).await);
    assert!((1..=20).all(|key| plain.results(&key.to_string()).is_empty()));
    drop(held);
    for number in 1..=20 {
        assert_succeeded(&plain.result(&number.to_string()).await);
        assert_eq!(lab.effects(&format!("web-{}", 2 * number)), ["reset"]);
    }
    assert!(peak_concurrency(&lab.sim.controls.effects.all()) <= 8);
}

#[tokio::test]
async fn new_vms_count_against_the_node_that_they_are_made_on() {
    let mut lab = lab().await;
    lab.site.set("targets.lab.max_concurrent", 2);
    let (_worker, plain) = lab.start().await;
    let held = lab.sim.controls.tasks.hold_next();
    let create = |name: &str| serde_json::json!({"key": name, "vm": name, "action": "create", "params": {"node": "pve2"}});
    plain.submit(create("new-1")).await;
    held.started().await;
    plain.submit(create("new-2")).await;
    let store = lab.site.store();
    until_true("pve2 to be full", async || store.targets().await.unwrap()[0].full_nodes == ["pve2"]).await;
    assert_succeeded(&plain.run(act("healthy", "web-1", "reset")).await);
    drop(held);
    assert_succeeded(&plain.result("new-2").await);
}

/// Makes the requests whose paths have `part` hang, and says how long a job for pve1 then takes.
async fn healthy_job_beside_hung(part: &str) -> Duration {
    let lab = lab().await;
    let (_worker, plain) = lab.start().await;
    let hang = lab.sim.controls.faults.add(Rule::new(Fault::latency(Duration::from_secs(3600))).path(part));
    plain.submit_all(resets_on_pve2()).await;
    hang.wait_fired().await;
    let submitted = Instant::now();
    assert_succeeded(&plain.run(act("healthy", "web-1", "reset")).await);
    assert!((1..=20).all(|key| plain.results(&key.to_string()).is_empty()));
    submitted.elapsed()
}

/// With no way past them, the job would wait for two rounds of timeouts, which is longer than a test waits.
#[tokio::test]
async fn reads_that_hang_leave_slots_for_another_node() {
    healthy_job_beside_hung("/nodes/pve2/qemu/").await;
}

#[tokio::test]
#[ignore = "waits for the driver's real timeouts, and is timed"]
async fn a_healthy_job_starts_within_thirty_seconds_when_every_call_to_a_node_hangs() {
    let took = healthy_job_beside_hung("/nodes/pve2/").await;
    println!("the healthy job took {took:.1?}");
    assert!(took < Duration::from_secs(30));
}
