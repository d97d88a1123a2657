//! Submitting through a worker: many requests at once, yet in the file's order wherever order matters.

use std::{
    cell::Cell,
    collections::{BTreeSet, HashMap, HashSet},
    pin::pin,
};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::sync::SetOnce;
use vmjobs::{
    Error, Event, Job, JobResult, Notice, Owner, Status,
    http::{self, Client},
};
use vmjobs_schemas::{Code, EventData, Limit, api::ProblemDetails};

use super::{Options, Tally};
use crate::exit::with_advice;

const REQUESTS_AT_ONCE: usize = 16;
/// A rejection is the answer to a request. One that comes as an event is of some other submission.
const RESULTS: [Status; 5] =
    [Status::Succeeded, Status::Failed, Status::Cancelled, Status::Expired, Status::InDoubt];

/// Leaves open only those jobs whose result is to be waited for.
pub async fn admit(api: &Client, jobs: &[Job], options: &Options, tally: &mut Tally<'_>) {
    let answered: Vec<_> = jobs.iter().map(|_| SetOnce::new()).collect();
    let has_broken_off = Cell::new(false);
    let send = async |(place, ahead): (usize, Vec<usize>)| {
        for earlier in ahead {
            answered[earlier].wait().await;
        }
        let fate =
            if has_broken_off.get() { Err(Error::Skipped) } else { submit(api, &jobs[place], options).await };
        // Whatever followed a job that has to be sent again could overtake it.
        has_broken_off.set(has_broken_off.get() || fate.is_err());
        let _ = answered[place].set(());
        (place, fate)
    };
    let mut fates =
        pin!(stream::iter(precedence(jobs).into_iter().enumerate()).map(send).buffered(REQUESTS_AT_ONCE));
    while let Some((place, fate)) = fates.next().await {
        match fate {
            Ok(Some(result)) if options.waits() || result.status == Status::Rejected => {
                tally.ended(place, &result)
            }
            Ok(_) if options.waits() => {}
            Ok(_) => tally.submitted(place),
            Err(error) => tally.lost(place, &error),
        }
    }
}

/// For each job, the earlier ones that may spell its VM otherwise: its target's last run of jobs by name if it gives
/// an id, and the other way round.
fn other_spellings(jobs: &[Job]) -> Vec<Vec<usize>> {
    let mut runs = HashMap::<_, (bool, Vec<usize>, Vec<usize>)>::new();
    let mut ahead_of = Vec::new();
    for (place, job) in jobs.iter().enumerate() {
        let (by_id, earlier_run, run) = runs.entry(&job.target).or_default();
        if std::mem::replace(by_id, job.spells_an_id()) != job.spells_an_id() {
            *earlier_run = std::mem::take(run);
        }
        // Any further back have been answered, since only so many requests are open at once.
        ahead_of.push(earlier_run.iter().rev().take(REQUESTS_AT_ONCE).copied().collect());
        run.push(place);
    }
    ahead_of
}

/// For each job, the earlier ones that must be admitted first: the last on its VM, those that it comes
/// `after`, and those on its batch's canaries. The first job of a batch also fixes the batch's settings.
fn precedence(jobs: &[Job]) -> Vec<Vec<usize>> {
    let (mut last_on_vm, mut with_key, mut leaders) = (HashMap::new(), HashMap::new(), HashMap::new());
    let mut ahead_of = Vec::new();
    for ((place, job), mut ahead) in jobs.iter().enumerate().zip(other_spellings(jobs)) {
        ahead.extend(last_on_vm.insert((&job.target, job.subject()), place));
        ahead.extend(job.after.iter().filter_map(|key| with_key.get(key).copied()));
        ahead.extend(with_key.insert(&job.key, place));
        if let Some(batch) = &job.batch {
            let (canaries, leader): &mut (HashSet<_>, Option<usize>) = leaders.entry(&batch.id).or_default();
            let places = if let Some(Limit::At(canary)) = batch.canary { canary.max(1) } else { 1 };
            ahead.extend(*leader);
            if canaries.len() < places as usize || canaries.contains(&(&job.target, job.subject())) {
                canaries.insert((&job.target, job.subject()));
                *leader = Some(place);
            }
        }
        ahead_of.push(ahead);
    }
    ahead_of
}

