//! `vmjobs-worker apply`: the same engine, one job after another, with its journal in memory.

use std::{collections::HashMap, io::Write, path::PathBuf, time::Duration};

use anyhow::{anyhow, bail};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use vmjobs_drivers::CallMetrics;
use vmjobs_engine::{Journal, MemoryJournal, Next, Order, Platform};
use vmjobs_schemas::{Code, Failure, Job, Key, Outcome, Status};

use super::{Exit, sequence::Sequence, stop_signal};
use crate::{
    config::Config,
    store::{Head, Origin},
};

/// How a job ended: its status, what it did and its attempts.
type Ending = (Status, Outcome, u32);

pub async fn apply(config: Config, files: &[PathBuf], dry_run: bool, json: bool) -> anyhow::Result<Exit> {
    let mut jobs =
        vmjobs_plumbing::job_files::read(files).map_err(|problems| anyhow!(problems.join("\n")))?.all;
    jobs.iter_mut().for_each(|job| job.dry_run |= dry_run);
    let platforms = config.platforms(&CallMetrics::default())?;
    let jobs = runnable_here(&config, jobs)?;
    let mut sequence = Sequence::begin(&jobs, &platforms).await;

    let (interrupted, signal) = (CancellationToken::new(), stop_signal()?);
    tokio::spawn({
        let interrupted = interrupted.clone();
        async move {
            signal.await;
            eprintln!(
                "finishing the step in flight, and starting whatever was stopped; interrupt again to quit"
            );
            interrupted.cancel();
            if let Ok(signal) = stop_signal() {
                signal.await;
                std::process::exit(Exit::Failure as i32);
            }
        }
    });

    let mut exit = Exit::Success;
    for job in &jobs {
        let journal = sequence.journal(job);
        let (status, outcome, attempts) = match sequence.held_back(job) {
            Some(failure) => (Status::Cancelled, failure.into(), 0),
            None => run(&config, &*platforms[&job.target], job, &journal, &interrupted).await,
        };
        exit = exit.max(match outcome.error.as_ref().map(|failure| failure.code) {
            None => Exit::Success,
            Some(Code::Unreachable) => Exit::Unreachable,
            Some(_) => Exit::Failure,
        });
        sequence.ended(job, status, &outcome, &journal);
        let event = Head::of(job, &Origin::default()).unrecorded_result(status, outcome, attempts, None);
        let shown = match event.report() {
            Some(report) if !json => vmjobs::render::result(report),
            _ => serde_json::to_string(&event)?,
        };
        writeln!(std::io::stdout(), "{shown}")?;
    }
    Ok(exit)
}

/// Refuses, before any job runs, what only the broker and Redis could honour. Drops duplicates.
fn runnable_here(config: &Config, jobs: Vec<Job>) -> anyhow::Result<Vec<Job>> {
    let (mut runnable, mut fingerprints) = (Vec::new(), HashMap::<Key, String>::new());
    for job in jobs {
        let key = &job.key;
        if !config.targets.contains_key(&job.target) {
            bail!("job {key}: target: the configuration has no `{}`", job.target);
        } else if config.redis_url.is_some() && !job.only_reads() {
            bail!(
                "job {key}: the configuration names a Redis, whose keys, pauses and order `apply` would pass by; \
                 use --dry-run, or `vmjobs submit`"
            );
        } else if job.not_before.is_some_and(|time| time > Timestamp::now()) {
            bail!("job {key}: not_before: `apply` runs jobs now; submit this one instead");
        } else if job.batch.is_some() {
            bail!("job {key}: batch: `apply` knows no batches; submit this job instead");
        } else if let Some(unknown) = job.after.iter().find(|key| !fingerprints.contains_key(key)) {
            bail!("job {key}: after: no earlier job here has the key `{unknown}`");
        }
        match fingerprints.insert(key.clone(), job.fingerprint()) {
            None => runnable.push(job),
            Some(fingerprint) if fingerprint == job.fingerprint() => {}
            Some(_) => bail!("job {key}: key: an earlier, different job has the same key"),
        }
    }
    Ok(runnable)
}

async fn run(
    config: &Config,
    platform: &dyn Platform,
    job: &Job,
    journal: &MemoryJournal,
    interrupted: &CancellationToken,
) -> Ending {
    if interrupted.is_cancelled() {
        journal.give(Order::Cancel);
    } else if job.expires_at.is_some_and(|deadline| deadline <= journal.now()) {
        journal.give(Order::Expire);
    }
    let rules = config.rules(&job.target);
    let job = &rules.prepared(job.clone());
    let running = async {
        let mut awaited = String::new();
        loop {
            let next =
                vmjobs_engine::run_under(rules, platform, job, journal.record(), journal, config.policy())
                    .await;
            let (cause, pause) = match next {
                Next::Finish { status, outcome, attempts, .. } => return (status, *outcome, attempts),
                Next::Retry { failure, attempts, throttle } => {
                    (failure, config.backoff(attempts).max(throttle.unwrap_or_default()))
                }
                // Somebody is waiting at a terminal, so only a job that is half done waits for its target.
                Next::TargetDown(failure) if !journal.record().is_some_and(|record| record.has_written()) => {
                    return (Status::Failed, failure.into(), 1);
                }
                Next::TargetDown(failure) => (failure, Duration::from_secs(2)),
                Next::Wait { reason, delay } => {
                    if awaited != reason {
                        eprintln!("{}: waiting: {}", job.key, vmjobs::render::printable(&reason));
                        awaited = reason;
                    }
                    // An interrupt ends the wait at once, unless the job has already heard of it.
                    let is_news = !interrupted.is_cancelled();
                    tokio::select! {
                        () = tokio::time::sleep(delay) => {}
                        () = interrupted.cancelled(), if is_news => journal.give(Order::Cancel),
                    }
                    continue;
                }
                Next::Blocked(_) => {
                    let message =
                        format!("{} is a later VM than the one that this job was meant for", job.subject());
                    return (Status::Failed, Failure::new(Code::PreconditionFailed, message).into(), 1);
                }
                Next::Interrupted => unreachable!("a journal in memory has no rival"),
            };
            eprintln!(
                "{}: {}; trying again in {pause:.1?}",
                job.key,
                vmjobs::render::printable(&cause.message)
            );
            tokio::time::sleep(pause).await;
        }
    };
    let cancel = async {
        interrupted.cancelled().await;
        journal.give(Order::Cancel);
        std::future::pending().await
    };
    tokio::select! {
        ending = running => ending,
        ending = cancel => ending,
    }
}
