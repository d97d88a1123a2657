//! `vmjobs-worker run`: starts the parts of a worker, and stops them in the right order.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use tokio::{net::TcpListener, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Exit, stop_signal};
use crate::{
    broker,
    config::Config,
    http, jobs,
    telemetry::{self, Traces},
    upkeep,
    webhooks::{self, Endpoint},
    worker::Worker,
};

/// For each of handing jobs over and sending the last events. Whatever is left, leases and the
/// outbox bring to another worker.
const STOP_DEADLINE: Duration = Duration::from_secs(5);

pub async fn run(config: Config) -> anyhow::Result<Exit> {
    let traces = config.otlp_endpoint.as_ref().map(Traces::new).transpose()?;
    telemetry::start_logging(&config.log, traces.as_ref());
    let endpoints = Endpoint::all(&config)?;
    let stop_signal = stop_signal()?;
    let worker = Arc::new(Worker::new(config)?);
    let listen = worker.config.listen;
    let listener = TcpListener::bind(listen).await.with_context(|| format!("listen: cannot use {listen}"))?;
    tracing::info!(worker = worker.id, address = %listener.local_addr()?, "listening");

    let (jobs, jobs_are_over) = (TaskTracker::new(), CancellationToken::new());
    for (target, platform) in &worker.platforms {
        jobs.spawn(jobs::dispatch(worker.clone(), target.to_string(), platform.clone(), jobs.clone()));
    }
    for endpoint in endpoints {
        jobs.spawn(webhooks::deliver(worker.clone(), endpoint));
    }
    let mut broker = tokio::spawn({
        let (worker, done) = (worker.clone(), jobs_are_over.clone());
        async move { broker::serve(&worker, &done).await }
    });
    let stop = async {
        stop_signal.await;
        tracing::info!(jobs = worker.leases.count(), "stopping");
        worker.stopping.cancel();
        jobs.close();
        if timeout(STOP_DEADLINE, jobs.wait()).await.is_err() {
            tracing::warn!(
                jobs = worker.leases.count(),
                "could not hand over; these resume when their leases end"
            );
        }
    };

    tokio::select! {
        () = stop => {}
        () = upkeep::keep_time(&worker) => {}
        () = upkeep::follow_primary(&worker) => {}
        () = jobs::renew_leases(&worker) => {}
        () = broker::relay(&worker) => {}
        () = http::serve(listener, http::routes(worker.clone()), worker.config.request_timeout.0) => {}
        // Better to be restarted than to look healthy and admit nothing.
        panicked = &mut broker => std::panic::resume_unwind(panicked.expect_err("it runs until told").into_panic()),
    }
    jobs_are_over.cancel();
    let _sent_or_left = timeout(STOP_DEADLINE, broker).await;
    if let Some(traces) = traces {
        traces.finish().await;
    }
    Ok(Exit::Success)
}
