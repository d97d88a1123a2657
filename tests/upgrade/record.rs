//! Makes the samples of a new version: a worker is killed with jobs in every state, and what it left is saved.

use std::{fs, path::Path, time::Duration};

use serde::Serialize;
use serde_json::{Value, json};
use vmjobs_sim::{
    Fault, Rule,
    proxmox::{self, KILLED, Power, Proxmox},
};
use vmjobs_tests::{
    conformance::job,
    needs::repository,
    site::{Plain, Site},
    wait::until_true,
};
use vmjobs_worker::store::{FORMAT, Incoming, Operation, Origin};

use super::{samples, snapshot};
use crate::worker_view::WorkerView;

/// The simulator is the same each time that it starts, with `web-1` (101) to `web-14` running.
pub async fn lab() -> (Proxmox, Site) {
    let sim = proxmox::start(proxmox::Options { vms: 14, ..Default::default() }).await.unwrap();
    let site = Site::new(&sim.target_table("lab"));
    (sim, site)
}

fn act(key: &str, vm: u32, action: &str, more: Value) -> Value {
    let mut job = json!({"key": key, "target": "lab", "vm": format!("web-{vm}"), "action": action});
    job.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    job
}

async fn end_some_jobs(sim: &Proxmox, plain: &Plain) {
    let resize = json!({"spec": {"cpu": {"cores": 4}}, "metadata": {"order": 1234}});
    plain.run(act("succeeded", 1, "update", resize)).await;
    let unmet = json!({"labels": {"ready": "yes"}});
    plain.run(act("failed", 2, "reset", json!({"expect": unmet}))).await;
    sim.controls.tasks.hold_next().fail(KILLED);
    plain.run(act("in-doubt", 3, "reset", json!({}))).await;
    let batch = json!({"id": "rollout", "canary": 1, "max_parallel": 2});
    plain.run(act("canary", 4, "reset", json!({"batch": batch, "expect": unmet}))).await;
    plain.submit(act("in-paused-batch", 5, "reset", json!({"batch": batch, "priority": "bulk"}))).await;
    plain.submit(act("behind-doubt", 3, "snapshot", json!({"params": {"snapshot": "later"}}))).await;
    plain.submit(act("scheduled", 6, "reset", json!({"not_before": "2999-01-01T00:00:00Z"}))).await;
    plain.publish("no job", Default::default()).await;
}

async fn leave_some_half_done(sim: &Proxmox, plain: &Plain) {
    let strike = async |fault, path: &str, job| {
        let rule = sim.controls.faults.add(Rule::new(fault).writes().path(path).times(1));
        plain.submit(job).await;
        rule.wait_fired().await;
    };
    let held_back = || Fault::latency(Duration::from_secs(3600));
    strike(held_back(), "/107/", act("never-arrived", 7, "reset", json!({}))).await;
    plain.submit(act("in-line", 7, "snapshot", json!({"params": {"snapshot": "later"}}))).await;
    plain.submit(act("dependant", 1, "reset", json!({"after": ["never-arrived"]}))).await;
    let describe = act("unanswered", 8, "update", json!({"spec": {"description": "new"}}));
    strike(Fault::LateReply { delay_ms: None }, "/108/", describe).await;
    let power_cycle = act("owes-a-start", 9, "reboot", json!({"params": {"force": true}}));
    strike(held_back(), "/109/status/start", power_cycle).await;
    let refusal = Fault::error(500, "cluster not ready - no quorum?");
    strike(refusal, "/110/", act("retrying", 10, "snapshot", json!({"params": {"snapshot": "later"}}))).await;
    plain.event("vmjobs.job.retrying", "retrying").await;
}

#[tokio::test]
#[ignore = "writes the samples of a new version"]
async fn record_the_samples() {
    let folder = samples(FORMAT);
    assert!(!folder.join("redis.jsonl").exists(), "version {FORMAT} has its samples");
    let (sim, mut site) = lab().await;
    site.set("retry_delay", "5m").set("max_retry_delay", "5m").set("metrics_interval", "1s");
    let (worker, plain) = tokio::join!(site.worker(), site.plain());
    end_some_jobs(&sim, &plain).await;
    leave_some_half_done(&sim, &plain).await;
    sim.set_power(111, Power::Stopped);
    let _task = sim.controls.tasks.hold_next();
    plain.submit(act("has-a-task", 11, "start", json!({}))).await;
    let is_polled = |request: &vmjobs_sim::LoggedRequest| request.path.contains("qmstart:111");
    until_true("the first poll", async || sim.controls.requests.all().iter().any(is_polled)).await;
    plain.event("vmjobs.job.running", "has-a-task").await;
    plain.event("vmjobs.worker.metrics", &worker.id).await;
    worker.kill().await;

    // With no worker, these stay in the outbox and the intake queue.
    let store = site.store();
    let epoch = store.tick(site.parsed_config().retention.0).await.unwrap().epoch;
    let unsent = Incoming::new(job(act("unsent", 12, "reset", json!({}))), Origin::default());
    store.admit(&epoch, &[&unsent]).await.unwrap();
    for operation in [Operation::Cancel { key: "unsent" }, Operation::Retry { key: "unsent" }] {
        store.operate(operation, "oncall").await.unwrap();
    }
    plain.submit(act("not-admitted", 13, "reset", json!({}))).await;

    let mut messages = Vec::new();
    for queue in ["intake", "hold", "dead"] {
        messages.extend(snapshot::read_messages(&site, &plain, queue).await.unwrap());
    }
    save(&folder, "messages.jsonl", messages);
    save(&folder, "redis.jsonl", snapshot::read_keys(&site).unwrap());
    save(&folder, "events.jsonl", plain.events());
    save(&folder, "jobs.jsonl", example_jobs());
}

/// The manual's examples, each with its digest.
fn example_jobs() -> Vec<Value> {
    let files =
        ["docs/examples", "docs/examples/fleet"].map(|folder| fs::read_dir(repository().join(folder)));
    let mut paths: Vec<_> =
        files.into_iter().flat_map(Result::unwrap).map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    paths.sort();
    let complete = |job: &mut serde_json::Map<_, _>| {
        job.entry("key").or_insert("example".into());
    };
    // Some are patterns for many VMs, and no job by themselves.
    let jobs =
        paths.iter().flat_map(|path| vmjobs_schemas::read_file_with(&fs::read(path).unwrap(), complete));
    jobs.flatten().map(|job| json!({"digest": job.digest(), "job": job})).collect()
}

fn save(folder: &Path, name: &str, values: Vec<impl Serialize>) {
    let lines: String = values.iter().map(|value| serde_json::to_string(value).unwrap() + "\n").collect();
    fs::create_dir_all(folder).and_then(|()| fs::write(folder.join(name), lines)).unwrap();
}
