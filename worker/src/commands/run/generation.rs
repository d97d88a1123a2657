//! The parts of a worker that are made from its targets, clients, webhooks and schedules, and that a reload replaces.

use std::{collections::BTreeMap, panic::resume_unwind, sync::Arc, time::Duration};

use axum::Router;
use futures::future::join_all;
use tokio::{sync::oneshot, task::JoinHandle, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use vmjobs_engine::Platform;
use vmjobs_schemas::TargetName;

use super::shared::Shared;
use crate::{
    access::Access,
    admit::Admitter,
    audit::Auditor,
    broker::{DeadQueue, EventFeed},
    config::Config,
    http::{self, Api, Inventories, Probes},
    peers::Lookout,
    publish::EventPublisher,
    recovery::Recovery,
    run::{Dispatcher, Executor, Pinner},
    schedules::Scheduler,
    session::BrokerSession,
    webhooks::{Endpoint, WebhookSender},
};

/// How long a session that is replaced may go on publishing. One that is cut short leaves a batch to be sent again.
const PUBLISHING_GRACE: Duration = Duration::from_secs(1);

/// It does nothing until it is started.
pub struct Generation {
    pub config: Arc<Config>,
    platforms: BTreeMap<TargetName, Arc<dyn Platform>>,
    access: Arc<Access>,
    endpoints: Vec<Endpoint>,
    /// It is to take up no more work, because of a reload or because the worker is stopping.
    retired: CancellationToken,
}

/// A generation that has been started.
pub struct Running {
    retired: CancellationToken,
    /// Those that look at targets, claim jobs and fire schedules.
    tasks: TaskTracker,
    session: SessionTask,
}

/// The session with the broker, and the webhooks that need its queues.
struct SessionTask {
    task: JoinHandle<()>,
    done: CancellationToken,
    cut_short: CancellationToken,
}

impl Generation {
    pub fn new(config: Arc<Config>, shared: &Shared) -> anyhow::Result<Self> {
        Ok(Self {
            endpoints: Endpoint::all(&config)?,
            platforms: config.platforms(&shared.metrics.calls)?,
            access: Arc::new(Access::new(&config)),
            retired: shared.stopping.child_token(),
            config,
        })
    }

    pub fn routes(&self, shared: &Shared) -> Router {
        let Shared { store, broker, readiness, metrics, .. } = shared;
        let api = Api {
            worker_id: shared.worker_id.clone(),
            relay: shared.relay.clone(),
            feed: EventFeed::new(broker.clone(), self.config.namespace.clone()),
            dead_queue: DeadQueue::new(broker.clone(), &self.config),
            inventories: Inventories::new(&self.config, &self.platforms, shared.clearance.clone()),
            uploads: http::Uploads::default(),
            request_timeout: self.config.request_timeout,
            access: self.access.clone(),
            store: store.clone(),
            readiness: readiness.clone(),
            stopping: self.retired.clone(),
        };
        http::routes(
            api,
            Probes { readiness: readiness.clone(), metrics: metrics.clone(), store: store.clone() },
        )
    }

    pub fn start(self, shared: &Shared) -> Running {
        self.start_after(shared, async {})
    }

    /// Takes the place of one that has retired. The new session opens once the old one has closed.
    pub fn replace(self, shared: &Shared, running: &mut Running) {
        let (hand_over, earlier) = oneshot::channel::<SessionTask>();
        let closed = async { earlier.await.expect("it is sent below").close().await };
        let retired = std::mem::replace(running, self.start_after(shared, closed));
        let _the_task_waits_for_it = hand_over.send(retired.session);
    }

    fn start_after(self, shared: &Shared, closed: impl Future<Output = ()> + Send + 'static) -> Running {
        let (tasks, session) = (self.start_tasks(shared), self.session(shared));
        let webhook = |endpoint| {
            WebhookSender {
                endpoint,
                config: self.config.clone(),
                broker: shared.broker.clone(),
                metrics: shared.metrics.clone(),
                readiness: shared.readiness.clone(),
                stopping: self.retired.clone(),
            }
            .run()
        };
        let webhooks: Vec<_> = self.endpoints.into_iter().map(webhook).collect();
        let (done, cut_short) = (CancellationToken::new(), session.cut_short.clone());
        let task = tokio::spawn({
            let done = done.clone();
            async move {
                closed.await;
                let webhooks = join_all(webhooks.into_iter().map(tokio::spawn));
                tokio::join!(session.serve(&done), session.cut_short.run_until_cancelled(webhooks));
            }
        });
        Running { retired: self.retired, tasks, session: SessionTask { task, done, cut_short } }
    }

    fn start_tasks(&self, shared: &Shared) -> TaskTracker {
        let (Self { config, retired, .. }, Shared { store, clearance, .. }) = (self, shared);
        let (tasks, dispatcher) = (TaskTracker::new(), Arc::new(self.dispatcher(shared)));
        for (target, platform) in &self.platforms {
            let lookout = Lookout {
                target: target.to_string(),
                platform: platform.clone(),
                clearance: clearance.clone(),
            };
            let pinner = Pinner {
                target: target.to_string(),
                platform: platform.clone(),
                max_concurrent: config.targets[target].max_concurrent.get() as usize,
                worker_id: shared.worker_id.clone(),
                clearance: clearance.clone(),
                store: store.clone(),
                stopping: retired.clone(),
            };
            tasks.spawn(retired.clone().run_until_cancelled_owned(lookout.run()));
            tasks.spawn(dispatcher.clone().dispatch(
                target.to_string(),
                platform.clone(),
                shared.jobs.clone(),
            ));
            tasks.spawn(pinner.run());
        }
        for (name, schedule) in &config.schedules {
            let scheduler = Scheduler {
                name: name.clone(),
                config: config.clone(),
                platform: self.platforms[&schedule.each.target].clone(),
                clearance: clearance.clone(),
                relay: shared.relay.clone(),
                store: store.clone(),
            };
            tasks.spawn(retired.clone().run_until_cancelled_owned(scheduler.run()));
        }
        tasks.close();
        tasks
    }

    fn dispatcher(&self, shared: &Shared) -> Dispatcher {
        Dispatcher {
            executor: Executor {
                config: self.config.clone(),
                clearance: shared.clearance.clone(),
                store: shared.store.clone(),
                metrics: shared.metrics.clone(),
                stopping: shared.stopping.clone(),
            },
            renewer: shared.renewer.clone(),
            capacity: shared.capacity.clone(),
            worker_id: shared.worker_id.clone(),
            config: self.config.clone(),
            store: shared.store.clone(),
            readiness: shared.readiness.clone(),
            retired: self.retired.clone(),
        }
    }

    fn session(&self, shared: &Shared) -> BrokerSession {
        let (config, Shared { worker_id, store, broker, metrics, readiness, clearance, .. }) =
            (&self.config, shared);
        BrokerSession {
            admitter: Admitter {
                config: config.clone(),
                broker: broker.clone(),
                access: self.access.clone(),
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
            clearance: clearance.clone(),
            store: store.clone(),
            metrics: metrics.clone(),
            readiness: readiness.clone(),
            stopping: self.retired.clone(),
            exiting: shared.stopping.clone(),
            cut_short: CancellationToken::new(),
        }
    }
}

impl Running {
    /// Waits until it starts nothing more. Its jobs go on, and its session still publishes.
    pub async fn retire(&self) {
        self.retired.cancel();
        self.tasks.wait().await;
    }

    /// Never returns, since the session runs until it is told.
    pub async fn pass_on_a_panic(&mut self) {
        self.session.ended().await;
    }

    pub async fn publish_the_rest(mut self) {
        self.session.done.cancel();
        self.session.ended().await;
    }
}

impl SessionTask {
    /// It is never aborted: a consumer that is dropped before its connection would let later jobs overtake.
    async fn close(mut self) {
        self.done.cancel();
        if timeout(PUBLISHING_GRACE, self.ended()).await.is_err() {
            self.cut_short.cancel();
            self.ended().await;
        }
    }

    async fn ended(&mut self) {
        if let Err(error) = (&mut self.task).await {
            resume_unwind(error.into_panic());
        }
    }
}
