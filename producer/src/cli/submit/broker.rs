//! Submitting straight to RabbitMQ.

use std::collections::HashMap;

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{sync::mpsc, time::timeout};
use vmjobs::{Job, Key, http::Waiting};
use vmjobs_schemas::api::Standing;

use super::{Options, Tally, explain::Why};
use crate::{
    exit::{Exit, Failure},
    service::Service,
};

const LULLS_OF_A_USUAL_JOB: u32 = 5;

pub async fn submit(service: &Service, jobs: &[Job], options: &Options) -> Result<Exit, Failure> {
    let (sender, mut standings) = mpsc::unbounded_channel();
    let mut client =
        service.connect(|builder| if options.waits() { builder.standings(sender) } else { builder }).await?;
    if let Some(traceparent) = &options.traceparent {
        client = client.with_traceparent(traceparent);
    }
    let mut tally = Tally::new(jobs, options);
    if options.waits() {
        let results = client.submit_all_and_wait(jobs)?.into_iter().enumerate();
        let mut results: FuturesUnordered<_> =
            results.map(|(place, result)| result.map(move |result| (place, result))).collect();
        let (explainer, mut heard, mut lulls) = (tally.explainer(), HashMap::new(), 0);
        let why = async |job: &Job| {
            while let Ok(Standing { key, waiting }) = standings.try_recv() {
                heard.insert(key, waiting);
            }
            lulls += 1;
            why_it_waits(job, &heard, jobs, lulls)
        };
        let waiting = async {
            while let Some((place, result)) = results.next().await {
                match result {
                    Ok(result) => tally.ended(place, &result),
                    Err(error) => tally.lost(place, &error),
                }
            }
        };
        let _ = timeout(options.wait_limit(), explainer.during(waiting, why)).await;
        tally.stopped_waiting();
    } else {
        for (place, confirm) in client.submit_all(jobs)?.into_iter().enumerate() {
            match confirm.await {
                Ok(()) => tally.submitted(place),
                Err(error) => tally.lost(place, &error),
            }
        }
    }
    client.close().await;
    tally.finish()
}

/// Through the broker, a worker tells only how it found the first few jobs as it admitted them.
fn why_it_waits(job: &Job, heard: &HashMap<Key, Option<Waiting>>, jobs: &[Job], lulls: u32) -> Option<Why> {
    // Nearly every job lacks a worker for a moment, and those ahead of this one in the file have ended.
    let is_over = |waiting: &Waiting| {
        waiting.reason == "no_worker" || jobs.iter().any(|own| Some(&*own.key) == waiting.job.as_deref())
    };
    let (reason, message) = match heard.get(&job.key) {
        Some(Some(waiting)) if !is_over(waiting) => {
            (&*waiting.reason, format!("when it was admitted: {}", waiting.message))
        }
        None if heard.is_empty() && job.key == jobs[0].key => {
            ("unheard", "no worker has said that it has the job; RabbitMQ keeps it until one runs".into())
        }
        _ if lulls >= LULLS_OF_A_USUAL_JOB => {
            ("unknown", "no result yet; with a worker's URL, `vmjobs show KEY` says where it stands".into())
        }
        _ => return None,
    };
    Some(Why { reason: reason.into(), message })
}
