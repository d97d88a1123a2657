//! What a stage runs on: private servers, the simulator, and workers that reach the servers through proxies.

use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::sync::Mutex;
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
use crate::{
    plan::Stage,
    workload::{TARGET, VMS},
};

pub const AUDIT_INTERVAL: Duration = Duration::from_secs(5);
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

pub enum Servers {
    Single { broker: Box<Broker>, redis: Box<Redis>, redis_proxy: Proxy },
    Replicated { cluster: Box<Cluster>, sentinels: Box<Sentinels> },
}

impl Rig {
    pub async fn start(stage: Stage, lease: Duration) -> anyhow::Result<Self> {
        let servers = Servers::start(stage).await;
        let sim = proxmox::start(proxmox::Options {
            common: CommonOptions { task_time: TASK_TIME, no_request_log: true, ..Default::default() },
            vms: VMS,
            nodes: 8,
            ..Default::default()
        })
        .await?;
        let (urls, redis_url) = match &servers {
            Servers::Single { broker, redis_proxy, .. } => (vec![broker.url()], redis_proxy.url()),
            Servers::Replicated { cluster, sentinels } => (cluster.urls(), sentinels.servers[0].url()),
        };
        let broker_proxies = join_all(urls.iter().map(|url| Proxy::start(url))).await;

        let mut site = Site::on(&urls[0], &redis_url, &sim.target_table(TARGET));
        let period = |length: Duration| format!("{}ms", length.as_millis());
        site.set("amqp_url", broker_proxies.iter().map(Proxy::url).collect::<Vec<_>>())
            .set("lease", period(lease))
            .set("settle", period(lease + Duration::from_secs(3)))
            .set("audit_interval", period(AUDIT_INTERVAL))
            // So that no storm is reason enough for a job to fail.
            .set("max_attempts", 1000)
            .set("log", "warn,vmjobs_worker::commands=info")
            .set(&format!("targets.{TARGET}.max_concurrent"), MAX_CONCURRENT as i64);
        if let Servers::Replicated { sentinels, .. } = &servers {
            site.set("redis_sentinel_url", sentinels.urls())
                .set("redis_sentinel_primary", Sentinels::SERVICE)
                .set("wait_replicas", 1);
            // Or a busy machine would have them depose a primary that lives, which the promises do not cover.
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
        if stage == Stage::Replicated {
            let (cluster, sentinels) = tokio::join!(Cluster::start(), Sentinels::start());
            return Self::Replicated { cluster: cluster.into(), sentinels: sentinels.into() };
        }
        let (broker, redis) = tokio::join!(Broker::start(), Redis::start());
        Self::Single {
            redis_proxy: Proxy::start(&redis.url()).await,
            broker: broker.into(),
            redis: redis.into(),
        }
    }
}
