//! What a stage runs on: private servers, the simulator, and workers that reach the servers through proxies.

use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::sync::{Mutex, RwLock};
use vmjobs_plumbing::amqp::Brokers;
use vmjobs_schemas::Namespace;
use vmjobs_sim::{
    CommonOptions,
    proxmox::{self, Proxmox},
};
use vmjobs_tests::{
    servers::{Broker, Cluster, Proxy, Redis, Sentinels},
    site::{Site, Worker},
};

use crate::worker_view::WorkerView;
use crate::{fleet, plan::Stage, workload::TARGET};

/// Often enough that faults strike the audit too, and not so often that it crowds out the jobs.
pub const LEASES_TO_AN_AUDIT: u32 = 2;
pub const TASK_TIME: Duration = Duration::from_millis(20);
pub const MAX_CONCURRENT: usize = 32;
const WORKERS: usize = 4;

// The fields are dropped in this order, so that workers go before their servers.
pub struct Rig {
    pub workers: Mutex<Vec<Worker>>,
    pub site: Site,
    pub lease: Duration,
    /// When the queues had been declared.
    pub ready: Instant,
    pub namespace: Namespace,
    /// The nodes themselves, and not their proxies.
    pub brokers: Brokers,
    pub broker_proxies: Vec<Proxy>,
    pub sim: Proxmox,
    pub servers: Servers,
}

/// A stage has one RabbitMQ node or a cluster, and one Redis or Sentinels.
#[derive(Default)]
pub struct Servers {
    broker: Option<Broker>,
    cluster: Option<Cluster>,
    redis: Option<(Redis, Proxy)>,
    sentinels: Option<Sentinels>,
}

impl Rig {
    pub async fn start(stage: Stage, lease: Duration) -> anyhow::Result<Self> {
        // No stage begins until all have their servers, which on a few cores would not start in time beside it.
        static STARTING: RwLock<()> = RwLock::const_new(());
        let starting = STARTING.read().await;
        let servers = Servers::start(stage).await;
        drop(starting);
        drop(STARTING.write().await);

        let sim = proxmox::start(proxmox::Options {
            common: CommonOptions { task_time: TASK_TIME, no_request_log: true, ..Default::default() },
            vms: fleet::ALL.len() as u32,
            nodes: 8,
            ..Default::default()
        })
        .await?;
        fleet::share_disks(&sim);
        let urls = servers.cluster.as_ref().map_or_else(|| vec![servers.broker().url()], Cluster::urls);
        let redis_url = match &servers.sentinels {
            Some(sentinels) => sentinels.servers[0].url(),
            None => servers.redis_proxy().url(),
        };
        let broker_proxies = join_all(urls.iter().map(|url| Proxy::start(url))).await;

        let mut site = Site::on(&urls[0], &redis_url, &sim.target_table(TARGET));
        let period = |length: Duration| format!("{}ms", length.as_millis());
        site.set("amqp_url", broker_proxies.iter().map(Proxy::url).collect::<Vec<_>>())
            .set("lease", period(lease))
            .set("settle", period(lease + Duration::from_secs(3)))
            .set("audit_interval", period(lease * LEASES_TO_AN_AUDIT))
            // So that no storm is reason enough for a job to fail.
            .set("max_attempts", 1000)
            .set(
                "log",
                "warn,vmjobs_worker::commands=info,vmjobs_worker::session=info,vmjobs_worker::peers=info",
            )
            .set(&format!("targets.{TARGET}.max_concurrent"), MAX_CONCURRENT as i64);
        if let Some(sentinels) = &servers.sentinels {
            site.set("redis_sentinel_url", sentinels.urls())
                .set("redis_sentinel_primary", Sentinels::SERVICE)
                .set("wait_replicas", i64::from(stage == Stage::Replicated));
            // Or a busy machine would have them depose a primary that lives.
            let patience = lease.as_millis().to_string();
            for sentinel in &sentinels.sentinels {
                sentinel
                    .query::<()>(&[
                        "SENTINEL",
                        "SET",
                        Sentinels::SERVICE,
                        "down-after-milliseconds",
                        &patience,
                    ])
                    .await?;
            }
        }
        Ok(Self {
            workers: join_all((0..WORKERS).map(|_| site.worker())).await.into(),
            namespace: site.parsed_config().namespace,
            brokers: Brokers::new(&urls)?,
            lease,
            ready: Instant::now(),
            site,
            broker_proxies,
            sim,
            servers,
        })
    }
}

impl Servers {
    async fn start(stage: Stage) -> Self {
        let mut servers = Self::default();
        let rabbitmq = async {
            match stage {
                Stage::Replicated | Stage::Partition => servers.cluster = Some(Cluster::start().await),
                _ => servers.broker = Some(Broker::start().await),
            }
        };
        let redis = async {
            if matches!(stage, Stage::Replicated | Stage::Lagging) {
                servers.sentinels = Some(Sentinels::start().await);
            } else {
                let redis = Redis::start().await;
                let proxy = Proxy::start(&redis.url()).await;
                servers.redis = Some((redis, proxy));
            }
        };
        tokio::join!(rabbitmq, redis);
        servers
    }

    pub fn broker(&self) -> &Broker {
        self.broker.as_ref().expect("the stage has a lone RabbitMQ node")
    }

    pub fn cluster(&self) -> &Cluster {
        self.cluster.as_ref().expect("the stage has a RabbitMQ cluster")
    }

    pub fn redis(&self) -> &Redis {
        &self.redis.as_ref().expect("the stage has a lone Redis").0
    }

    pub fn redis_proxy(&self) -> &Proxy {
        &self.redis.as_ref().expect("the stage has a lone Redis").1
    }

    pub fn sentinels(&self) -> &Sentinels {
        self.sentinels.as_ref().expect("the stage has Sentinels")
    }
}
