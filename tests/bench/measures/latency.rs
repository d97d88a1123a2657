//! From submitting one job to an idle contender, until its result arrives.

use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use futures::StreamExt;
use lapin::{options::BasicConsumeOptions, types::FieldTable};
use serde_json::Value;
use vmjobs_tests::wait::within;

use super::drain::VMS;
use crate::{
    contenders::Contender,
    figures::Figure,
    platform::Platform,
    trial::{Rig, Trial},
    usage,
};

const WARM_UP: u32 = 20;
const JOBS: u32 = 500;
/// Lets the contender fall idle again.
const GAP: Duration = Duration::from_millis(5);

pub struct Latency {
    pub milliseconds: Figure,
    pub idle_mib: f64,
}

pub async fn latency(rig: Rig<'_>, contender: Contender) -> anyhow::Result<Latency> {
    let trial = Trial::new(rig, Platform::start(VMS, |_| Duration::ZERO)?).await?;
    let (queue, unacknowledged) =
        (trial.namespace.results().into(), BasicConsumeOptions { no_ack: true, ..Default::default() });
    let mut results =
        trial.channel.basic_consume(queue, "".into(), unacknowledged, FieldTable::default()).await?;
    let running = contender.start(&trial).await?;

    let mut times = Vec::new();
    for number in 0..WARM_UP + JOBS {
        let (job, began) = (trial.update(number), Instant::now());
        let arrival = async { (within("a result", results.next()).await, began.elapsed()) };
        let (submitted, (result, took)) = tokio::join!(trial.submit(contender, [job.clone()]), arrival);
        submitted?;
        let result: Value = serde_json::from_slice(&result.context("the broker went away")??.data)?;
        ensure!(result["data"]["key"] == job["key"] && result["data"]["status"] == "succeeded", "{result}");
        times.extend((number >= WARM_UP).then_some(took));
        tokio::time::sleep(GAP).await;
    }
    let idle_mib = usage::resident_mib(running.pid())?;
    drop((running, results));
    trial.clear().await?;
    Ok(Latency { milliseconds: Figure::of(&times, |took| took.as_secs_f64() * 1000.0), idle_mib })
}
