//! Signed webhooks.

use std::{collections::BTreeSet, sync::Mutex};

use lapin::BasicProperties;
use serde_json::{Value, json};
use tokio::process::Command;
use vmjobs_tests::{site::Site, wait::until_true};

use super::rig::{Api, CLIENTS, Lab, Receiver, output_of, reset, tools, with};

const SECRETS: [&str; 2] =
    ["whsec_dGhlIG9sZCBzZWNyZXQgb2YgdGhpcyB0ZXN0", "whsec_dGhlIG5ldyBzZWNyZXQgb2YgdGhpcyB0ZXN0"];

async fn endpoint(site: &mut Site, name: &str, answer: fn(usize, &[u8]) -> Option<u16>) -> Receiver {
    let receiver = Receiver::start(answer).await;
    site.set(&format!("webhooks.{name}.url"), &*receiver.url)
        .set(&format!("webhooks.{name}.secret"), SECRETS.to_vec());
    receiver
}

fn events(receiver: &Receiver) -> Vec<Value> {
    receiver.received().iter().map(|(_, body)| serde_json::from_slice(body).unwrap()).collect()
}

fn count(receiver: &Receiver, key: &str) -> usize {
    events(receiver).iter().filter(|event| event["data"]["key"] == key).count()
}

async fn arrival(receiver: &Receiver, key: &str, times: usize) {
    until_true(&format!("{key} to arrive {times} times"), async || count(receiver, key) >= times).await;
}

#[tokio::test]
async fn the_reference_library_accepts_the_signature_with_either_secret() {
    let Some(tools) = tools() else { return };
    let mut lab = Lab::new("").await;
    let receiver = endpoint(&mut lab.site, "billing", |_, _| Some(204)).await;
    let worker = lab.site.worker().await;
    let result = Api::of(&worker).post("/v1/jobs?wait=80s", reset("ü.1", "web-1")).await.expect(200);
    arrival(&receiver, "ü.1", 1).await;
    assert_eq!(events(&receiver), [result]);

    let (headers, body) = receiver.received().remove(0);
    let headers: Value =
        headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
    let verify = "import json, sys, standardwebhooks\n\
                  headers, body, *secrets = sys.argv[1:]\n\
                  for secret in secrets: print(standardwebhooks.Webhook(secret).verify(body, json.loads(headers))['id'])";
    let mut python = Command::new(tools.join("venv/bin/python"));
    python.args(["-c", verify, &headers.to_string(), str::from_utf8(&body).unwrap()]).args(SECRETS);
    assert_eq!(
        output_of(&mut python).await,
        format!("{}\n", headers["webhook-id"].as_str().unwrap()).repeat(2)
    );
}

#[tokio::test]
async fn an_event_is_retried_under_one_id_and_outlives_the_worker_that_was_sending_it() {
    let mut lab = Lab::new("").await;
    let answers =
        |earlier: usize, _: &[u8]| [Some(500), Some(302), None].get(earlier).copied().unwrap_or(Some(200));
    let receiver = endpoint(&mut lab.site, "billing", answers).await;
    let worker = lab.site.worker().await;
    Api::of(&worker).run(reset("k", "web-1")).await;
    arrival(&receiver, "k", 3).await;
    worker.kill().await;

    let worker = lab.site.worker().await;
    let delivered = r#"vmjobs_webhook_events_total{outcome="delivered""#;
    until_true("the delivery", async || worker.metric(delivered).await >= 1.0).await;
    let received = receiver.received();
    assert!(received.len() >= 4);
    assert!(received.iter().all(
        |(headers, body)| headers["webhook-id"] == received[0].0["webhook-id"] && *body == received[0].1
    ));
}

#[tokio::test]
async fn an_endpoint_that_is_silent_gone_or_refuses_one_event_delays_nothing_else() {
    let mut lab = Lab::new("").await;
    let silent = endpoint(&mut lab.site, "silent", |_, _| None).await;
    let gone = endpoint(&mut lab.site, "gone", |_, _| Some(410)).await;
    let choosy =
        |_, body: &[u8]| Some(if String::from_utf8_lossy(body).contains("poison") { 400 } else { 200 });
    let choosy = endpoint(&mut lab.site, "choosy", choosy).await;
    let worker = lab.site.worker().await;
    let api = Api::of(&worker);

    api.run(reset("poison", "web-1")).await;
    tokio::join!(arrival(&silent, "poison", 1), arrival(&choosy, "poison", 2), worker.logged("answered 410"));
    api.run(reset("next", "web-1")).await;
    arrival(&choosy, "next", 1).await;
    assert_eq!(gone.received().len(), 1);
    let plain = lab.site.plain().await;
    until_true("both events to wait for a restart", async || plain.depth("webhook.gone").await == 2).await;
}

