//! Whatever is in a message's properties, it is admitted, rejected or set aside, and the next job runs.

use std::collections::BTreeSet;

use fastrand::Rng;
use lapin::options::QueueDeclareOptions;
use serde_json::{Value, json};
use vmjobs_tests::{
    odd::{FRAME_BYTES, Fate, OddMessage, Properties, RawClient, field, not_a_job, odd_job, sized},
    servers::shared,
    site::Worker,
    wait::{until, until_true},
};

use super::lab::{Lab, act, assert_ended, assert_succeeded, snapshot, with};

async fn client() -> RawClient {
    RawClient::connect(&shared().amqp_url).await.unwrap()
}

async fn send(raw: &mut RawClient, lab: &Lab, properties: &Properties, body: impl AsRef<[u8]>) {
    let jobs = format!("{}.jobs", lab.site.namespace);
    assert!(raw.publish(&jobs, b"", properties, body.as_ref()).await.unwrap());
}

async fn take(raw: &mut RawClient, queue: &str) -> (Option<Vec<u8>>, Vec<u8>) {
    until(&format!("a message in {queue}"), async || raw.get(queue).await.unwrap()).await
}

fn body(job: Value) -> String {
    with(job, json!({"target": "lab"})).to_string()
}

#[track_caller]
fn assert_never_stopped(worker: &Worker) {
    assert!(!worker.log().contains("not admitting"), "{}", worker.log());
}

/// `VMJOBS_ODD_SEEDS=1000` tries more.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("VMJOBS_ODD_SEEDS").map_or(150, |count| count.parse().unwrap())
}

#[tokio::test]
async fn each_generated_message_is_admitted_rejected_or_set_aside() {
    let mut lab = Lab::new().await;
    lab.site.set("dead_length", 1_000_000);
    let ((worker, plain), mut raw) = tokio::join!(lab.start(), client());
    let (namespace, replies) = (&lab.site.namespace, format!("{}.replies", lab.site.namespace));
    let (channel, durable) = (plain.channel().await, QueueDeclareOptions::durable());
    channel.queue_declare(replies.as_str().into(), durable, Default::default()).await.unwrap();

    for seed in seeds() {
        let mut rng = Rng::with_seed(seed);
        let OddMessage { routing_key, mut properties, fate } = OddMessage::generate(&mut rng, namespace);
        let awaits_reply = properties.reply_to.is_none();
        properties.reply_to.get_or_insert(replies.clone().into());
        let (key, is_job) = (format!("seed-{seed}"), rng.bool());
        let sent = if is_job { body(act(&key, "web-1", "read")).into() } else { not_a_job(&mut rng) };
        let confirmed = raw.publish(&format!("{namespace}.jobs"), &routing_key, &properties, &sent).await;
        assert!(matches!(confirmed, Ok(true)), "seed {seed}: {confirmed:?}");

        let mut echoes = Vec::new();
        if is_job {
            let wanted = if fate == Fate::Admitted { "succeeded" } else { "rejected" };
            assert_eq!(plain.result(&key).await["status"], wanted, "seed {seed}");
        } else {
            let (correlation_id, kept) = take(&mut raw, &format!("{namespace}.dead")).await;
            assert!(kept == sent, "seed {seed}");
            echoes.push(correlation_id);
        }
        if awaits_reply {
            echoes.push(take(&mut raw, &replies).await.0);
        }
        for echo in echoes.iter().filter(|_| properties.correlation_id.is_some()) {
            assert_eq!(*echo, properties.correlation_id, "seed {seed}");
        }
    }
    assert_eq!(plain.depth("dead").await, 0);
    assert_never_stopped(&worker);
}

#[tokio::test]
async fn each_job_with_generated_values_is_admitted_or_rejected() {
    let lab = Lab::new().await;
    let ((worker, plain), mut raw) = tokio::join!(lab.start(), client());
    for seed in seeds() {
        let job = odd_job(&mut Rng::with_seed(seed), &format!("seed-{seed}"), "lab");
        send(&mut raw, &lab, &Properties::default(), job).await;
    }
    // The second is admitted only once the rejections of the first one's batch are out.
    for key in ["next", "last"] {
        assert_succeeded(&plain.run(act(key, "web-2", "reset")).await);
    }
    let events = plain.events();
    let heard = |status: &str| -> BTreeSet<_> {
        let with_status = events.iter().filter(|event| event["data"]["status"] == status);
        with_status.filter_map(|event| event["data"]["key"].as_str()).collect()
    };
    let (admitted, rejected) = (heard("queued"), heard("rejected"));
    for key in seeds().map(|seed| format!("seed-{seed}")) {
        assert!(admitted.contains(&*key) != rejected.contains(&*key), "{key}");
    }
    assert!(admitted.len() > 1 && !rejected.is_empty());
    assert_never_stopped(&worker);
}

