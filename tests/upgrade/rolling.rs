//! Replacing every worker, one at a time, while jobs run.

use std::{collections::VecDeque, time::Duration};

use serde_json::json;
use vmjobs_tests::wait::until_true;

use super::record::lab;
use crate::worker_view::WorkerView;

const VMS: usize = 8;
const RESTARTS: usize = 4;
/// On each VM, between one restart and the next.
const TURN: [&str; 3] = ["reset", "snapshot", "reset"];

#[tokio::test]
async fn a_rolling_restart_under_load_loses_repeats_and_reorders_nothing() {
    let (sim, mut site) = lab().await;
    // Neither worker can take every job, and none is picked up merely because a lease has ended.
    site.set("max_jobs", 3).set("lease", "1h");
    sim.controls.tasks.set_duration(Duration::from_millis(100));
    let plain = site.plain().await;
    let mut workers = VecDeque::from([site.worker().await, site.worker().await]);

    let mut keys = Vec::new();
    for restart in 0..RESTARTS {
        let job = |(place, action): (usize, &str), vm| {
            let params = (action == "snapshot").then(|| json!({"snapshot": format!("turn-{restart}")}));
            json!({"key": format!("{restart}-{place}-{vm}"), "vm": format!("web-{vm}"), "action": action, "params": params})
        };
        let jobs: Vec<_> =
            TURN.into_iter().enumerate().flat_map(|step| (1..=VMS).map(move |vm| job(step, vm))).collect();
        keys.extend(jobs.iter().map(|job| job["key"].as_str().unwrap().to_owned()));
        let held: Vec<_> = (0..6).map(|_| sim.controls.tasks.hold_next()).collect();
        plain.submit_all(jobs).await;
        until_true("both workers to be full", async || held.iter().all(|task| task.has_started())).await;

        workers.push_back(site.worker().await);
        assert!(workers.pop_front().unwrap().terminate().await.success());
    }

    let (store, mut handed_over) = (site.store(), 0);
    for key in &keys {
        assert_eq!(plain.result(key).await["status"], "succeeded", "{key}");
        let timeline = store.job(key).await.unwrap().unwrap().0.timeline;
        handed_over += timeline.iter().filter(|moment| moment.what == "handed_over").count();
    }
    assert!(handed_over >= 3 * RESTARTS, "only {handed_over} jobs were running when their worker left");
    for vm in 1..=VMS {
        assert_eq!(sim.controls.effects.kinds(&format!("web-{vm}")), TURN.repeat(RESTARTS));
    }
}
