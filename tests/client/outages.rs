//! The library, while the broker or the way to it does not behave.

use std::time::Duration;

use futures::{FutureExt, StreamExt, future::try_join_all};
use serde_json::json;
use tokio::sync::{Mutex, MutexGuard, OnceCell};
use vmjobs::{Client, Error, Namespace, Notice, Status};
use vmjobs_tests::{
    servers::{Broker, BrokerOptions, Proxy, shared},
    wait::{PATIENCE, until_true, within},
};

use super::rig::{StandIn, client, event, job, namespace, numbered_jobs};

const IMPATIENT: Duration = Duration::from_millis(300);

/// A broker takes long to start, so tests take turns at abusing one, and leave it working.
async fn private_broker() -> MutexGuard<'static, Broker> {
    static BROKER: OnceCell<Mutex<Broker>> = OnceCell::const_new();
    let start = async || Mutex::new(Broker::start_with(BrokerOptions::mutual_tls()).await);
    BROKER.get_or_init(start).await.lock().await
}

#[tokio::test]
async fn a_lost_confirm_is_made_up_for_in_order() {
    let (url, namespace) = (&shared().amqp_url, namespace());
    let proxy = Proxy::start(url).await;
    let client = client(&proxy.url(), &namespace).connect(PATIENCE).await.unwrap();
    let mut worker = StandIn::start(url, &namespace).await;

    proxy.stall_replies();
    let mut confirms = try_join_all(client.submit_all(&numbered_jobs(700)).unwrap());
    assert_eq!(worker.receive_key().await, "0");
    assert!((&mut confirms).now_or_never().is_none());
    proxy.cut();
    proxy.resume();
    confirms.await.unwrap();

    // What was still on its way over the old connection may mix with what is sent again.
    let (mut next, mut first_was_sent_again) = (1, false);
    while next < 700 {
        let number: usize = worker.receive_key().await.parse().unwrap();
        assert!(number <= next, "job {number} overtook job {next}");
        first_was_sent_again |= number == 0;
        next = next.max(number + 1);
    }
    assert!(first_was_sent_again);
}

#[tokio::test]
async fn a_result_missed_in_an_outage_is_fetched_by_resubmitting() {
    let (url, namespace) = (&shared().amqp_url, namespace());
    let proxy = Proxy::start(url).await;
    let client = client(&proxy.url(), &namespace).connect(PATIENCE).await.unwrap();
    let mut worker = StandIn::start(url, &namespace).await;
    let mut results = client.submit_all_and_wait(&[job("wanted"), job("abandoned")]).unwrap();
    client.submit(&job("confirmed")).await.unwrap();
    let first = worker.receive().await;
    assert_eq!([worker.receive_key().await, worker.receive_key().await], ["abandoned", "confirmed"]);
    results.truncate(1);

    proxy.refuse();
    worker.answer(&first, "succeeded", json!({})).await;
    until_true("a try at reconnecting", async || proxy.accepted() > 1).await;
    proxy.resume();
    let again = worker.receive().await;
    assert_eq!(again.job, first.job);
    worker.answer(&again, "succeeded", json!({"replayed": true})).await;
    assert!(within("the result", results.remove(0)).await.unwrap().replayed);

    client.submit(&job("next")).await.unwrap();
    assert_eq!(worker.receive_key().await, "next", "only what is still awaited goes again");
}

#[tokio::test]
async fn a_long_outage_tells_confirmed_jobs_from_unconfirmed_and_is_recovered_from() {
    let (url, namespace) = (&shared().amqp_url, namespace());
    let proxy = Proxy::start(url).await;
    let client = client(&proxy.url(), &namespace).patience(IMPATIENT).connect(PATIENCE).await.unwrap();
    let result = client.submit_all_and_wait(&[job("confirmed")]).unwrap().remove(0);
    until_true("a later confirm", async || client.submit(&job("behind")).await.is_ok()).await;

    proxy.refuse();
    assert!(matches!(client.submit(&job("unconfirmed")).await, Err(Error::Unreachable(_))));
    assert!(matches!(within("the failure", result).await, Err(Error::ResultUnknown(_))));
    proxy.resume();
    until_true("the client to recover", async || client.submit(&job("after")).await.is_ok()).await;
}

#[tokio::test]
async fn a_connection_that_goes_silent_is_replaced() {
    let (url, namespace) = (&shared().amqp_url, namespace());
    let proxy = Proxy::start(url).await;
    let urls = format!("{}?heartbeat=2,{url}", proxy.url());
    let client = client(&urls, &namespace).connect(PATIENCE).await.unwrap();
    proxy.stall();
    within("the confirm", client.submit(&job("k"))).await.unwrap();
}