#[tokio::test]
async fn a_new_event_waits_for_no_retry() {
    const REFUSED: usize = 60;
    let mut lab = Lab::new("").await;
    // Each retry is due at once, and then keeps its place for seconds because the endpoint does not answer.
    let answers = |_, body: &[u8]| {
        static SEEN: Mutex<BTreeSet<Vec<u8>>> = Mutex::new(BTreeSet::new());
        let is_new = SEEN.lock().unwrap().insert(body.into());
        is_new.then_some(if String::from_utf8_lossy(body).contains("poison") { 400 } else { 200 })
    };
    let receiver = endpoint(&mut lab.site, "choosy", answers).await;
    let (worker, plain) = tokio::join!(lab.site.worker(), lab.site.plain());
    plain.submit_all((0..REFUSED).map(|number| json!({"key": format!("poison-{number}")}))).await;
    until_true("retries to queue up", async || plain.depth("webhook.choosy.again").await >= 20).await;

    plain.run(reset("next", "web-1")).await;
    let delivered = r#"vmjobs_webhook_events_total{outcome="delivered""#;
    until_true("the delivery", async || worker.metric(delivered).await == 1.0).await;
    assert_eq!(count(&receiver, "next"), 1);
    let retried = (0..REFUSED).filter(|number| count(&receiver, &format!("poison-{number}")) > 1).count();
    assert!(retried < REFUSED, "it came only after every retry");
}

#[tokio::test]
async fn an_endpoint_gets_only_its_events_and_none_that_a_producer_addresses_to_it() {
    let mut lab =
        Lab::new("[webhooks.near]\nevents = ['job.queued', 'job.rejected']\ntargets = ['lab']").await;
    let near = endpoint(&mut lab.site, "near", |_, _| Some(200)).await;
    let stale = endpoint(&mut lab.site, "stale", |_, _| Some(500)).await;
    let planner = endpoint(&mut lab.site, "planner", |_, _| Some(200)).await;
    lab.site.set("webhooks.stale.max_age", "1s").set("webhooks.planner.dry_runs", true);
    let (worker, plain) = tokio::join!(lab.site.worker(), lab.site.plain());

    plain.run(with(reset("dry", "web-2"), json!({"dry_run": true}))).await;
    arrival(&planner, "dry", 1).await;
    plain.run(with(reset("far", "web-2"), json!({"target": "far"}))).await;
    let to_endpoint =
        BasicProperties::default().with_reply_to(format!("{}.webhook.near", lab.site.namespace).into());
    plain.publish(with(reset("bad", "web-1"), json!({"action": 7})).to_string(), to_endpoint).await;
    plain.result("bad").await;
    plain.run(reset("near", "web-1")).await;
    tokio::join!(arrival(&near, "bad", 1), arrival(&near, "near", 1));
    let mut types: Vec<_> =
        events(&near).iter().map(|event| event["type"].as_str().unwrap().to_owned()).collect();
    types.sort();
    assert_eq!(types, ["vmjobs.job.queued", "vmjobs.job.rejected"]);

    let expired = r#"vmjobs_webhook_events_total{outcome="expired",webhook="stale""#;
    until_true("the worker to give up", async || worker.metric(expired).await >= 3.0).await;
    drop(stale);
}

#[tokio::test]
async fn an_endpoint_can_ask_for_steps_and_for_some_actions_and_clients() {
    let mut lab = Lab::new(CLIENTS).await;
    let panel = endpoint(&mut lab.site, "panel", |_, _| Some(200)).await;
    lab.site.set("webhooks.panel.events", vec!["job.step", "job.succeeded"]);
    lab.site.set("webhooks.panel.actions", vec!["reset"]).set("webhooks.panel.clients", vec!["portal"]);
    let (worker, plain) = tokio::join!(lab.site.worker(), lab.site.plain());
    let api = Api::of(&worker);
    api.by("admin").run(reset("another client", "web-1")).await;
    api.by("portal").run(with(reset("another action", "web-1"), json!({"action": "read"}))).await;
    api.by("portal").run(reset("wanted", "web-1")).await;

    arrival(&panel, "wanted", 2).await;
    until_true("the queue to empty", async || plain.depth("webhook.panel").await == 0).await;
    let mut types = events(&panel).iter().map(|event| event["type"].to_string()).collect::<Vec<_>>();
    types.sort();
    assert_eq!(types, [r#""vmjobs.job.step""#, r#""vmjobs.job.succeeded""#]);
}

#[tokio::test]
#[ignore = "it fills a queue with 100,000 messages"]
async fn events_that_a_full_queue_pushes_out_are_counted() {
    let mut lab = Lab::new("").await;
    let _gone = endpoint(&mut lab.site, "gone", |_, _| Some(410)).await;
    let (worker, plain) = tokio::join!(lab.site.worker(), lab.site.plain());
    plain.run(reset("first", "web-1")).await;
    worker.logged("answered 410").await;
    let (channel, queue) = (plain.channel().await, format!("{}.webhook.gone", lab.site.namespace));
    for _ in 0..100_000 {
        channel
            .basic_publish("".into(), queue.as_str().into(), Default::default(), b"", Default::default())
            .await
            .unwrap();
    }
    until_true("it to be full", async || plain.depth("webhook.gone").await >= 100_000).await;
    until_true("a drop to be counted", async || {
        Api::of(&worker).run(reset(&uuid::Uuid::new_v4().to_string(), "web-1")).await;
        worker.metric(r#"vmjobs_webhook_events_total{outcome="dropped""#).await > 0.0
    })
    .await;
}
