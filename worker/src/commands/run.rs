//! `vmjobs-worker run`: builds the parts of a worker, starts them, and stops them in the right order.
//!
//! The parts fall into two groups. HTTP is served from the moment that the settings are known to be good. Whatever
//! admits, claims, audits or publishes is in [`Pipeline`], and does nothing until that is run.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Context as _;
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use vmjobs_engine::Platform;
use vmjobs_schemas::TargetName;

use super::{Exit, stop_signal};
use crate::{
    access::Access,
    admit::{Admitter, Relay},
    audit::Auditor,
    broker::{Broker, DeadQueue, EventFeed},
    config::{Config, Schedule, TableName},
    http::{self, Api, Inventories, Probes},
    peers::{Announcer, Clearance, Lookout},
    publish::{EventPublisher, LateReplier},
    recovery::Recovery,
    run::{Dispatcher, Executor, LeaseRenewer, Pinner},
    schedules::Scheduler,
    session::BrokerSession,
    store::{self, Store},
    telemetry::{self, Metrics, Readiness, Traces},
    upkeep::{self, Ticker},
    webhooks::{Endpoint, WebhookSender},
};

/// How long a stopping worker waits for its jobs to be handed over, and then again for its last events to be
/// published. Another worker picks up what is left, through the leases and the outbox.
const STOP_DEADLINE: Duration = Duration::from_secs(5);
const LEAVE_DEADLINE: Duration = Duration::from_secs(1);

pub async fn run(config: Config) -> anyhow::Result<Exit> {
    let traces = config.otlp_endpoint.as_ref().map(Traces::new).transpose()?;
    telemetry::start_logging(&config.log, traces.as_ref());
    let endpoints = Endpoint::all(&config)?;
    let stop_signal = stop_signal()?;

    let (worker_id, config, stopping) = (new_worker_id(), Arc::new(config), CancellationToken::new());
    let metrics = Arc::new(Metrics::new(&config));
    let readiness = Arc::new(Readiness::new(stopping.clone()));
    let access = Arc::new(Access::new(&config));
    let clearance = Arc::new(Clearance::new(&config));
    let platforms = config.platforms(&metrics.calls)?;
    let store = Arc::new(Store::new(&config)?);
    let broker = Broker::new(&config, format!("vmjobs {worker_id}"))?;

    let (relay, relay_queue) = Relay::new(broker.clone(), config.namespace.clone(), store.clone());
    let scheduler = |(name, schedule): (&TableName, &Schedule)| Scheduler {
        name: name.clone(),
        config: config.clone(),
        platform: platforms[&schedule.each.target].clone(),
        clearance: clearance.clone(),
        relay: relay_queue.clone(),
        store: store.clone(),
    };
    let schedulers = config.schedules.iter().map(scheduler).collect();
    let api = Api {
        worker_id: worker_id.clone(),
        relay: relay_queue,
        feed: EventFeed::new(broker.clone(), config.namespace.clone()),
        dead_queue: DeadQueue::new(broker.clone(), &config),
        inventories: Inventories::new(&config, &platforms, clearance.clone()),
        uploads: http::Uploads::default(),
        request_timeout: config.request_timeout,
        access: access.clone(),
        store: store.clone(),
        readiness: readiness.clone(),
        stopping: stopping.clone(),
    };
    let probes = Probes { readiness: readiness.clone(), metrics: metrics.clone(), store: store.clone() };

    let session = BrokerSession {
        clearance: clearance.clone(),
        admitter: Admitter {
            config: config.clone(),
            broker: broker.clone(),
            access,
            store: store.clone(),
            metrics: metrics.clone(),
        },
        auditor: Auditor {
            config: config.clone(),
            broker: broker.clone(),
            store: store.clone(),
            metrics: metrics.clone(),
        },
        publisher: EventPublisher {
            worker_id: worker_id.clone(),
            broker: broker.clone(),
            config: config.clone(),
            store: store.clone(),
            metrics: metrics.clone(),
            unconfirmed_metrics: Default::default(),
        },
        recovery: Recovery {
            clearance: clearance.clone(),
            config: config.clone(),
            store: store.clone(),
            metrics: metrics.clone(),
            readiness: readiness.clone(),
        },
        worker_id: worker_id.clone(),
        config: config.clone(),
        broker: broker.clone(),
        store: store.clone(),
        metrics: metrics.clone(),
        readiness: readiness.clone(),
        stopping: stopping.clone(),
    };
    let dispatcher = Dispatcher {
        executor: Executor {
            clearance: clearance.clone(),
            config: config.clone(),
            store: store.clone(),
            metrics: metrics.clone(),
            stopping: stopping.clone(),
        },
        renewer: Arc::new(LeaseRenewer::new(store.clone(), metrics.clone(), config.lease.0)),
        capacity: Arc::new(Semaphore::new(config.max_jobs.get() as usize)),
        worker_id: worker_id.clone(),
        config: config.clone(),
        store: store.clone(),
        readiness: readiness.clone(),
        stopping: stopping.clone(),
    };
    let webhook = |endpoint| WebhookSender {
        endpoint,
        config: config.clone(),
        broker: broker.clone(),
        metrics: metrics.clone(),
        readiness: readiness.clone(),
        stopping: stopping.clone(),
    };
    let pinner = |(target, platform): (&TargetName, &Arc<dyn Platform>)| Pinner {
        clearance: clearance.clone(),
        target: target.to_string(),
        platform: platform.clone(),
        max_concurrent: config.targets[target].max_concurrent.get() as usize,
        worker_id: worker_id.clone(),
        store: store.clone(),
        stopping: stopping.clone(),
    };
    let announcer = Announcer {
        worker_id: worker_id.clone(),
        config: config.clone(),
        clearance: clearance.clone(),
        store: store.clone(),
        metrics: metrics.clone(),
        readiness: readiness.clone(),
    };
    let pipeline = Pipeline {
        announcer,
        schedulers,
        session,
        dispatcher: Arc::new(dispatcher),
        pinners: platforms.iter().map(pinner).collect(),
        platforms,
        ticker: Ticker {
            clearance: clearance.clone(),
            config: config.clone(),
            store: store.clone(),
            readiness: readiness.clone(),
        },
        late_replier: LateReplier {
            config: config.clone(),
            broker: broker.clone(),
            store: store.clone(),
            metrics: metrics.clone(),
        },
        webhooks: endpoints.into_iter().map(webhook).collect(),
    };

    let listen = config.listen;
    let listener = TcpListener::bind(listen).await.with_context(|| format!("listen: cannot use {listen}"))?;
    tracing::info!(worker = worker_id, address = %listener.local_addr()?, "listening");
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
    // Only the pipeline ends, once it has stopped.
    tokio::select! {
        () = pipeline.run(&stopping, &metrics) => {}
        () = stop_when_told => {}
        () = http::serve(listener, http::routes(api, probes), config.request_timeout.0) => {}
        () = relay.run() => {}
        () = upkeep::follow_primary(&store) => {}
        () = upkeep::watch_rotation(&store) => {}
        () = upkeep::watch_alarms(&readiness) => {}
        () = upkeep::watch_eviction(&store) => {}
        () = upkeep::watch_memory(&store) => {}
    }
    if let Some(traces) = traces {
        traces.finish().await;
    }
    Ok(exit)
}

