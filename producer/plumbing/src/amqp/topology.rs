//! The exchanges and queues of a namespace.
//!
//! RabbitMQ refuses to declare a queue again with other arguments, so these are a stored format: every
//! release, as producer or worker, must declare exactly the same.
//!
//! ```text
//! jobs (fanout) ─▶ intake ─(by policy)─▶ dropped (fanout) ─▶ audit ◀─(expiry)─ hold
//! events (topic)      results (fanout) ─▶ results      dead      ledger      marks      checking      epoch
//! steps (topic)       client.<name> (topic), for each client
//! ```
//!
//! The results queue has an exchange of its own. So a worker chooses what is kept, learns whether that very queue took
//! it, and a kept result still arrives under its own routing key.

use std::time::Duration;

use lapin::{
    Channel, Connection, ErrorKind, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use tokio::time::timeout;
use vmjobs_schemas::{Namespace, Status};

use super::error::{ACCESS_REFUSED, Error, NOT_FOUND, PRECONDITION_FAILED};

/// In effect no limit. RabbitMQ 4 drops a message after 20 deliveries by default, and 3.10 takes -1
/// to mean that the first return drops it.
pub const DELIVERY_LIMIT: i64 = 1_000_000_000;

/// Workers publish marks side by side, so the last to arrive need not be the furthest.
pub const MARKS_KEPT: u8 = 8;
const LEDGER_LENGTH: i64 = 100_000;
const LEDGER_BYTES: i64 = 256 << 20;

/// For each function here. A cluster without a majority answers no declaration.
const DEADLINE: Duration = Duration::from_secs(60);

/// The exchange to which a policy can have the intake queue hand the jobs that it would drop. It cannot be an argument
/// of that queue, which producers of release 1 declare without it.
pub fn dropped(namespace: &Namespace) -> String {
    format!("{namespace}.dropped")
}

/// Declares what a job needs in order to be kept until a worker starts.
///
/// A user who may only publish is refused, which is no error: the topology may well exist, and if it
/// does not, publishing a mandatory message says so.
pub async fn declare_for_producer(connection: &Connection, namespace: &Namespace) -> Result<(), Error> {
    attempt(namespace, async {
        match declare_entrance(&connection.create_channel().await?, namespace).await {
            Err(error) if reply(&error, ACCESS_REFUSED).is_some() => Ok(()),
            declared => declared,
        }
    })
    .await
}

/// Declares everything but the epoch queue. The results queue keeps the latest `results_length` results.
///
/// Returns that queue's length, which stays as it is if the queue exists.
pub async fn declare_for_worker(
    connection: &Connection,
    namespace: &Namespace,
    results_length: u32,
) -> Result<u32, Error> {
    attempt(namespace, async {
        let channel = connection.create_channel().await?;
        declare_entrance(&channel, namespace).await?;
        declare_queue(&channel, namespace.dead(), []).await?;
        // First, because an expired message that finds no queue stalls those behind it for minutes.
        declare_queue(&channel, namespace.audit(), []).await?;
        declare_exchange(&channel, dropped(namespace), ExchangeKind::Fanout).await?;
        bind(&channel, namespace.audit(), dropped(namespace), "").await?;
        let into_audit = [
            ("x-dead-letter-exchange", text("")),
            ("x-dead-letter-routing-key", text(&namespace.audit())),
            ("x-dead-letter-strategy", text("at-least-once")),
            // Without this the broker falls back to at-most-once.
            ("x-overflow", text("reject-publish")),
        ];
        declare_queue(&channel, namespace.hold(), into_audit).await?;
        let at_most = |limit, count| (limit, AMQPValue::LongLongInt(count));
        let drop_head = || ("x-overflow", text("drop-head"));
        let ledger = [
            at_most("x-max-length", LEDGER_LENGTH),
            at_most("x-max-length-bytes", LEDGER_BYTES),
            drop_head(),
        ];
        declare_queue(&channel, namespace.ledger(), ledger).await?;
        declare_queue(&channel, namespace.marks(), [at_most("x-max-length", MARKS_KEPT.into()), drop_head()])
            .await?;
        let turns = [one_consumer(), at_most("x-max-length", 1), drop_head()];
        declare_queue(&channel, namespace.checking(), turns).await?;

        let length = declare_results(connection, namespace, results_length).await?;
        declare_exchange(&channel, namespace.results(), ExchangeKind::Fanout).await?;
        bind(&channel, namespace.results(), namespace.results(), "").await?;
        Ok(length)
    })
    .await
}

/// Declares the exchange that carries a client's results.
pub async fn declare_for_client(channel: &Channel, namespace: &Namespace, client: &str) -> Result<(), Error> {
    attempt(namespace, declare_exchange(channel, namespace.client(client), ExchangeKind::Topic)).await
}

/// Removes the bindings by which release 1 kept every result. Its workers need them for as long as they run.
pub async fn unbind_release_1(connection: &Connection, namespace: &Namespace) -> Result<(), Error> {
    attempt(namespace, async {
        let channel = connection.create_channel().await?;
        for status in Status::FINAL {
            let (queue, exchange) = (namespace.results().into(), namespace.events().into());
            channel
                .queue_unbind(queue, exchange, format!("job.{status}.#").into(), FieldTable::default())
                .await?;
        }
        Ok(())
    })
    .await
}

/// Whether any worker has declared the epoch queue, and so has written to Redis before.
pub async fn epoch_exists(connection: &Connection, namespace: &Namespace) -> Result<bool, Error> {
    attempt(namespace, async {
        let channel = connection.create_channel().await?;
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        match channel.queue_declare(namespace.epoch().into(), passive, FieldTable::default()).await {
            Ok(_) => Ok(true),
            // A queue whose node is down is a 404 too, in other words.
            Err(error) if reply(&error, NOT_FOUND).is_some_and(|text| text.contains("no queue")) => Ok(false),
            Err(error) => Err(error),
        }
    })
    .await
}

/// Declares the epoch queue, which stays empty: that it exists is all that it records.
pub async fn declare_epoch(connection: &Connection, namespace: &Namespace) -> Result<(), Error> {
    attempt(namespace, async {
        declare_queue(&connection.create_channel().await?, namespace.epoch(), []).await
    })
    .await
}

async fn declare_entrance(channel: &Channel, namespace: &Namespace) -> lapin::Result<()> {
    // The queue comes first: an exchange with nothing bound to it confirms a message and drops it.
    declare_queue(channel, namespace.intake(), [one_consumer()]).await?;
    declare_exchange(channel, namespace.jobs(), ExchangeKind::Fanout).await?;
    bind(channel, namespace.intake(), namespace.jobs(), "").await?;
    declare_exchange(channel, namespace.events(), ExchangeKind::Topic).await?;
    declare_exchange(channel, namespace.steps(), ExchangeKind::Topic).await
}

async fn declare_results(connection: &Connection, namespace: &Namespace, length: u32) -> lapin::Result<u32> {
    let bounded =
        [("x-max-length", AMQPValue::LongLongInt(length.into())), ("x-overflow", text("drop-head"))];
    // A refusal closes the channel, so this has its own.
    let Err(error) = declare_queue(&connection.create_channel().await?, namespace.results(), bounded).await
    else {
        return Ok(length);
    };
    match reply(&error, PRECONDITION_FAILED) {
        // It ends "received '5' but current is '100000'", or "current is none".
        Some(text) if text.contains("x-max-length") => {
            let current = text.split_once("current is").and_then(|(_, rest)| rest.split('\'').nth(1));
            Ok(current.and_then(|length| length.parse().ok()).unwrap_or(u32::MAX))
        }
        _ => Err(error),
    }
}

async fn declare_queue<const N: usize>(
    channel: &Channel,
    name: String,
    particular: [(&str, AMQPValue); N],
) -> lapin::Result<()> {
    let common =
        [("x-queue-type", text("quorum")), ("x-delivery-limit", AMQPValue::LongLongInt(DELIVERY_LIMIT))];
    let mut arguments = FieldTable::default();
    for (argument, value) in common.into_iter().chain(particular) {
        arguments.insert(argument.into(), value);
    }
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare(name.into(), durable, arguments).await.map(drop)
}

async fn declare_exchange(channel: &Channel, name: String, kind: ExchangeKind) -> lapin::Result<()> {
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    channel.exchange_declare(name.into(), kind, durable, FieldTable::default()).await
}

async fn bind(channel: &Channel, queue: String, exchange: String, pattern: &str) -> lapin::Result<()> {
    let options = QueueBindOptions::default();
    channel.queue_bind(queue.into(), exchange.into(), pattern.into(), options, FieldTable::default()).await
}

async fn attempt<T>(namespace: &Namespace, work: impl Future<Output = lapin::Result<T>>) -> Result<T, Error> {
    let act = format!("declare the queues of namespace {namespace}");
    match timeout(DEADLINE, work).await {
        Ok(done) => done.map_err(|error| Error::from_lapin(act, &error)),
        Err(_) => Err(Error::timed_out(act, DEADLINE)),
    }
}

/// The broker's words, if it answered with this reply code.
fn reply(error: &lapin::Error, code: u16) -> Option<&str> {
    match error.kind() {
        ErrorKind::ProtocolError(cause) if cause.get_id() == code => Some(cause.get_message().as_str()),
        _ => None,
    }
}

fn one_consumer() -> (&'static str, AMQPValue) {
    ("x-single-active-consumer", AMQPValue::Boolean(true))
}

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}
