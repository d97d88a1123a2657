//! Server-sent events.

use serde_json::{Value, json};
use vmjobs_tests::servers::{self, Proxy};

use super::rig::{Api, CLIENTS, Lab, reset, with};

#[tokio::test]
async fn a_stream_carries_what_it_asked_for_and_its_client_may_see_from_any_worker() {
    let (lab, _worker, api) = Lab::start(&format!("metrics_interval = '100ms'\n{CLIENTS}")).await;
    let other = lab.site.worker().await;
    let (admin, elsewhere) = (api.by("admin"), Api::of(&other));
    let mut portal = elsewhere.by("portal").events("").await;
    let mut results = elsewhere.by("admin").events("?status=succeeded&status=failed").await;
    let mut on_lab = admin.events("?target=lab").await;
    let mut everything = admin.events("").await;
    while everything.next().await.unwrap()["type"] != "vmjobs.worker.metrics" {}

    admin.run(with(reset("far", "web-2"), json!({"target": "far", "batch": {"id": "theirs"}}))).await;
    admin.run(with(reset("near", "web-1"), json!({"batch": {"id": "ours"}}))).await;
    admin.run(reset("last", "web-1")).await;

    let told = |events: Vec<Value>, kind: &str| {
        let about = events.into_iter().filter(|event| event["type"].as_str().unwrap().starts_with(kind));
        let mut names: Vec<_> =
            about.map(|event| event["data"].get("key").unwrap_or(&event["subject"]).clone()).collect();
        names.dedup();
        names
    };
    let seen = portal.until_result("last").await;
    assert_eq!(told(seen.clone(), "vmjobs.job"), ["near", "last"]);
    assert_eq!(told(seen.clone(), "vmjobs.batch"), ["ours"]);
    assert!(told(seen, "vmjobs.worker").is_empty());
    assert_eq!(told(on_lab.until_result("last").await, ""), ["near", "last"]);
    let seen = results.until_result("last").await;
    assert!(seen.iter().all(|event| event["type"] == "vmjobs.job.succeeded"));
    assert_eq!(told(seen, ""), ["far", "near", "last"]);
}

#[tokio::test]
async fn a_reader_that_has_stopped_holds_up_no_job_and_no_other_reader() {
    let (lab, _worker, api) = Lab::start("").await;
    let (plain, _stopped) = (lab.site.plain().await, api.events("").await);
    let mut reading = api.events("").await;

    // 8 MB, which is more than a socket's buffers hold.
    let padding = json!({
        "specversion": "1.0", "id": "1", "source": "/test", "type": "padding", "time": "2030-01-01T00:00:00Z",
        "data": "x".repeat(100_000),
    });
    let (channel, body) = (plain.channel().await, padding.to_string());
    for _ in 0..80 {
        let (events, options) = (format!("{}.events", lab.site.namespace), Default::default());
        let sent = channel.basic_publish(
            events.into(),
            "other".into(),
            options,
            body.as_bytes(),
            Default::default(),
        );
        sent.await.unwrap().await.unwrap();
    }
    let (result, events) = tokio::join!(api.run(reset("last", "web-1")), reading.until_result("last"));
    assert_eq!(result["status"], "succeeded");
    assert_eq!(events.iter().filter(|event| event["type"] == "padding").count(), 80);
}

#[tokio::test]
async fn listeners_share_one_subscription_and_their_streams_end_when_it_breaks() {
    let broker = Proxy::start(&servers::shared().amqp_url).await;
    let (_lab, worker, api) = Lab::start(&format!("amqp_url = '{}'", broker.url())).await;
    assert_eq!(broker.accepted(), 3, "an idle worker only admits, audits and publishes");
    let streams = [api.events("").await, api.events("").await];
    assert_eq!(broker.accepted(), 4);

    broker.cut();
    for mut stream in streams {
        while stream.next().await.is_some() {}
    }
    let mut stream = api.events("").await;
    worker.ready().await;
    api.run(reset("k", "web-1")).await;
    stream.until_result("k").await;
    assert!(worker.terminate().await.success());
}
