//! RabbitMQ loses a node, or what was declared on it. Each fault gives the count of its signs.

use std::time::Duration;

use anyhow::ensure;
use lapin::{Connection, options::QueueDeclareOptions};
use vmjobs_plumbing::amqp::OwnedConnection;
use vmjobs_tests::{
    servers::{Broker, Cluster, Proxy},
    wait::{poll, until_true},
};

use super::Saboteur;
use crate::{client::DEADLINE, workload::BURST};

impl Saboteur<'_> {
    pub(super) async fn crash(&self, broker: &Broker) {
        // The careful kill that a restart begins with is for queues that are brand new.
        if self.rig.ready.elapsed() > Duration::from_secs(30) {
            broker.kill_at_once().await;
        }
        broker.restart().await;
    }

    /// Each node in turn, which is the order in which workers move. Jobs must go on before it is back.
    pub(super) async fn cut_off(&mut self, cluster: &Cluster) -> anyhow::Result<usize> {
        let (place, proxies) = (self.turn() % cluster.nodes.len(), &self.rig.broker_proxies);
        let node = &cluster.nodes[place];
        let elsewhere = || proxies.iter().map(Proxy::accepted).sum::<u64>() - proxies[place].accepted();
        let before = elsewhere();
        cluster.cut_off(node).await;
        self.ledger.see_jobs_end(2 * BURST).await;
        let moved = elsewhere() - before;
        ensure!(peers(node).await == "0", "{} did not stay cut off", node.node_name());
        cluster.rejoin(node).await;
        until_true("the node to rejoin", async || peers(node).await == "2").await;
        Ok(moved as usize)
    }

    /// Each in turn of those that keep no job.
    pub(super) async fn delete_one(&mut self) -> anyhow::Result<usize> {
        let namespace = &self.rig.namespace;
        let queues = [namespace.results(), namespace.dead(), format!("{namespace}.heartbeat")];
        if let Some(queue) = queues.get(self.turn() % (queues.len() + 1)) {
            return self.delete(std::slice::from_ref(queue)).await;
        }
        let connection = self.connect().await?;
        connection
            .create_channel()
            .await?
            .exchange_delete(namespace.jobs().into(), Default::default())
            .await?;
        // No further job can be sent until it is back.
        self.ledger.see_jobs_end(2 * BURST).await;
        Ok(1)
    }

    /// One of the queues that keep jobs, copies and marks, or every queue.
    pub(super) async fn delete_jobs(&mut self) -> anyhow::Result<usize> {
        let it = &self.rig.namespace;
        let mut queues = vec![it.intake(), it.hold(), it.audit(), it.ledger(), it.marks(), it.epoch()];
        self.dice.shuffle(&mut queues);
        if self.dice.u8(..4) == 0 {
            queues.extend([it.results(), it.dead()]);
        } else {
            queues.truncate(1);
        }
        self.delete(&queues).await
    }

    async fn delete(&self, queues: &[String]) -> anyhow::Result<usize> {
        let (connection, namespace) = (self.connect().await?, &self.rig.namespace);
        for queue in queues {
            connection
                .create_channel()
                .await?
                .queue_delete(queue.as_str().into(), Default::default())
                .await?;
            self.ledger.lock().intake_deletions += usize::from(*queue == namespace.intake());
        }
        for queue in queues {
            // Nobody reads the results queue in this stage.
            let least = u32::from(*queue == namespace.results());
            poll(async || depth(&connection, queue).await.filter(|depth| *depth >= least)).await;
        }
        Ok(queues.len())
    }

    async fn connect(&self) -> anyhow::Result<OwnedConnection> {
        Ok(self.rig.brokers.connect("chaos administrator", 3 * DEADLINE).await?)
    }
}

/// `None` if there is no such queue.
async fn depth(connection: &Connection, queue: &str) -> Option<u32> {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    let channel = connection.create_channel().await.ok()?;
    let found = channel.queue_declare(queue.into(), passive, Default::default()).await.ok()?;
    Some(found.message_count())
}

/// How many other nodes it is connected to.
async fn peers(node: &Broker) -> String {
    node.ctl(&["eval", "length(nodes())."]).await.trim().into()
}