/// A client whose first node is the proxy, and is given up on after three seconds.
async fn client_behind_a_proxy(namespace: &Namespace) -> (Proxy, Client) {
    let (url, proxy) = (&shared().amqp_url, Proxy::start(&shared().amqp_url).await);
    // With the queues in place, even a busy broker sets up the connection in time.
    client(url, namespace).connect(PATIENCE).await.unwrap();
    let urls = format!("{}?heartbeat=3,{url}", proxy.url());
    (proxy, client(&urls, namespace).connect(PATIENCE).await.unwrap())
}

#[tokio::test]
async fn jobs_move_in_order_from_a_node_that_confirms_nothing() {
    let namespace = namespace();
    let (proxy, client) = client_behind_a_proxy(&namespace).await;
    proxy.cut_off();
    within("the confirms", try_join_all(client.submit_all(&numbered_jobs(20)).unwrap())).await.unwrap();
    assert_eq!(proxy.accepted(), 1, "the node that was left is tried last");
    StandIn::start(&shared().amqp_url, &namespace).await.expect_numbered(20).await;
}

#[tokio::test]
async fn a_client_that_only_waits_leaves_a_node_that_is_cut_off() {
    let namespace = namespace();
    let (proxy, client) = client_behind_a_proxy(&namespace).await;
    let mut worker = StandIn::start(&shared().amqp_url, &namespace).await;
    let mut notices = client.subscribe(["#"]).await.unwrap();
    let result = client.submit_all_and_wait(&[job("awaited")]).unwrap().remove(0);
    client.submit(&job("confirmed")).await.unwrap();
    let first = worker.receive().await;
    assert_eq!(worker.receive_key().await, "confirmed");

    proxy.cut_off();
    worker.answer(&first, "succeeded", json!({})).await;
    let (again, notice) = tokio::join!(worker.receive(), within("a notice", notices.next()));
    worker.answer(&again, "succeeded", json!({"replayed": true})).await;
    assert!(within("the result", result).await.unwrap().replayed);

    assert_eq!(notice.unwrap().unwrap(), Notice::Reconnected);
    worker.announce("job.queued.lab", &event(&job("k"), "queued", json!({}))).await;
    assert!(matches!(within("an event", notices.next()).await, Some(Ok(Notice::Event(_)))));
}

#[tokio::test]
async fn a_subscription_comes_back_and_says_so() {
    let (url, namespace) = (&shared().amqp_url, namespace());
    let proxy = Proxy::start(url).await;
    let mut notices = client(&proxy.url(), &namespace).build().unwrap().subscribe(["#"]).await.unwrap();
    let worker = StandIn::start(url, &namespace).await;
    proxy.cut();
    assert_eq!(within("a notice", notices.next()).await.unwrap().unwrap(), Notice::Reconnected);
    worker.announce("job.queued.lab", &event(&job("k"), "queued", json!({}))).await;
    assert!(matches!(within("an event", notices.next()).await, Some(Ok(Notice::Event(_)))));
}

#[tokio::test]
async fn jobs_outlive_a_killed_broker_and_a_client_may_start_before_it() {
    let (broker, namespace) = (private_broker().await, namespace());
    let jobs = numbered_jobs(40);
    let old = client(&broker.url(), &namespace).patience(PATIENCE * 2).build().unwrap();
    try_join_all(old.submit_all(&jobs[..20]).unwrap()).await.unwrap();

    broker.kill().await;
    let confirms = try_join_all(old.submit_all(&jobs[20..]).unwrap());
    let new = client(&broker.url(), &namespace).connect(PATIENCE * 2);
    let (confirms, new, ()) = tokio::join!(confirms, new, broker.restart());
    confirms.unwrap();
    new.unwrap().submit(&job("40")).await.unwrap();
    StandIn::start(&broker.url(), &namespace).await.expect_numbered(41).await;
}

#[tokio::test]
async fn a_blocked_connection_is_waited_out_or_named_as_the_cause() {
    let (broker, namespace) = (private_broker().await, namespace());
    let patient = client(&broker.url(), &namespace).connect(PATIENCE).await.unwrap();
    let impatient = client(&broker.url(), &namespace).patience(IMPATIENT).connect(PATIENCE).await.unwrap();

    broker.raise_memory_alarm().await;
    until_true("the alarm to be named", async || {
        impatient.submit(&job("0")).await.is_err_and(|error| error.to_string().contains("short of memory"))
    })
    .await;
    let mut confirms = try_join_all(patient.submit_all(&numbered_jobs(10)).unwrap());
    until_true("the second connection to be blocked", async || {
        broker.ctl(&["list_connections", "state"]).await.matches("blocked").count() >= 2
    })
    .await;
    assert!((&mut confirms).now_or_never().is_none());
    broker.clear_memory_alarm().await;
    confirms.await.unwrap();
    StandIn::start(&broker.url(), &namespace).await.expect_numbered(10).await;
}

