//! Submitting straight to RabbitMQ.

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::time::timeout;
use vmjobs::Job;

use super::{Options, Tally};
use crate::{
    exit::{Exit, Failure},
    service::Service,
};

pub async fn submit(service: &Service, jobs: &[Job], options: &Options) -> Result<Exit, Failure> {
    let mut client = service.connect().await?;
    if let Some(traceparent) = &options.traceparent {
        client = client.with_traceparent(traceparent);
    }
    let mut tally = Tally::new(jobs, options);
    if options.waits() {
        let results = client.submit_all_and_wait(jobs)?.into_iter().enumerate();
        let mut results: FuturesUnordered<_> =
            results.map(|(place, result)| result.map(move |result| (place, result))).collect();
        let waiting = async {
            while let Some((place, result)) = results.next().await {
                match result {
                    Ok(result) => tally.ended(place, &result),
                    Err(error) => tally.lost(place, &error),
                }
            }
        };
        let _ = timeout(options.wait_limit(), waiting).await;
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