async fn submit(api: &Client, job: &Job, options: &Options) -> Result<Option<JobResult>, Error> {
    let traced = options.traceparent.as_deref().map(|traceparent| api.with_traceparent(traceparent));
    traced.as_ref().unwrap_or(api).submit(job).await.or_else(|error| match &error {
        http::Error::Refused(problem) if matches!(problem.status, 400 | 403 | 409 | 422) => {
            Ok(rejection(job, problem))
        }
        http::Error::Refused(_) => Err(Error::Refused(with_advice(&error))),
        _ => Err(Error::Unreachable(error.to_string())),
    })
}

/// The result that the job would have had over AMQP.
fn rejection(job: &Job, problem: &ProblemDetails) -> Option<JobResult> {
    let report = json!({
        "key": job.key, "owner": job.owner, "actor": job.actor, "digest": job.digest(), "target": job.target, "vm": job.vm, "pool": job.pool,
        "action": job.action, "status": Status::Rejected, "dry_run": job.dry_run, "metadata": job.metadata,
        "batch": job.batch.as_ref().map(|batch| &batch.id),
        "error": {"code": problem.code.parse().unwrap_or(Code::Other), "message": problem.detail},
    });
    let data = EventData::Job(serde_json::from_value(report).expect("these are a report's fields"));
    JobResult::from_event(Event::new(uuid::Uuid::new_v4().to_string(), jiff::Timestamp::now(), data))
}

/// One stream of events serves any number of one owner's jobs.
pub async fn await_results(api: &Client, tally: &mut Tally<'_>) {
    let why =
        async |job: &Job| Some(api.for_owner(job.owner.clone()).job(&job.key).await.ok()?.waiting?.into());
    let explainer = tally.explainer();
    let following = async {
        while let Some((_, job)) = tally.open().first() {
            if let Err(error) = follow(api, &job.owner, tally).await {
                let error = Error::ResultUnknown(with_advice(&error));
                tally.open().into_iter().for_each(|(place, _)| tally.lost(place, &error));
            }
        }
    };
    explainer.during(following, why).await;
}

async fn follow(api: &Client, owner: &Option<Owner>, tally: &mut Tally<'_>) -> Result<(), http::Error> {
    let (mut open, owners_api) = (tally.open(), api.for_owner(owner.clone()));
    open.retain(|(_, job)| job.owner == *owner);
    let mut places = HashMap::<_, Vec<_>>::new();
    open.iter().for_each(|(place, job)| places.entry(&job.key).or_default().push(*place));
    let targets: BTreeSet<_> = open.iter().map(|(_, job)| &job.target).collect();
    let statuses = RESULTS.iter().map(|status| ("status", status.to_string()));
    let filters: Vec<_> =
        statuses.chain(targets.iter().map(|target| ("target", target.to_string()))).collect();

    // Subscribed first, so that a result is either there to collect or still to be heard.
    let mut notices = owners_api.subscribe(&filters).await?;
    collect(api, tally).await?;
    while open.iter().rev().any(|(place, _)| tally.is_open(*place))
        && let Some(notice) = notices.try_next().await?
    {
        let Notice::Event(event) = notice else {
            collect(api, tally).await?;
            continue;
        };
        let Some(heard) = JobResult::from_event(*event) else { continue };
        let Some(places) = places.get(&heard.key) else { continue };
        // It may be another job with the same key, or ours under the only owner that our token has.
        let result = if heard.owner == *owner { Some(heard) } else { owners_api.result(&heard.key).await? };
        result.iter().for_each(|result| places.iter().for_each(|place| tally.ended(*place, result)));
    }
    Ok(())
}

/// Asks after each open job.
pub async fn collect(api: &Client, tally: &mut Tally<'_>) -> Result<(), http::Error> {
    let ask = async |(place, job): (usize, &Job)| {
        api.for_owner(job.owner.clone()).result(&job.key).await.map(|result| (place, result))
    };
    let mut answers = pin!(stream::iter(tally.open()).map(ask).buffered(REQUESTS_AT_ONCE));
    while let Some((place, result)) = answers.try_next().await? {
        result.iter().for_each(|result| tally.ended(place, result));
    }
    Ok(())
}