#[tokio::test]
async fn amqps_works_only_where_each_side_trusts_the_others_certificate() {
    let (broker, namespace) = (private_broker().await, namespace());
    let tls = client(&broker.tls_url(), &namespace);
    let untrusted = tls.clone().connect(PATIENCE).await.unwrap_err();
    assert!(matches!(&untrusted, Error::Refused(why) if why.contains("certificate")), "{untrusted:?}");
    assert!(matches!(tls.clone().ca_file(env!("CARGO_MANIFEST_PATH")).build(), Err(Error::Settings(_))));

    let (tls, [certificate, key]) = (tls.ca_file(broker.ca_file()), broker.client_certificate());
    let anonymous = tls.clone().connect(PATIENCE).await.unwrap_err();
    assert!(anonymous.to_string().contains("asks for a client certificate"), "{anonymous:?}");
    let mismatched = tls.clone().client_certificate(broker.ca_file(), &key).build().unwrap_err();
    assert!(
        matches!(&mismatched, Error::Settings(why) if why.contains("another certificate")),
        "{mismatched:?}"
    );

    tls.client_certificate(certificate, key).build().unwrap().submit(&job("sealed")).await.unwrap();
    assert_eq!(StandIn::start(&broker.url(), &namespace).await.receive_key().await, "sealed");
}

#[tokio::test]
async fn the_wrong_scheme_for_a_port_is_named() {
    let broker = private_broker().await;
    let swapped = [
        (broker.tls_url().replace("amqps:", "amqp:"), "amqps"),
        (broker.url().replace("amqp:", "amqps:"), "amqp"),
    ];
    for (url, right) in swapped {
        let error = client(&url, &namespace()).connect(PATIENCE).await.unwrap_err();
        assert!(error.to_string().ends_with(&format!("write {right}://")), "{error:?}");
    }
}

#[tokio::test]
async fn a_user_who_may_only_publish_submits_and_waits_once_the_topology_exists() {
    let (broker, namespace) = (private_broker().await, namespace());
    broker.ctl(&["add_user", "portal", "secret"]).await;
    broker.ctl(&["set_permissions", "portal", "^$", &format!(r"^{namespace}\.jobs$"), "^$"]).await;
    let portal = client(&broker.url().replace("guest:guest", "portal:secret"), &namespace);

    let too_early = portal.clone().patience(IMPATIENT).build().unwrap().submit(&job("early")).await;
    assert!(
        matches!(&too_early, Err(Error::Unreachable(why)) if why.contains("no exchange")),
        "{too_early:?}"
    );

    client(&broker.url(), &namespace).connect(PATIENCE).await.unwrap();
    let mut worker = StandIn::start(&broker.url(), &namespace).await;
    let client = portal.clone().build().unwrap();
    let result = client.submit_all_and_wait(&[job("k")]).unwrap().remove(0);
    let received = worker.receive().await;
    assert_eq!(received.properties.user_id(), &Some("portal".into()));
    worker.answer(&received, "succeeded", json!({})).await;
    assert_eq!(within("the result", result).await.unwrap().status, Status::Succeeded);

    assert!(matches!(client.subscribe(["#"]).await, Err(Error::Refused(_))));
    let elsewhere = portal.namespace(super::rig::namespace()).build().unwrap();
    assert!(matches!(elsewhere.submit(&job("k")).await, Err(Error::Refused(_))));
}

#[tokio::test]
async fn a_full_queue_is_waited_out_or_named_as_the_cause() {
    let (broker, namespace) = (private_broker().await, namespace());
    let limit = r#"{"max-length": 5, "overflow": "reject-publish"}"#;
    broker.ctl(&["set_policy", "small", &format!("^{}$", namespace.intake()), limit]).await;
    let impatient = client(&broker.url(), &namespace).patience(IMPATIENT).build().unwrap();
    until_true("a refusal", async || {
        matches!(impatient.submit(&job("filler")).await, Err(Error::Refused(why)) if why.contains("full"))
    })
    .await;

    let proxy = Proxy::start(&broker.url()).await;
    let patient = client(&proxy.url(), &namespace).build().unwrap();
    let confirm = patient.submit_all(&[job("patient")]).unwrap().remove(0);
    until_true("a second try", async || proxy.accepted() > 1).await;
    let mut worker = StandIn::start(&broker.url(), &namespace).await;
    while worker.receive_key().await != "patient" {}
    confirm.await.unwrap();
}
