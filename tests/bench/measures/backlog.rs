//! Does a job cost more when more are waiting?

use super::drain::{Course, Drained, compare_servers, drain};
use crate::{
    Options,
    contenders::Contender,
    figures::{Target::AtMost, compare, interleaved, judge, table},
    trial::Rig,
};

pub async fn measure(rig: Rig<'_>, options: &Options) -> anyhow::Result<()> {
    let sizes = &options.backlogs;
    let one_drain = async |jobs| {
        let drained = drain(rig, Contender::Vmjobs, jobs, Course::AdmittedFirst).await?;
        let Drained { jobs_per_second: rate, cpu, peak_mib, .. } = &drained;
        eprintln!("{jobs} jobs: {rate:.0} a second, {:.2} ms of CPU each, {peak_mib:.1} MiB", cpu.total());
        Ok(drained)
    };
    let drains = interleaved(options.rounds, sizes, one_drain).await?;

    table("a backlog of", sizes);
    let rate = compare("jobs a second", &drains, |drained| drained.jobs_per_second);
    let memory = compare("the worker's most memory, MiB", &drains, |drained| drained.peak_mib);
    let kept = compare("Redis's memory a result, bytes", &drains, |drained| drained.redis_bytes);
    let cpu = compare("all CPU a job, ms", &drains, |drained| drained.cpu.total());
    compare("the worker's CPU a job, ms", &drains, |drained| drained.cpu.worker);
    compare_servers(&drains);
    // Its work is the same for every job, so this takes out how fast the machine was at the time.
    compare("all CPU, over the stand-in's", &drains, |drained| drained.cpu.total() / drained.cpu.platform);

    let growth = sizes.iter().enumerate().skip(1).flat_map(|(case, size)| {
        let name = |figure| format!("{figure} at {size}, over that at {}", sizes[0]);
        [
            (name("time a job"), rate[0].over(&rate[case]), AtMost(1.2)),
            (name("CPU a job"), cpu[case].over(&cpu[0]), AtMost(1.2)),
            (name("the worker's memory"), memory[case].over(&memory[0]), AtMost(1.2)),
        ]
    });
    let retained =
        kept.last().map(|bytes| ("Redis's memory a result, bytes".into(), bytes.clone(), AtMost(2048.0)));
    judge(growth.chain(retained));
    Ok(())
}
