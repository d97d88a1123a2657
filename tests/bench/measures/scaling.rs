//! Do more workers do more, when each is capped and tasks are slow?

use std::time::{Duration, Instant};

use futures::future::join_all;

use crate::{
    Options,
    contenders::Contender::Vmjobs,
    figures::{Target::AtLeast, compare, interleaved, judge, table},
    platform::Platform,
    trial::{Rig, Trial},
    usage,
};

const WORKERS: [u32; 4] = [1, 2, 4, 8];
const CAP: u32 = 16;
/// With the quicker tasks, eight workers and their servers need most of two cores.
const TASK_TIMES: [Duration; 2] = [Duration::from_secs(2), Duration::from_millis(500)];
/// How many jobs each place on a worker gets through.
const TURNS: u32 = 8;

struct Scaled {
    jobs_per_second_each: f64,
    /// The share of the machine's CPU time that was used, by anything.
    busy: f64,
}

pub async fn measure(rig: Rig<'_>, options: &Options) -> anyhow::Result<()> {
    for task in TASK_TIMES {
        let runs =
            interleaved(options.rounds, &WORKERS, async |workers| scale(rig, workers, task).await).await?;
        table(&format!("workers, each with `max_jobs = {CAP}`, on tasks of {task:?}"), WORKERS);
        let each = compare("jobs a second for each worker", &runs, |run| run.jobs_per_second_each);
        compare("the machine's CPU in use, %", &runs, |run| run.busy * 100.0);
        let linear = |case: usize| {
            (format!("{} workers, over linear", WORKERS[case]), each[case].over(&each[0]), AtLeast(0.9))
        };
        judge((1..WORKERS.len()).map(linear));
    }
    Ok(())
}

async fn scale(rig: Rig<'_>, workers: u32, task: Duration) -> anyhow::Result<Scaled> {
    let jobs = workers * CAP * TURNS;
    let mut trial = Trial::new(rig, Platform::start(jobs, move |_| task)?).await?;
    trial.site.set("max_jobs", CAP);
    let running = join_all((0..workers).map(|_| trial.site.worker())).await;
    let (began, idle_before) = (Instant::now(), usage::idle_seconds()?);
    trial.submit(Vmjobs, (0..jobs).map(|number| trial.reset(number))).await?;
    trial.finished(jobs).await?;
    let (took, idle) = (began.elapsed().as_secs_f64(), usage::idle_seconds()? - idle_before);
    drop(running);
    trial.clear().await?;
    Ok(Scaled { jobs_per_second_each: f64::from(jobs / workers) / took, busy: 1.0 - idle / took })
}
