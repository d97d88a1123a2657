//! Do more workers do more, when each is capped and tasks are slow?

use std::time::{Duration, Instant};

use futures::future::join_all;

use crate::{
    Options,
    contenders::Contender::Vmjobs,
    figures::{Target::AtLeast, compare, interleaved, judge, table},
    platform::Platform,
    trial::{Rig, Trial},
};

const WORKERS: [u32; 4] = [1, 2, 4, 8];
const CAP: u32 = 16;
const TASK_TIME: Duration = Duration::from_millis(500);
/// How many jobs each place on a worker gets through.
const TURNS: u32 = 8;

pub async fn measure(rig: Rig<'_>, options: &Options) -> anyhow::Result<()> {
    let rates =
        interleaved(options.rounds, &WORKERS, async |workers| rate_of_each(rig, workers).await).await?;
    table(&format!("workers, each with `max_jobs = {CAP}`"), WORKERS);
    let each =
        compare(&format!("jobs a second for each worker, on tasks of {TASK_TIME:?}"), &rates, |rate| *rate);
    let linear = |case: usize| {
        (format!("{} workers, over linear", WORKERS[case]), each[case].over(&each[0]), AtLeast(0.9))
    };
    judge((1..WORKERS.len()).map(linear));
    Ok(())
}

async fn rate_of_each(rig: Rig<'_>, workers: u32) -> anyhow::Result<f64> {
    let jobs = workers * CAP * TURNS;
    let mut trial = Trial::new(rig, Platform::start(jobs, |_| TASK_TIME)?).await?;
    trial.site.set("max_jobs", CAP);
    let running = join_all((0..workers).map(|_| trial.site.worker())).await;
    let began = Instant::now();
    trial.submit(Vmjobs, (0..jobs).map(|number| trial.reset(number))).await?;
    trial.finished(jobs).await?;
    let rate = f64::from(jobs / workers) / began.elapsed().as_secs_f64();
    drop(running);
    trial.clear().await?;
    Ok(rate)
}
