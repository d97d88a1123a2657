//! What it costs that Redis syncs every write, and that the broker has three nodes.

use vmjobs_tests::servers::{Cluster, Redis, RedisOptions};

use super::{
    drain::{Course, compare_servers, drain},
    latency::latency,
};
use crate::{
    Options,
    contenders::Contender::Vmjobs,
    figures::{compare, interleaved, row, table},
    trial::Rig,
};

pub async fn measure(rig: Rig<'_>, options: &Options) -> anyhow::Result<()> {
    let lazy = RedisOptions { config: vec!["appendfsync everysec".into()], ..Default::default() };
    let (redis, cluster) = tokio::join!(Redis::start_with(lazy), Cluster::start());
    let rigs = [rig, Rig { redis: &redis, ..rig }, Rig { brokers: &cluster.nodes, ..rig }];
    let one_drain = async |rig| drain(rig, Vmjobs, options.jobs / 2, Course::Plain).await;
    let drains = interleaved(options.rounds, &rigs, one_drain).await?;
    let waits = interleaved(options.rounds, &rigs, async |rig| latency(rig, Vmjobs).await).await?;

    table("", ["`appendfsync always`, one node", "`appendfsync everysec`", "three RabbitMQ nodes"]);
    let rate = compare("jobs a second", &drains, |drained| drained.jobs_per_second);
    row("… over the first", rate.iter().map(|other| other.over(&rate[0])));
    let p50 = compare("submit to result, p50, ms", &waits, |wait| wait.milliseconds.median());
    row("… over the first", p50.iter().map(|other| other.over(&p50[0])));
    compare_servers(&drains);
    Ok(())
}
