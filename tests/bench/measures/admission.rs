//! How fast the one admitting worker takes jobs in, while none runs.

use std::time::{Duration, Instant};

use vmjobs_tests::wait::until_true;

use super::drain::VMS;
use crate::{
    Options,
    contenders::Contender::Vmjobs,
    figures::{compare, interleaved, table},
    platform::Platform,
    trial::{Rig, Trial},
};

pub async fn measure(rig: Rig<'_>, options: &Options) -> anyhow::Result<()> {
    let rates = interleaved(options.rounds, &[options.jobs], async |jobs| admit(rig, jobs).await).await?;
    table("with the target paused", ["one admitter"]);
    compare("jobs admitted a second", &rates, |rate| *rate);
    Ok(())
}

async fn admit(rig: Rig<'_>, jobs: u32) -> anyhow::Result<f64> {
    let trial = Trial::new(rig, Platform::start(VMS, |_| Duration::ZERO)?).await?;
    trial.pause().await?;
    trial.submit(Vmjobs, (0..jobs).map(|number| trial.update(number))).await?;

    let worker = trial.site.worker().await;
    let held = async || trial.depth(trial.namespace.hold()).await;
    let (before, began) = (held().await, Instant::now());
    until_true("every job to be admitted", async || held().await >= jobs).await;
    let rate = f64::from(jobs - before) / began.elapsed().as_secs_f64();
    worker.kill().await;
    trial.clear().await?;
    Ok(rate)
}
