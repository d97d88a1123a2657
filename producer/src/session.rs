//! One connection, ready to publish jobs and to receive their results.

use std::{convert::Infallible, time::Duration};

use lapin::{Connection, Consumer, options::BasicConsumeOptions, types::FieldTable};
use tokio::time::sleep;
use vmjobs_plumbing::amqp::{self, Node, OwnedConnection, Publisher, probe};
use vmjobs_schemas::Namespace;

/// RabbitMQ's direct reply-to, which needs no queue and so no permission to make or read one.
pub(crate) const REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub(crate) struct Session {
    pub(crate) node: Node,
    pub(crate) connection: OwnedConnection,
    pub(crate) publisher: Publisher,
    pub(crate) replies: Consumer,
}

impl Session {
    pub(crate) async fn open(connection: OwnedConnection, node: Node) -> Result<Self, amqp::Error> {
        let publisher = Publisher::open(&connection).await?;
        let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let replies = publisher
            .channel()
            .basic_consume(REPLY_TO.into(), "".into(), no_ack, FieldTable::default())
            .await
            .map_err(|error| amqp::Error::from_lapin("listen for results", &error))?;
        Ok(Self { node, connection, publisher, replies })
    }
}

/// Runs until `node` fails to confirm a probe. Safe to cancel, since each has a channel of its own.
pub(crate) async fn keep_probing(
    node: &Node,
    connection: &Connection,
    namespace: &Namespace,
) -> Result<Infallible, amqp::Error> {
    loop {
        sleep(node.patience()).await;
        let probing = async {
            let mut publisher = Publisher::open(connection).await?;
            publisher.publish(&[probe::message(namespace)], Duration::from_secs(3600)).await.remove(0)
        };
        tokio::select! {
            biased;
            probed = probing => match probed {
                Ok(()) | Err(amqp::Error::Nacked) => {}
                Err(error) => return Err(error),
            },
            silence = node.silence(connection.status(), node.patience()) => return Err(silence),
        }
    }
}
