//! A RabbitMQ node that takes the login and cannot serve, played by a proxy. `three_brokers` has the real thing.

use axum::{Json, Router, routing::get};
use serde_json::json;
use tokio::net::TcpListener;
use vmjobs_plumbing::amqp::probe;
use vmjobs_tests::{
    servers::{Proxy, shared},
    wait::until_true,
};

use super::lab::{Lab, act, assert_succeeded, worker_command};
use crate::api::rig::{Api, Receiver, reset};

/// The node's URL, with which it is given up on after three seconds.
fn impatient(node: &Proxy) -> String {
    format!("{}?heartbeat=3", node.url())
}

fn address(node: &Proxy) -> String {
    node.url().split(['@', '/']).nth(3).unwrap().into()
}

#[tokio::test]
async fn a_worker_with_nowhere_to_go_is_not_ready_and_names_the_node() {
    let (mut lab, node) = tokio::join!(Lab::new(), Proxy::start(&shared().amqp_url));
    let worker = lab.site.set("amqp_url", impatient(&node)).worker().await;

    node.cut_off();
    worker.logged(&format!("on amqp://{}: no answer", address(&node))).await;
    let logins = node.accepted();
    until_true("two more tries", async || {
        assert!(!worker.is_ready().await, "a login alone made it ready");
        node.accepted() > logins + 2
    })
    .await;
    node.resume();
    worker.ready().await;
}

#[tokio::test]
async fn all_of_a_workers_connections_leave_a_node_that_is_cut_off_and_a_new_worker_passes_it_over() {
    let (mut lab, node) = tokio::join!(Lab::new(), Proxy::start(&shared().amqp_url));
    let (plain, receiver) = tokio::join!(lab.site.plain(), Receiver::start(|_, _| Some(204)));
    lab.site.set("webhooks.billing.url", &*receiver.url);
    lab.site.set("webhooks.billing.secret", "whsec_dGhlIG9sZCBzZWNyZXQgb2YgdGhpcyB0ZXN0");
    // With the queues in place, even a busy broker sets up the next worker in time.
    lab.site.worker().await.terminate().await;
    let worker = lab.site.set("amqp_url", vec![impatient(&node), shared().amqp_url.clone()]).worker().await;
    let posted_and_hooked = async |key: &str| {
        Api::of(&worker).post("/v1/jobs?wait=80s", reset(key, "web-1")).await.expect(200);
        let is_about_key =
            |body: &[u8]| String::from_utf8_lossy(body).contains(&format!("\"key\":\"{key}\""));
        until_true("the webhook", async || receiver.received().iter().any(|(_, body)| is_about_key(body)))
            .await;
    };
    posted_and_hooked("before").await;

    node.cut_off();
    assert_succeeded(&plain.run(act("over-amqp", "web-2", "reset")).await);
    worker.ready().await;
    posted_and_hooked("after").await;

    worker.terminate().await;
    let _worker = lab.site.worker().await;
    assert_succeeded(&plain.run(act("next-worker", "web-2", "reset")).await);
    assert_eq!([lab.effects("web-1"), lab.effects("web-2")], [["reset", "reset"]; 2]);
}

#[tokio::test]
async fn check_tries_every_address_and_counts_each_queues_copies() {
    let (mut lab, node) = tokio::join!(Lab::new(), Proxy::start(&shared().amqp_url));
    let (worker, plain) = lab.start().await;
    // A waiting client's probe is no dead letter.
    let probe = probe::message(&lab.site.namespace.parse().unwrap());
    plain.publish(probe.body, probe.properties).await;
    assert_succeeded(&plain.run(act("k", "web-1", "reset")).await);
    assert_eq!(worker.metric("vmjobs_dead_letters_total").await, 0.0);

    node.cut_off();
    lab.site.set("amqp_url", vec![shared().amqp_url.clone(), impatient(&node)]);
    let (status, report) = worker_command(&lab, &["check"]).await;
    let failure = format!("FAILED  RabbitMQ: cannot use a quorum queue on amqp://{}", address(&node));
    assert!(status == 3 && report.contains(&failure), "{report}");
    assert!(
        report.contains("it serves quorum queues") && report.contains("set `amqp_management_url`"),
        "{report}"
    );

    let intake = format!("{}.intake", lab.site.namespace);
    let queues = json!([{"name": intake, "members": ["a"]}, {"name": "other.intake", "members": ["a"]}]);
    let nodes = ["a", "b", "c"].map(|name| json!({"name": name, "running": true}));
    let api = Router::new().route("/api/nodes", get(Json(nodes))).route("/api/queues/%2F", get(Json(queues)));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://monitor:s3cret@{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, api).into_future());
    lab.site.set("amqp_url", &*shared().amqp_url).set("amqp_management_url", &*url);
    let (status, report) = worker_command(&lab, &["check"]).await;
    assert!(status == 1 && report.contains(&format!("{intake} is on 1 of 3 nodes")), "{report}");
    assert!(!report.contains("other.intake"), "{report}");

    lab.site.set("amqp_management_url", format!("{url}/elsewhere"));
    let (status, report) = worker_command(&lab, &["check"]).await;
    assert!(status == 1 && report.contains("404") && !report.contains("s3cret"), "{report}");
}
