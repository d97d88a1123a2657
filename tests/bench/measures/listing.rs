//! Does listing jobs cost more when Redis retains a hundred times as many?
//!
//! It times the store's own call, since all that HTTP adds is the same at any size and would only
//! bring the ratio nearer to 1.

use std::time::{Duration, Instant};

use serde_json::json;
use vmjobs_schemas::{Outcome, Status};
use vmjobs_tests::{conformance::job, site::Site};
use vmjobs_worker::store::{Handout, Incoming, JobFilter, Origin, Registration, Store};

use crate::worker_view::WorkerView;
use crate::{
    figures::{row, table},
    trial::Rig,
};

const SIZES: [u64; 2] = [1_000, 100_000];
const PAGE: u32 = 50;
const ROUNDS: usize = 101;
const LEASE: Duration = Duration::from_secs(600);

pub async fn measure(rig: Rig<'_>) -> anyhow::Result<()> {
    let [small, large] = [retaining(rig, SIZES[0]).await?, retaining(rig, SIZES[1]).await?];
    let all = JobFilter::default;
    let filters: [(&str, &dyn Fn(u64) -> JobFilter); 5] = [
        ("newest", &|_| all()),
        ("from the middle", &|size| JobFilter { cursor: Some(size * 3 / 2), ..all() }),
        ("by target", &|_| JobFilter { targets: Some(vec!["lab".into()]), ..all() }),
        ("by VM", &|_| JobFilter { vm: Some("vm-0".into()), ..all() }),
        ("by a rare status", &|_| JobFilter { status: Some(Status::Succeeded), ..all() }),
    ];
    let [few, many] = SIZES.map(|size| format!("of {size}"));
    table(&format!("a page of {PAGE} jobs, ms"), [&few, &many, "ratio"]);
    for (name, filter) in filters {
        let mut times = [Vec::new(), Vec::new()];
        // In turns, so that whatever else the machine does falls on both alike.
        for _ in 0..ROUNDS {
            for ((store, size), times) in [&small, &large].into_iter().zip(SIZES).zip(&mut times) {
                let started = Instant::now();
                let page = store.jobs(&filter(size), PAGE).await?;
                times.push(started.elapsed());
                anyhow::ensure!(page.jobs.len() == PAGE as usize, "{name}: a short page compares nothing");
            }
        }
        let [few, many] = times.map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
        let figures = [few.as_secs_f64() * 1000.0, many.as_secs_f64() * 1000.0, many.div_duration_f64(few)];
        row(name, figures.map(|figure| format!("{figure:.2}")));
    }
    rig.redis.flush().await;
    Ok(())
}

/// A store with so many ended jobs on ten VMs. The oldest hundred ran; the rest expired on arrival.
async fn retaining(rig: Rig<'_>, size: u64) -> anyhow::Result<Store> {
    let site = Site::on(&rig.brokers[0].url(), &rig.redis.url(), "[targets.lab]\ndriver = 'proxmox'");
    let store = site.store();
    let epoch =
        store.register(&site.parsed_config(), Registration { set_up_before: false, overwrite: true }).await?;
    for hundred in 0..size / 100 {
        let expires_at = (hundred > 0).then_some("2001-01-01T00:00:00Z");
        let reset = |number: u64| json!({"vm": format!("vm-{}", number % 10), "action": "reset", "expires_at": expires_at});
        let jobs: Vec<_> =
            (0..100).map(|number| Incoming::new(job(reset(number)), Origin::default())).collect();
        store.admit(&epoch, &jobs.iter().collect::<Vec<_>>()).await?;
        while let Some(claim) = store.claim("lab", "bench", 1, LEASE).await?.0.claims.pop() {
            store.finish(&claim.lease_id, Status::Succeeded, &Outcome::default(), 1).await?;
        }
        let sent = store.exchange_notices(&Handout::default(), 1000, LEASE).await?;
        store.exchange_notices(&sent, 0, LEASE).await?;
    }
    Ok(store)
}
