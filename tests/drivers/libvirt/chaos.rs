//! Real workers, killed in the middle of their writes to real guests. libvirt's events are the judge.

use std::time::Instant;

use fastrand::Rng;
use serde_json::{Value, json};
use vmjobs_schemas::Power;
use vmjobs_tests::{
    site::{Site, Worker},
    wait::until,
};

use super::{
    daemon::Daemon,
    guest::{Guest, about},
};

const GUESTS: usize = 5;
const WORKERS: usize = 3;
/// A worker is killed each time that this many more jobs have ended.
const JOBS_PER_KILL: usize = 6;

/// Jobs for one guest, each of which can only follow the last, and the events that they must cause.
fn script(vm: &str, length: usize, random: &mut Rng) -> (Vec<Value>, Vec<&'static str>) {
    let (mut jobs, mut events) = (Vec::new(), Vec::new());
    let (mut power, mut cores) = (Power::Stopped, 1);
    // A guest that is still in its firmware does not hear the power button.
    let firmly = json!({"timeout": "1s", "force": true});
    for number in 0..length {
        let (mut job, caused): (_, &[_]) = match (power, random.u8(..6)) {
            (_, 0) => {
                (json!({"action": "update", "spec": {"labels": {"job": number.to_string()}}}), &["metadata"])
            }
            (_, 1) => {
                cores = cores % 4 + 1;
                (json!({"action": "update", "spec": {"cpu": {"cores": cores}}}), &["Defined"])
            }
            (Power::Stopped, _) => (json!({"action": "start"}), &["Resumed", "Started"]),
            (Power::Paused, _) => (json!({"action": "resume"}), &["Resumed"]),
            (_, 2) => (json!({"action": "stop", "params": firmly}), &["Stopped"]),
            (_, 3) => (json!({"action": "reboot", "params": firmly}), &["Stopped", "Resumed", "Started"]),
            (_, 4) => (json!({"action": "pause"}), &["Suspended"]),
            _ => {
                let params = json!({"prefix": "chaos-", "keep": 2, "with_memory": true});
                (json!({"action": "snapshot", "params": params}), &["Suspended", "Resumed"])
            }
        };
        power = match caused.last() {
            Some(&"Stopped") => Power::Stopped,
            Some(&"Suspended") => Power::Paused,
            Some(&"Started" | &"Resumed") => Power::Running,
            _ => power,
        };
        (job["key"], job["vm"]) = (format!("{vm}-{number}").into(), vm.into());
        jobs.push(job);
        events.extend(caused);
    }
    (jobs, events)
}

/// `Shutdown` is the guest's own word that it is going, which `Stopped` follows.
fn effect(event: &str) -> Option<&str> {
    match event.strip_prefix("lifecycle: ") {
        Some(change) => change.split(' ').next().filter(|kind| *kind != "Shutdown"),
        None => event.starts_with("metadata-change").then_some("metadata"),
    }
}

fn count(worker: &Worker, message: &str) -> usize {
    worker.log().matches(message).count()
}

async fn run(jobs_each: usize) {
    const SENDING: &str = "\"sending\"";
    const PROBING: &str = "finding out what happened";
    let Some(daemon) = Daemon::shared() else { return };
    let (mut guests, mut scripts, mut random) = (Vec::new(), Vec::new(), Rng::with_seed(4));
    for number in 0..GUESTS {
        let name = format!("chaos-{jobs_each}-{number}");
        scripts.push(script(&name, jobs_each, &mut random));
        guests.extend(Guest::stopped(&name).await);
    }
    let before = daemon.events_after("uri").await.1.len();

    // A killed worker's virsh lives on, and `settle` has to cover it even on a busy machine.
    let mut site = Site::new("settle = '8s'");
    site.set("targets.lab.driver", "libvirt").set("targets.lab.url", &*daemon.url);
    let mut workers = Vec::new();
    for _ in 0..WORKERS {
        workers.push(site.worker().await);
    }
    let (plain, started) = (site.plain().await, Instant::now());
    let jobs: Vec<_> =
        (0..jobs_each).flat_map(|turn| scripts.iter().map(move |it| it.0[turn].clone())).collect();
    let keys: Vec<_> = jobs.iter().map(|job| job["key"].as_str().unwrap()).collect();
    // Each twice, as from a producer that missed its confirmations.
    plain.submit_all([jobs.clone(), jobs.clone()].concat()).await;

    let ended = || keys.iter().filter(|key| !plain.results(key).is_empty()).count();
    let (mut kills, mut probes) = (0, 0);
    while ended() < keys.len() {
        let sent: Vec<_> = workers.iter().map(|worker| count(worker, SENDING)).collect();
        let (ended_before, is_due) = (ended(), ended() > kills * JOBS_PER_KILL);
        let is_writing = |number: &usize| is_due && count(&workers[*number], SENDING) > sent[*number];
        let victim = until("a job to end", async || match (0..WORKERS).find(is_writing) {
            Some(victim) => Some(Some(victim)),
            None => (ended() > ended_before || ended() == keys.len()).then_some(None),
        });
        if let Some(victim) = victim.await {
            let worker = workers.remove(victim);
            probes += count(&worker, PROBING);
            worker.kill().await;
            workers.push(site.worker().await);
            kills += 1;
        }
    }
    probes += workers.iter().map(|worker| count(worker, PROBING)).sum::<usize>();

    for key in &keys {
        let results = plain.results(key);
        assert!(results.iter().all(|result| result["data"]["status"] == "succeeded"), "{results:?}");
    }
    let events = daemon.events_after("uri").await.1.split_off(before);
    for (guest, (_, expected)) in guests.iter().zip(&scripts) {
        let own = about(&guest.name, &events);
        let effects: Vec<_> = own.iter().filter_map(|event| effect(event)).collect();
        assert_eq!(&effects, expected, "an effect on {} was lost, repeated or reordered", guest.name);
    }
    assert!(probes > 0, "none of {kills} kills struck a write");
    let effects: usize = scripts.iter().map(|(_, events)| events.len()).sum();
    println!(
        "{} jobs on {GUESTS} guests in {:.0?}: {kills} workers killed, {probes} writes left unanswered, \
         {effects} events, all as expected",
        keys.len(),
        started.elapsed(),
    );
}

#[tokio::test]
async fn killed_workers_repeat_and_reorder_nothing() {
    run(6).await;
}

#[tokio::test]
#[ignore = "takes minutes: tests/run --test drivers full_size -- --ignored --nocapture"]
async fn killed_workers_repeat_and_reorder_nothing_at_full_size() {
    run(40).await;
}
