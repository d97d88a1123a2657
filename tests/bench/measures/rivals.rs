//! vmjobs beside the bare loop and Celery.

use super::{
    drain::{Course, compare_servers, drain},
    latency::latency,
};
use crate::{
    Options,
    contenders::Contender,
    figures::{
        Target::{AtLeast, AtMost},
        compare, interleaved, judge, row, table,
    },
    trial::Rig,
};

pub async fn measure(rig: Rig<'_>, options: &Options) -> anyhow::Result<()> {
    let contenders = [Contender::Vmjobs, Contender::Bare, fastest_celery(rig, options.jobs / 20).await?];
    let share = |contender| if matches!(contender, Contender::Celery { .. }) { 5 } else { 1 };
    let one_drain =
        async |contender| drain(rig, contender, options.jobs / share(contender), Course::Audited).await;
    let drains = interleaved(options.rounds, &contenders, one_drain).await?;
    let waits =
        interleaved(options.rounds, &contenders, async |contender| latency(rig, contender).await).await?;

    table("", contenders);
    let rate = compare("jobs a second", &drains, |drained| drained.jobs_per_second);
    let p50 = compare("submit to result, p50, ms", &waits, |wait| wait.milliseconds.median());
    let p99 = compare("submit to result, p99, ms", &waits, |wait| wait.milliseconds.quantile(0.99));
    let idle = compare("memory when idle, MiB", &waits, |wait| wait.idle_mib);
    let loaded = compare("most memory under load, MiB", &drains, |drained| drained.peak_mib);
    let cpu = compare("the worker's CPU a job, ms", &drains, |drained| drained.cpu.worker);
    compare_servers(&drains);
    judge([
        ("draining, over the bare loop", rate[0].over(&rate[1]), AtLeast(0.5)),
        ("draining, over Celery", rate[0].over(&rate[2]), AtLeast(5.0)),
        ("submit to result, p50, over Celery", p50[0].over(&p50[2]), AtMost(1.0)),
        ("submit to result, p99, over Celery", p99[0].over(&p99[2]), AtMost(1.0)),
        ("the worker's CPU a job, over Celery", cpu[0].over(&cpu[2]), AtMost(0.2)),
        ("the worker's memory when idle, MiB", idle[0].clone(), AtMost(30.0)),
        ("the worker's memory under load, MiB", loaded[0].clone(), AtMost(64.0)),
    ]);
    Ok(())
}

async fn fastest_celery(rig: Rig<'_>, jobs: u32) -> anyhow::Result<Contender> {
    table("one short round of each pool", ["jobs a second"]);
    let mut fastest = (0.0, Contender::CELERY_POOLS[0]);
    for pool in Contender::CELERY_POOLS {
        let rate = drain(rig, pool, jobs, Course::Plain).await?.jobs_per_second;
        row(pool, [rate.round()]);
        if rate > fastest.0 {
            fastest = (rate, pool);
        }
    }
    Ok(fastest.1)
}
