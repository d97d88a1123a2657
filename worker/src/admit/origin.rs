//! Where a message came from: its client, its time, its trace, and the queue that awaits its result.

use std::sync::Arc;

use jiff::Timestamp;
use lapin::message::Delivery;
use vmjobs_plumbing::amqp::wire;
use vmjobs_schemas::{Code, Failure, Namespace};

use crate::{
    access::{Access, Caller},
    broker::{
        Sender,
        headers::{DIRECT_REPLY, header},
        webhook_queue,
    },
    config::Config,
    store::{Millis, Origin, Reply},
    telemetry::is_traceparent,
};

/// The client with whose rights a message from `sender` is admitted.
pub fn caller<'a>(access: &'a Access, sender: Option<&Sender>) -> Result<&'a Arc<Caller>, Failure> {
    let found = match (access.local(), sender) {
        (Some(anyone), _) => Ok(anyone),
        (None, Some(Sender::Http(name))) => {
            access.by_name(name).ok_or_else(|| format!("the worker that admits jobs has no client `{name}`"))
        }
        (None, Some(Sender::Amqp(user))) => {
            access.by_amqp_user(user).ok_or_else(|| format!("no client has the amqp_user `{user}`"))
        }
        (None, None) => {
            Err("the sender is not known: set the message's user_id to your RabbitMQ user".into())
        }
    };
    found.map_err(|cause| Failure::new(Code::Forbidden, cause))
}

/// When the message was published, if its `timestamp` says so credibly.
pub fn published(delivery: &Delivery) -> Option<Millis> {
    /// The year 2020, in seconds. An earlier time comes from a clock that was never set.
    const EARLIEST: i64 = 1_577_836_800;
    let stamp = i64::try_from((*delivery.properties.timestamp())?).ok()?;
    // AMQP says seconds, but many clients give milliseconds. A second counts from its end, so no job expires early.
    let milliseconds = if stamp >= EARLIEST * 1000 { stamp } else { stamp * 1000 + 999 };
    Timestamp::from_millisecond(milliseconds).ok().filter(|_| stamp >= EARLIEST).map(Millis::from)
}

pub fn origin(delivery: &Delivery, config: &Config, client: Option<String>) -> Origin {
    let (properties, namespace) = (&delivery.properties, &config.namespace);
    // A producer must not be able to make a worker write to the worker's own queues.
    let ours = [
        Namespace::intake,
        Namespace::hold,
        Namespace::audit,
        Namespace::dead,
        Namespace::results,
        Namespace::epoch,
        Namespace::ledger,
        Namespace::marks,
    ];
    // Nor to another client's feed.
    let client_of =
        |queue: &str| Some(queue.strip_prefix(&namespace.client(""))?.split('.').next()?.to_owned());
    let is_theirs = |queue: &String| {
        client_of(queue).is_none_or(|named| config.clients.is_empty() || Some(named) == client)
            && queue != DIRECT_REPLY
            && !queue.starts_with(&webhook_queue::prefix(namespace))
            && !ours.iter().any(|name| name(namespace) == *queue)
    };
    let mut reply_to =
        properties.reply_to().as_ref().map(ToString::to_string).filter(|queue| !queue.is_empty());
    if let Some(queue) = reply_to.take_if(|queue| !is_theirs(queue)) {
        tracing::warn!(queue, client, "ignored a reply_to that is not the sender's own");
    }
    let reply = reply_to.map(|to| Reply::new(to, wire::correlation_id(properties)));
    Origin {
        client,
        traceparent: header(delivery, "traceparent").filter(|text| is_traceparent(text)).map(String::from),
        reply,
    }
}
