//! Draining a backlog that was in the broker before the contender started.

use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use vmjobs_tests::wait::{until_true, within};
use vmjobs_worker::store::{Operation, Store};

use crate::{
    contenders::{Contender, Running},
    figures::compare,
    platform::Platform,
    trial::{Rig, Trial},
    usage,
};

pub const VMS: u32 = 2000;

pub struct Drained {
    pub jobs_per_second: f64,
    /// Milliseconds a job.
    pub cpu: Cpu,
    pub peak_mib: f64,
    /// What Redis keeps afterwards, for each job.
    pub redis_bytes: f64,
}

pub struct Cpu {
    pub worker: f64,
    pub redis: f64,
    pub broker: f64,
    pub platform: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Course {
    /// Default settings. What is audited after the last result is not counted.
    Plain,
    /// The broker's copies come round after 30 s rather than a minute, and the CPU time covers them all.
    Audited,
    /// The target is paused until Redis has the whole backlog, and that time counts. Copies come round after a
    /// second, so that the audit runs beside a short drain as it does beside a long one.
    AdmittedFirst,
}

/// The clock runs from the contender's first work until the broker has the last result.
pub async fn drain(rig: Rig<'_>, contender: Contender, jobs: u32, course: Course) -> anyhow::Result<Drained> {
    let mut trial = Trial::new(rig, Platform::start(VMS, |_| Duration::ZERO)?).await?;
    if course != Course::Plain {
        trial.site.set("audit_interval", if course == Course::Audited { "30s" } else { "1s" });
    }
    let paused = if course == Course::AdmittedFirst { Some(trial.pause().await?) } else { None };
    trial.submit(contender, (0..jobs).map(|number| trial.update(number))).await?;
    let empty = redis_memory(rig).await?;

    let running = contender.start(&trial).await?;
    if paused.is_none() {
        within("the first call", trial.platform.first_read()).await;
    }
    let (began, before) = (Instant::now(), Cpu::so_far(rig, &running)?);
    if let Some(store) = paused {
        resume_once_admitted(&store, jobs).await?;
    }
    trial.finished(jobs).await?;
    let jobs_per_second = f64::from(jobs) / began.elapsed().as_secs_f64();
    if course != Course::Plain {
        let copies =
            async || trial.depth(trial.namespace.hold()).await + trial.depth(trial.namespace.audit()).await;
        until_true("the audit", async || copies().await == 0).await;
    }
    let cpu = Cpu::so_far(rig, &running)?.for_each_job_since(&before, jobs);
    let peak_mib = usage::peak_resident_mib(running.pid())?;

    if let Running::Worker(worker) = &running {
        let succeeded = r#"vmjobs_jobs_finished_total{action="update",status="succeeded""#;
        until_true("every job to succeed", async || worker.metric(succeeded).await >= jobs.into()).await;
        ensure!(worker.metric("vmjobs_job_retries_total").await == 0.0, "jobs were retried");
    }
    drop(running);
    let redis_bytes = (redis_memory(rig).await? - empty) / f64::from(jobs);
    trial.clear().await?;
    Ok(Drained { jobs_per_second, cpu, peak_mib, redis_bytes })
}

async fn resume_once_admitted(store: &Store, jobs: u32) -> anyhow::Result<()> {
    // In stages, each of which has a deadline of its own.
    for goal in (0..jobs).step_by(10_000).chain([jobs]) {
        let is_reached = async || store.targets().await.is_ok_and(|all| all[0].backlog >= goal.into());
        until_true("jobs to be admitted", is_reached).await;
    }
    store.operate(Operation::ResumeTarget { name: "lab" }, "bench").await?;
    Ok(())
}

/// Prints where the CPU time went, beside the worker's.
pub fn compare_servers(cases: &[Vec<Drained>]) {
    compare("Redis's CPU a job, ms", cases, |drained| drained.cpu.redis);
    compare("RabbitMQ's CPU a job, ms", cases, |drained| drained.cpu.broker);
    compare("the stand-in's CPU a job, ms", cases, |drained| drained.cpu.platform);
}

async fn redis_memory(rig: Rig<'_>) -> anyhow::Result<f64> {
    let info: redis::InfoDict = rig.redis.query(&["INFO", "memory"]).await?;
    info.get("used_memory").context("Redis gives no used_memory")
}

impl Cpu {
    pub fn total(&self) -> f64 {
        self.worker + self.redis + self.broker + self.platform
    }

    fn so_far(rig: Rig<'_>, running: &Running) -> anyhow::Result<Self> {
        Ok(Self {
            worker: usage::cpu_seconds(running.pid())?,
            redis: usage::cpu_seconds(rig.redis.pid())?,
            broker: rig.brokers.iter().map(|node| usage::cpu_seconds(node.pid())).sum::<Result<_, _>>()?,
            platform: usage::own_cpu_seconds()?,
        })
    }

    fn for_each_job_since(&self, before: &Self, jobs: u32) -> Self {
        let each = |part: fn(&Self) -> f64| (part(self) - part(before)) * 1000.0 / f64::from(jobs);
        Self {
            worker: each(|cpu| cpu.worker),
            redis: each(|cpu| cpu.redis),
            broker: each(|cpu| cpu.broker),
            platform: each(|cpu| cpu.platform),
        }
    }
}
