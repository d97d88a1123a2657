//! How long the jobs of a killed worker lay idle. No event says so, so this reads their timelines.

use std::{collections::HashMap, time::Duration};

use anyhow::Context as _;
use jiff::Timestamp;
use vmjobs_schemas::{Status, api::Moment};
use vmjobs_worker::store::Store;

use crate::{history::Heard, ledger::Struck};

pub struct Resumption {
    /// From the kill until another worker had the job.
    pub took: Duration,
    /// Whether Redis or the target was out meanwhile, so that no worker could claim anything.
    pub hindered: bool,
}

pub async fn measure(
    store: &Store,
    events: &[Heard],
    faults: &[Struck],
    lease: Duration,
) -> anyhow::Result<Vec<Resumption>> {
    let kills: HashMap<_, _> =
        faults.iter().filter_map(|fault| Some((fault.victim.as_deref()?, fault.from))).collect();
    let mut resumptions = Vec::new();
    for key in slow_jobs(events, lease) {
        let (job, _) = store.job(key).await?.with_context(|| format!("Redis has no record of {key}"))?;
        for (killed, resumed) in gaps(&job.timeline, &kills) {
            let hinders =
                |fault: &Struck| fault.kind.stops_claims() && fault.from < resumed && fault.to > killed;
            let took = resumed.duration_since(killed).unsigned_abs();
            resumptions.push(Resumption { took, hindered: faults.iter().any(hinders) });
        }
    }
    Ok(resumptions)
}

/// The only jobs that can have outlived a lease.
fn slow_jobs(events: &[Heard], lease: Duration) -> Vec<&str> {
    let mut spans = HashMap::<&str, (Timestamp, Timestamp)>::new();
    for event in events.iter().filter(|event| event.status != Status::Rejected) {
        let (first, last) = spans.entry(&event.key).or_insert((event.time, event.time));
        (*first, *last) = (event.time.min(*first), event.time.max(*last));
    }
    spans.into_iter().filter(|(_, (first, last))| *first + lease <= *last).map(|(key, _)| key).collect()
}

/// Each kill of the job's worker, and when the next worker had the job.
fn gaps(timeline: &[Moment], kills: &HashMap<&str, Timestamp>) -> Vec<(Timestamp, Timestamp)> {
    let gap = |(place, moment): (usize, &Moment)| {
        let killed = *kills.get(moment.detail.as_deref().filter(|_| moment.what == "abandoned")?)?;
        // A job whose batch has paused meanwhile waits for that, and not for a worker.
        let is_next = |later: &&Moment| ["running", "resumed", "held"].contains(&later.what.as_str());
        let resumed = timeline[place..].iter().find(is_next)?;
        // The worker may also have lost this lease earlier, while it was frozen.
        (moment.at >= killed).then_some((killed, resumed.at))
    };
    timeline.iter().enumerate().filter_map(gap).collect()
}