/// The parts that move jobs along.
struct Pipeline {
    announcer: Announcer,
    session: BrokerSession,
    dispatcher: Arc<Dispatcher>,
    pinners: Vec<Pinner>,
    schedulers: Vec<Scheduler>,
    platforms: BTreeMap<TargetName, Arc<dyn Platform>>,
    ticker: Ticker,
    late_replier: LateReplier,
    webhooks: Vec<WebhookSender>,
}

impl Pipeline {
    /// Runs until `stopping` is cancelled. It then hands its jobs over first, so that their events are among the
    /// last that it publishes.
    async fn run(self, stopping: &CancellationToken, metrics: &Metrics) {
        let Self {
            announcer,
            session,
            dispatcher,
            pinners,
            schedulers,
            platforms,
            ticker,
            late_replier,
            webhooks,
        } = self;
        let (tasks, jobs_are_over) = (TaskTracker::new(), CancellationToken::new());
        for (target, platform) in platforms {
            let lookout = Lookout {
                target: target.to_string(),
                platform: platform.clone(),
                clearance: announcer.clearance.clone(),
            };
            tasks.spawn(stopping.clone().run_until_cancelled_owned(lookout.run()));
            tasks.spawn(dispatcher.clone().dispatch(target.to_string(), platform, tasks.clone()));
        }
        for pinner in pinners {
            tasks.spawn(pinner.run());
        }
        for scheduler in schedulers {
            tasks.spawn(stopping.clone().run_until_cancelled_owned(scheduler.run()));
        }
        for webhook in webhooks {
            tasks.spawn(webhook.run());
        }
        let mut session = tokio::spawn({
            let done = jobs_are_over.clone();
            async move { session.serve(&done).await }
        });
        let hand_over = async {
            stopping.cancelled().await;
            tasks.close();
            if timeout(STOP_DEADLINE, tasks.wait()).await.is_err() {
                let jobs = metrics.running.get();
                tracing::warn!(jobs, "could not hand over; these resume when their leases end");
            }
        };
        tokio::select! {
            () = hand_over => {}
            () = ticker.run() => {}
            () = announcer.run() => {}
            () = late_replier.run() => {}
            () = dispatcher.renewer.run() => {}
            // It is better to exit and be restarted than to look healthy and admit nothing.
            panicked = &mut session => std::panic::resume_unwind(panicked.expect_err("it runs until told").into_panic()),
        }
        let _left_or_lapses = timeout(LEAVE_DEADLINE, announcer.leave()).await;
        jobs_are_over.cancel();
        let _published_or_left = timeout(STOP_DEADLINE, session).await;
    }
}

/// An id that is unique to this process, and fits one word of a routing key.
fn new_worker_id() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "worker".into());
    let host: String = host.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').take(48).collect();
    format!("{host}-{:06x}", fastrand::u32(..1 << 24))
}
