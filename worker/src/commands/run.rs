//! `vmjobs-worker run`: starts a worker, reloads it on SIGHUP, and stops it in the right order.

mod generation;
mod shared;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Context as _;
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
    time::timeout,
};

use self::{
    generation::{Generation, Running},
    shared::Shared,
};
use super::{Exit, stop_signal};
use crate::{
    config::Config,
    http, store,
    telemetry::{self, Traces},
    upkeep,
};

/// How long a stopping worker waits for its jobs to be handed over, and then again for its last events to be
/// published. Another worker picks up what is left, through the leases and the outbox.
const STOP_DEADLINE: Duration = Duration::from_secs(5);
const LEAVE_DEADLINE: Duration = Duration::from_secs(1);

/// `path` is the file of `config`.
pub async fn run(config: Config, path: &Path) -> anyhow::Result<Exit> {
    let (hangups, stop_signal) = (signal(SignalKind::hangup())?, stop_signal()?);
    let traces = config.otlp_endpoint.as_ref().map(Traces::new).transpose()?;
    telemetry::start_logging(&config.log, traces.as_ref());
    let config = Arc::new(config);
    let (shared, relay) = Shared::new(&config)?;
    let Shared { store, readiness, metrics, stopping, .. } = &shared;
    let first = Generation::new(config.clone(), &shared)?;
    let routes = watch::Sender::new(first.routes(&shared));
    let tls = config.server_identity()?.map(http::acceptor).transpose()?;

    let listen = config.listen;
    let listener = TcpListener::bind(listen).await.with_context(|| format!("listen: cannot use {listen}"))?;
    tracing::info!(worker = shared.worker_id, address = %listener.local_addr()?, tls = tls.is_some(), "listening");
    let mut exit = Exit::Success;
    let stop_when_told = async {
        tokio::select! {
            () = stop_signal => {}
            () = store.superseded() => {
                tracing::error!("{}; upgrade this worker", store::Error::LaterFormat);
                exit = Exit::Failure;
            }
            () = store.refused() => exit = Exit::Failure,
        }
        tracing::info!(jobs = metrics.running.get(), "stopping");
        stopping.cancel();
        std::future::pending().await
    };
    let reloader = Reloader { path, hangups, routes: &routes };
    // Only the work ends, once the worker has stopped.
    tokio::select! {
        () = work(&shared, first, reloader) => {}
        () = stop_when_told => {}
        () = http::serve(listener, tls, routes.subscribe(), config.request_timeout.0) => {}
        () = relay.run() => {}
        () = upkeep::follow_primary(store) => {}
        () = upkeep::watch_rotation(store) => {}
        () = upkeep::watch_alarms(readiness) => {}
        () = upkeep::watch_eviction(store) => {}
        () = upkeep::watch_memory(store) => {}
    }
    if let Some(traces) = traces {
        traces.finish().await;
    }
    Ok(exit)
}

/// Runs until the worker is stopping. It then hands its jobs over first, so that their events are among the last that
/// it publishes.
async fn work(shared: &Shared, first: Generation, mut reloader: Reloader<'_>) {
    let (announcer, ticker, late_replier) = (shared.announcer(), shared.ticker(), shared.late_replier());
    let mut running = first.start(shared);
    let hand_over = async {
        shared.stopping.run_until_cancelled(reloader.run(shared, &mut running)).await;
        shared.jobs.close();
        let handed_over = async {
            running.retire().await;
            shared.jobs.wait().await;
        };
        if timeout(STOP_DEADLINE, handed_over).await.is_err() {
            let jobs = shared.metrics.running.get();
            tracing::warn!(jobs, "could not hand over; these resume when their leases end");
        }
    };
    tokio::select! {
        () = hand_over => {}
        () = ticker.run() => {}
        () = announcer.run() => {}
        () = late_replier.run() => {}
        () = shared.renewer.run() => {}
    }
    let _left_or_lapses = timeout(LEAVE_DEADLINE, announcer.leave()).await;
    let _published_or_left = timeout(STOP_DEADLINE, running.publish_the_rest()).await;
}

struct Reloader<'a> {
    path: &'a Path,
    hangups: Signal,
    routes: &'a watch::Sender<axum::Router>,
}

impl Reloader<'_> {
    /// Never returns.
    async fn run(&mut self, shared: &Shared, running: &mut Running) {
        loop {
            tokio::select! {
                _ = self.hangups.recv() => {}
                // It is better to exit and be restarted than to look healthy and admit nothing.
                () = running.pass_on_a_panic() => {}
            }
            let next = self.read(shared);
            shared.metrics.reload_refused.set(next.is_err().into());
            match next {
                Ok(next) => self.switch(shared, running, next).await,
                Err(error) => {
                    tracing::error!(error = format!("{error:#}"), "not reloaded; the old settings stay")
                }
            }
        }
    }

    /// All that can fail comes before anything is changed.
    fn read(&self, shared: &Shared) -> anyhow::Result<Generation> {
        let config = Config::load(self.path)?;
        config.check_may_follow(&shared.config.borrow())?;
        Generation::new(Arc::new(config), shared)
    }

    async fn switch(&self, shared: &Shared, running: &mut Running, next: Generation) {
        shared.readiness.excuse_reconnecting();
        // First, so that a client who has lost its rights does not keep them while Redis hangs.
        drop(self.routes.send_replace(next.routes(shared)));
        // No old lookout may vouch for a new driver.
        running.retire().await;
        shared.take_up(&next.config).await;
        next.replace(shared, running);
        tracing::info!("reloaded the configuration");
    }
}
