//! Proves, every few seconds, that a node can still serve.
//!
//! A node that is cut off from its cluster takes logins, answers AMQP's own heartbeats and declares what exists. It
//! only never completes anything that a quorum queue must agree on, and an idle consumer cannot tell. So a worker
//! puts an empty message in a small queue over one connection, and takes one out over the other.

use std::{convert::Infallible, time::Duration};

use lapin::{
    BasicProperties, Channel, Connection,
    options::{BasicGetOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use tokio::time::sleep;
use vmjobs_plumbing::amqp::{Error, Message, Node, Publisher};
use vmjobs_schemas::Namespace;

use super::connection::{Broker, CONNECT_DEADLINE, Link};

const INTERVAL: Duration = Duration::from_secs(2);

pub fn queue(namespace: &Namespace) -> String {
    format!("{namespace}.heartbeat")
}

/// The queue's arguments are a stored format.
pub async fn declare(link: &Link, namespace: &Namespace) -> Result<(), Error> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    arguments.insert("x-max-length".into(), AMQPValue::LongLongInt(100));
    let declaring = async {
        let channel = link.consuming.create_channel().await?;
        channel.queue_declare(queue(namespace).into(), QueueDeclareOptions::durable(), arguments).await
    };
    link.node.promptly("declare a queue", declaring).await.map(drop)
}

/// Runs until the node fails to serve either connection. `publisher` is what [`send_first`] gave.
pub async fn keep(link: &Link, mut publisher: Publisher, namespace: &Namespace) -> Result<Infallible, Error> {
    let sending = async {
        loop {
            sleep(INTERVAL).await;
            unless_silent(link, send(&mut publisher, namespace)).await?;
        }
    };
    tokio::select! {
        failed = sending => failed,
        failed = keep_taking(&link.node, &link.consuming, namespace) => failed,
    }
}

/// The half of [`keep`] that an alarm does not hold up.
pub async fn keep_taking(
    node: &Node,
    connection: &Connection,
    namespace: &Namespace,
) -> Result<Infallible, Error> {
    let channel = node.promptly("open a channel", connection.create_channel()).await?;
    loop {
        take(node, &channel, namespace).await?;
        sleep(INTERVAL).await;
    }
}

/// Waits out an alarm. It also shows one, since the broker blocks a connection only once that publishes.
pub async fn send_first(link: &Link, namespace: &Namespace) -> Result<Publisher, Error> {
    unless_silent(link, async {
        let mut publisher = Publisher::open(&link.publishing).await?;
        send(&mut publisher, namespace).await?;
        Ok(publisher)
    })
    .await
}

async fn send(publisher: &mut Publisher, namespace: &Namespace) -> Result<(), Error> {
    let beat = Message {
        exchange: "".into(),
        routing_key: queue(namespace).into(),
        mandatory: true,
        properties: BasicProperties::default(),
        body: Vec::new(),
    };
    match publisher.publish(&[beat], Duration::from_secs(3600)).await.remove(0) {
        // A policy may have the queue refuse messages, and that is an answer too.
        Err(Error::Nacked) => Ok(()),
        sent => sent,
    }
}

async fn unless_silent<T>(link: &Link, sending: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::select! {
        biased;
        sent = sending => sent,
        silence = link.node.silence(link.publishing.status(), link.node.patience()) => Err(silence),
    }
}

/// Another worker may have emptied the queue. That answer takes a majority of its copies too.
pub async fn take(node: &Node, channel: &Channel, namespace: &Namespace) -> Result<(), Error> {
    let taking = channel.basic_get(queue(namespace).into(), BasicGetOptions { no_ack: true });
    node.promptly("use a quorum queue", taking).await.map(drop)
}

/// A blocked connection cannot be closed, and a new one would be blocked too. So a session that has ended waits for
/// the alarm to end, unless the node is meanwhile cut off from those that have none.
pub async fn wait_out_alarm(broker: &Broker, link: &Link, namespace: &Namespace) {
    let status = link.publishing.status();
    let unblocked = async {
        while status.blocked() && status.connected() {
            sleep(INTERVAL / 8).await;
        }
    };
    let serving = async {
        let connection = link.node.connect(&broker.name_for("waiting"), CONNECT_DEADLINE).await?;
        keep_taking(&link.node, &connection, namespace).await
    };
    tokio::select! {
        biased;
        () = unblocked => {}
        _ = serving => {}
    }
}
