//! The topology and the confirmed publishing that producers and workers share.

use lapin::{BasicProperties, Connection, options::BasicGetOptions};
use vmjobs_plumbing::amqp::{Brokers, Error, Message, OwnedConnection, Publisher, topology};
use vmjobs_schemas::Namespace;
use vmjobs_tests::{
    servers::{random_namespace, shared},
    wait::{PATIENCE, until_true},
};

async fn connect() -> (OwnedConnection, Namespace) {
    let brokers: Brokers = shared().amqp_url.parse().unwrap();
    (brokers.connect("test", PATIENCE).await.unwrap(), random_namespace().parse().unwrap())
}

fn message(exchange: &str, routing_key: &str, body: impl ToString) -> Message {
    Message {
        exchange: exchange.into(),
        routing_key: routing_key.into(),
        mandatory: true,
        properties: BasicProperties::default(),
        body: body.to_string().into_bytes(),
    }
}

async fn take(connection: &Connection, queue: String) -> Option<String> {
    let channel = connection.create_channel().await.unwrap();
    let got = channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await.unwrap()?;
    Some(String::from_utf8(got.delivery.data).unwrap())
}

#[tokio::test]
async fn workers_agree_with_producers_and_learn_the_length_that_the_results_queue_has() {
    let (connection, namespace) = connect().await;
    topology::declare_for_producer(&connection, &namespace).await.unwrap();
    assert_eq!(topology::declare_for_worker(&connection, &namespace, 100).await.unwrap(), 100);
    assert_eq!(topology::declare_for_worker(&connection, &namespace, 200).await.unwrap(), 100);

    assert!(!topology::epoch_exists(&connection, &namespace).await.unwrap());
    topology::declare_epoch(&connection, &namespace).await.unwrap();
    assert!(topology::epoch_exists(&connection, &namespace).await.unwrap());
}

#[tokio::test]
async fn a_dropped_connection_gives_its_messages_back_although_a_channel_lives_on() {
    let ((abandoned, namespace), (connection, _)) = (connect().await, connect().await);
    topology::declare_for_worker(&connection, &namespace, 100).await.unwrap();
    let mut publisher = Publisher::open(&connection).await.unwrap();
    publisher.publish(&[message("", &namespace.results(), "result")], PATIENCE).await.remove(0).unwrap();
    let channel = abandoned.create_channel().await.unwrap();
    channel.basic_get(namespace.results().into(), BasicGetOptions::default()).await.unwrap().unwrap();

    drop(abandoned);
    until_true("it to come back", async || take(&connection, namespace.results()).await.is_some()).await;
    drop(channel);
}

#[tokio::test]
async fn a_held_copy_comes_round_to_the_audit_queue() {
    let (connection, namespace) = connect().await;
    topology::declare_for_worker(&connection, &namespace, 100).await.unwrap();
    let mut copy = message("", &namespace.hold(), "copy");
    copy.properties = copy.properties.with_expiration("10".into());
    let mut publisher = Publisher::open(&connection).await.unwrap();
    assert!(publisher.publish(&[copy], PATIENCE).await[0].is_ok());
    until_true("it is there", async || take(&connection, namespace.audit()).await.as_deref() == Some("copy"))
        .await;
}

#[tokio::test]
async fn a_returned_message_fails_only_those_for_its_own_destination() {
    let (connection, namespace) = connect().await;
    topology::declare_for_worker(&connection, &namespace, 1000).await.unwrap();
    let mut publisher = Publisher::open(&connection).await.unwrap();

    // No queue keeps progress. lapin attaches some of so many returns to other messages' confirms.
    let kinds = [
        message(&namespace.results(), "job.in_doubt.lab", "in_doubt"),
        message(&namespace.events(), "job.running.lab", "running"),
        message("", &namespace.dead(), "dead"),
        message("", &format!("{namespace}.mistyped"), "reply"),
    ];
    let mut batch: Vec<_> = kinds.iter().cycle().take(400).cloned().collect();
    for (place, fate) in publisher.publish(&batch, PATIENCE).await.iter().enumerate() {
        assert!(
            matches!((place % 2, fate), (0, Ok(())) | (1, Err(Error::Returned { .. }))),
            "{place}: {fate:?}"
        );
    }

    batch.iter_mut().skip(1).step_by(2).for_each(|message| message.mandatory = false);
    assert!(publisher.publish(&batch, PATIENCE).await.iter().all(Result::is_ok));
    assert_eq!(take(&connection, namespace.results()).await.unwrap(), "in_doubt");
}
