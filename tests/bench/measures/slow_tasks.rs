//! What waiting for platform tasks costs, and how soon their end is noticed.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use vmjobs_tests::wait::until_true;

use crate::{
    Options,
    contenders::Contender::Vmjobs,
    figures::{Figure, Target::AtMost, interleaved, judge},
    platform::{Platform, Task},
    trial::{Rig, Trial},
    usage,
};

const IN_FLIGHT: u32 = 10_000;
/// The tasks whose end is timed run from 20 ms to 12 s, each a tenth longer than the one before.
const LENGTHS: u32 = 68;

pub async fn measure(rig: Rig<'_>, options: &Options) -> anyhow::Result<()> {
    let memory = interleaved(options.rounds, &[IN_FLIGHT], async |jobs| peak_mib(rig, jobs).await).await?;
    let lateness =
        interleaved(options.rounds, &[LENGTHS], async |jobs| worst_lateness(rig, jobs).await).await?;
    judge([
        (
            "the worker's memory with 10,000 slow jobs in flight, MiB",
            Figure::of(&memory[0], |mib| *mib),
            AtMost(200.0),
        ),
        (
            "the longest that a task's end went unnoticed, over 10% of its length or 100 ms",
            Figure::of(&lateness[0], |share| *share),
            AtMost(1.0),
        ),
    ]);
    Ok(())
}

async fn peak_mib(rig: Rig<'_>, jobs: u32) -> anyhow::Result<f64> {
    let mut trial = Trial::new(rig, Platform::start(jobs, |_| Duration::MAX)?).await?;
    trial.site.set("max_jobs", jobs).set("targets.lab.max_concurrent", jobs);
    let worker = trial.site.worker().await;
    trial.submit(Vmjobs, (0..jobs).map(|number| trial.reset(number))).await?;
    trial.written(jobs).await?;
    let is_followed = |task: &Task| task.polls >= 3;
    until_true("every task to be followed", async || trial.platform.tasks().iter().all(is_followed)).await;
    ensure!(worker.metric("vmjobs_worker_jobs").await == f64::from(jobs), "not every job is in flight");
    let peak = usage::peak_resident_mib(worker.pid())?;
    worker.kill().await;
    trial.clear().await?;
    Ok(peak)
}

async fn worst_lateness(rig: Rig<'_>, jobs: u32) -> anyhow::Result<f64> {
    let length = |number| Duration::from_millis(20).mul_f64(1.1_f64.powf(f64::from(number)));
    let trial = Trial::new(rig, Platform::start(jobs, length)?).await?;
    let worker = trial.site.worker().await;
    trial.submit(Vmjobs, (0..jobs).map(|number| trial.reset(number))).await?;
    trial.finished(jobs).await?;
    let share = |task: &Task| {
        let allowed = (task.length / 10).max(Duration::from_millis(100));
        Ok(task.noticed_after.context("a job ended before its task")?.div_duration_f64(allowed))
    };
    let shares = trial.platform.tasks().iter().map(share).collect::<anyhow::Result<Vec<_>>>()?;
    worker.kill().await;
    trial.clear().await?;
    Ok(shares.into_iter().fold(0.0, f64::max))
}
