//! One measurement's surroundings: a new namespace and stand-in, on servers that earlier ones left empty.

use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::future::try_join_all;
use lapin::{
    Channel, Confirmation, Connection, ConnectionProperties, options::QueueDeclareOptions, types::FieldTable,
};
use serde_json::{Value, json};
use vmjobs_plumbing::amqp::topology;
use vmjobs_schemas::Namespace;
use vmjobs_tests::{
    servers::{Broker, Redis},
    site::Site,
    wait::{PATIENCE, until_true},
};
use vmjobs_worker::store::{Operation, Registration, Store};

use crate::worker_view::WorkerView;
use crate::{contenders::Contender, platform::Platform};

/// How many jobs vmjobs and the bare loop work on at once.
pub const IN_FLIGHT: u16 = 256;
const LARGEST_BACKLOG: u32 = 10_000_000;

#[derive(Clone, Copy)]
pub struct Rig<'a> {
    /// Clients use the first.
    pub brokers: &'a [Broker],
    pub redis: &'a Redis,
}

pub struct Trial<'a> {
    pub rig: Rig<'a>,
    pub site: Site,
    pub platform: Platform,
    pub namespace: Namespace,
    pub channel: Channel,
    _connection: Connection,
}

impl<'a> Trial<'a> {
    /// The workers' settings are the defaults, but for the limits.
    pub async fn new(rig: Rig<'a>, platform: Platform) -> anyhow::Result<Self> {
        let settings = format!(
            "results_length = {LARGEST_BACKLOG}
            [targets.lab]
            driver = 'proxmox'
            url = '{}'
            token = 'bench@pve!bench=secret'
            max_concurrent = {IN_FLIGHT}
            max_backlog = {LARGEST_BACKLOG}
            max_backlog_size = '16GiB'",
            platform.url()
        );
        let site = Site::with_defaults(&rig.brokers[0].url(), &rig.redis.url(), &settings);
        let namespace = site.parsed_config().namespace;
        let connection = Connection::connect(&rig.brokers[0].url(), ConnectionProperties::default()).await?;
        topology::declare_for_worker(&connection, &namespace, LARGEST_BACKLOG).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(Self { rig, site, platform, namespace, channel, _connection: connection })
    }

    /// Pauses the target before any worker starts, and returns a store to follow it through.
    pub async fn pause(&self) -> anyhow::Result<Store> {
        let (store, first_start) =
            (self.site.store(), Registration { set_up_before: false, overwrite: true });
        store.register(&self.site.parsed_config(), first_start).await?;
        store.operate(Operation::PauseTarget { name: "lab" }, "bench").await?;
        Ok(store)
    }

    /// A simple update. Successive ones go round the VMs.
    pub fn update(&self, number: u32) -> Value {
        let mut job = self.reset(number);
        (job["action"], job["spec"]) = ("update".into(), json!({"description": format!("order {number}")}));
        job
    }

    /// A job with a task to wait for.
    pub fn reset(&self, number: u32) -> Value {
        let vm = Platform::vm(number % self.platform.vms());
        json!({"key": format!("order-{number:07}"), "target": "lab", "vm": vm, "action": "reset"})
    }

    /// Returns once the broker has confirmed them all.
    pub async fn submit(&self, to: Contender, jobs: impl IntoIterator<Item = Value>) -> anyhow::Result<()> {
        let publish = async |job: Value| {
            let (exchange, (body, properties)) = (self.namespace.jobs().into(), to.message(&job));
            let sent = self.channel.basic_publish(exchange, "".into(), Default::default(), &body, properties);
            ensure!(matches!(sent.await?.await?, Confirmation::Ack(None)), "the broker refused a job");
            Ok(())
        };
        let mut publishes = jobs.into_iter().map(publish);
        while !try_join_all(publishes.by_ref().take(1000)).await?.is_empty() {}
        Ok(())
    }

    /// Waits until the platform has taken so many writes.
    pub async fn written(&self, count: u32) -> anyhow::Result<()> {
        let (mut seen, mut last_progress) = (0, Instant::now());
        while seen < count {
            tokio::time::sleep(Duration::from_millis(10)).await;
            if self.platform.writes() > seen {
                (seen, last_progress) = (self.platform.writes(), Instant::now());
            }
            ensure!(last_progress.elapsed() < PATIENCE, "stalled after {seen} writes of {count}");
        }
        Ok(())
    }

    /// Waits until so many jobs have each made one write and have a result in the broker.
    pub async fn finished(&self, count: u32) -> anyhow::Result<()> {
        self.written(count).await?;
        self.results(count).await;
        ensure!(self.platform.writes() == count, "{count} jobs made {} writes", self.platform.writes());
        Ok(())
    }

    /// Waits until the broker has so many results.
    pub async fn results(&self, count: u32) {
        until_true("the results", async || self.depth(self.namespace.results()).await >= count).await;
    }

    /// How many messages are ready in a queue.
    pub async fn depth(&self, queue: String) -> u32 {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let declared = self.channel.queue_declare(queue.into(), passive, FieldTable::default()).await;
        declared.expect("the queue exists").message_count()
    }

    /// Leaves the servers empty. The contender must have ended.
    pub async fn clear(self) -> anyhow::Result<()> {
        for queue in [Namespace::intake, Namespace::hold, Namespace::audit, Namespace::results] {
            self.channel.queue_delete(queue(&self.namespace).into(), Default::default()).await?;
        }
        self.rig.redis.flush().await;
        Ok(())
    }
}
