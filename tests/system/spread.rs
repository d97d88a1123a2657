//! Workers share the jobs.

use std::time::Duration;

use vmjobs_sim::proxmox::{self, Options};
use vmjobs_tests::{site::Site, wait::until_true};

use super::lab::{Lab, act, add_target};

const JOBS: usize = 300;

/// Its tasks never end.
async fn lab() -> Lab {
    let sim = proxmox::start(Options { vms: JOBS as _, nodes: 3, ..Options::default() }).await.unwrap();
    sim.controls.tasks.set_duration(Duration::from_secs(3600));
    let mut site = Site::new("lease = '60s'");
    add_target(&mut site, "lab", &sim);
    site.set("targets.lab.max_concurrent", JOBS as i64);
    Lab { sim, site }
}

fn resets() -> impl Iterator<Item = serde_json::Value> {
    (1..=JOBS).map(|number| act(&number.to_string(), &(100 + number).to_string(), "reset"))
}

#[tokio::test]
async fn none_of_three_equal_workers_holds_more_than_half_of_300_slow_jobs() {
    let lab = lab().await;
    let (site, mut held) = (&lab.site, [0.0; 3]);
    let (first, second, third, plain) =
        tokio::join!(site.worker(), site.worker(), site.worker(), site.plain());
    plain.submit_all(resets()).await;
    until_true("every job to run", async || {
        for (held, worker) in held.iter_mut().zip([&first, &second, &third]) {
            *held = worker.metric("vmjobs_worker_jobs").await;
        }
        held.iter().sum::<f64>() == JOBS as f64
    })
    .await;
    assert!(held.iter().all(|held| *held <= 150.0), "{held:?}");
}