#[tokio::test]
async fn nothing_that_is_put_in_the_workers_other_queues_stops_them() {
    let mut lab = Lab::new().await;
    // No event is about this target, so the endpoint is never called.
    lab.site.set("webhooks.hook.url", lab.sim.url()).set("webhooks.hook.targets", vec!["none"]);
    lab.site.set("webhooks.hook.secret", "whsec_dGhlIG9sZCBzZWNyZXQgb2YgdGhpcyB0ZXN0");
    let ((worker, plain), mut raw) = tokio::join!(lab.start(), client());
    let namespace = &lab.site.namespace;
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let (odd, junk) = (OddMessage::generate(&mut rng, namespace), not_a_job(&mut rng));
        for queue in ["audit", "dead", "webhook.hook", "webhook.hook.again"] {
            let queue = format!("{namespace}.{queue}");
            assert!(raw.publish("", queue.as_bytes(), &odd.properties, &junk).await.unwrap(), "seed {seed}");
        }
    }
    until_true("the audit to set its share aside", async || plain.depth("dead").await == 40).await;
    let listing: Value = serde_json::from_str(&worker.get("/v1/dead").await.1).unwrap();
    assert_eq!(listing["messages"].as_array().unwrap().len(), 40);
    for queue in ["webhook.hook", "webhook.hook.again"] {
        until_true("the webhook's queues to empty", async || plain.depth(queue).await == 0).await;
    }
    assert_succeeded(&plain.run(act("next", "web-1", "reset")).await);
    assert_never_stopped(&worker);
    assert!(!worker.log().contains("not sending events"), "{}", worker.log());
}

#[tokio::test]
async fn a_message_that_fills_its_frame_or_is_far_too_large_is_set_aside() {
    let lab = Lab::new().await;
    let ((worker, plain), mut raw) = tokio::join!(lab.start(), client());
    let (dead, mut full) = (format!("{}.dead", lab.site.namespace), Properties::default());
    full.headers = field("small", &sized(b'S', "kept"));
    let room = FRAME_BYTES - 8 - full.encode(0).len() - field("big", &sized(b'S', "")).len();
    full.headers.extend(field("big", &sized(b'S', vec![b'b'; room])));
    send(&mut raw, &lab, &full, "no job").await;
    let headers = plain.take(&dead).await.properties.headers().clone().unwrap();
    assert!(headers.contains_key("small") && !headers.contains_key("big"));

    let padding = "x".repeat(3 << 20);
    send(&mut raw, &lab, &full, format!(r#"{{"key": "huge", "padding": "{padding}"}}"#)).await;
    send(&mut raw, &lab, &full, &padding).await;
    send(&mut raw, &lab, &full, body(act("next", "web-1", "reset"))).await;
    assert_ended(&plain.result("huge").await, "rejected", "invalid_job");
    assert_eq!(take(&mut raw, &dead).await.1.len(), 1152 << 10);
    assert_succeeded(&plain.result("next").await);
    assert_never_stopped(&worker);
}

#[tokio::test]
async fn a_job_with_a_priority_or_an_expiration_is_rejected_and_the_others_keep_their_order() {
    let lab = Lab::new().await;
    let ((first, plain), mut raw) = tokio::join!(lab.start(), client());
    // The broker reorders only what waits.
    first.terminate().await;
    let priorities = [None, Some(0), Some(4), Some(9), Some(5), None];
    let job = |index: usize| body(snapshot(&format!("k{index}"), "web-1", &format!("s{index}")));
    for (index, priority) in priorities.into_iter().enumerate() {
        send(&mut raw, &lab, &Properties { priority, ..Properties::default() }, job(index)).await;
    }
    let expiring = Properties { expiration: Some(b"3600000".into()), ..Properties::default() };
    send(&mut raw, &lab, &expiring, job(6)).await;

    let _second = lab.site.worker().await;
    for (key, property) in [("k3", "`priority`"), ("k4", "`priority`"), ("k6", "`expiration`")] {
        let result = plain.result(key).await;
        assert_ended(&result, "rejected", "invalid_job");
        assert!(result["error"]["message"].as_str().unwrap().contains(property), "{result}");
    }
    assert_succeeded(&plain.result("k5").await);
    let started = plain.events().into_iter().filter(|event| event["type"] == "vmjobs.job.running");
    let started: Vec<_> = started.map(|event| event["data"]["key"].clone()).collect();
    assert_eq!(started, ["k0", "k1", "k2", "k5"]);

    // A job that has run is not called rejected, and a rejected one can be sent again.
    send(&mut raw, &lab, &expiring, job(0)).await;
    assert_succeeded(&plain.result_where("k0", |result| result["replayed"] == true).await);
    send(&mut raw, &lab, &Properties::default(), job(3)).await;
    assert_succeeded(&plain.result_where("k3", |result| result["status"] != "rejected").await);
}

#[tokio::test]
async fn the_dead_queue_keeps_only_its_latest() {
    let mut lab = Lab::new().await;
    lab.site.set("dead_length", 3);
    let ((_worker, plain), mut raw) = tokio::join!(lab.start(), client());
    for number in 0..40 {
        send(&mut raw, &lab, &Properties::default(), number.to_string()).await;
    }
    // The second is admitted only once the first one's batch is done with.
    for key in ["next", "last"] {
        plain.run(act(key, "web-1", "read")).await;
    }
    let (dead, mut kept) = (format!("{}.dead", lab.site.namespace), Vec::new());
    while let Some((_, body)) = raw.get(&dead).await.unwrap() {
        kept.push(String::from_utf8(body).unwrap());
    }
    assert_eq!(kept, ["37", "38", "39"]);
}
