//! Each result of a job reaches its `reply_to`, or is known not to have.

use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde_json::{Value, json};
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::{
    site::{Plain, Worker},
    wait::until,
};

use super::lab::{Lab, act, declare, with};

const GIVEN_UP: &str = r#"vmjobs_unpublished_messages_total{kind="reply"}"#;

async fn declare_bounded(plain: &Plain, queue: &str, length: i32) {
    let mut arguments = FieldTable::default();
    arguments.insert("x-max-length".into(), AMQPValue::LongInt(length));
    arguments.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    declare(plain, queue, arguments).await;
}

async fn submit(plain: &Plain, key: &str, vm: &str, reply_to: &str) {
    let job = with(act(key, vm, "reset"), json!({"target": "lab", "metadata": {"order": key}}));
    let properties =
        BasicProperties::default().with_reply_to(reply_to.into()).with_correlation_id(key.into());
    plain.publish(job.to_string(), properties).await;
}

/// The next reply, as `key status`.
async fn next(plain: &Plain, queue: &str) -> String {
    let reply = plain.take(queue).await;
    let data = serde_json::from_slice::<Value>(&reply.data).unwrap()["data"].take();
    let key = data["key"].as_str().unwrap();
    assert_eq!(reply.properties.correlation_id().as_ref().map(|id| id.as_str()), Some(key));
    assert_eq!(data["metadata"]["order"], key, "it is whole: {data}");
    format!("{key} {}", data["status"].as_str().unwrap())
}

fn refuse_one_write(lab: &Lab) {
    lab.sim.controls.faults.add(Rule::new(Fault::error(400, "refused")).writes().times(1));
}

async fn why_lost(worker: &Worker, key: &str) -> Value {
    until("the loss to show in the timeline", async || {
        let job: Value = serde_json::from_str(&worker.get(&format!("/v1/jobs/{key}")).await.1).unwrap();
        let lost = job["timeline"].as_array()?.iter().find(|moment| moment["what"] == "reply_lost");
        Some(lost?["detail"].clone())
    })
    .await
}

#[tokio::test]
async fn the_results_after_retry_and_resolve_reach_every_sender() {
    let mut lab = Lab::new().await;
    lab.site.set("task_timeout", "2s");
    let (worker, plain) = lab.start().await;
    let (first, second) = (plain.reply_queue().await, plain.reply_queue().await);
    refuse_one_write(&lab);
    submit(&plain, "order", "web-1", &first).await;
    assert_eq!(next(&plain, &first).await, "order failed");
    submit(&plain, "order", "web-1", &second).await;
    assert_eq!(next(&plain, &second).await, "order failed");
    assert_eq!(worker.post("/v1/jobs/order/retry", &json!({})).await.0, 200);
    assert_eq!([next(&plain, &first).await, next(&plain, &second).await], ["order succeeded"; 2]);

    let task = lab.sim.controls.tasks.hold_next();
    submit(&plain, "slow", "web-2", &first).await;
    assert_eq!(next(&plain, &first).await, "slow in_doubt");
    task.finish();
    assert_eq!(worker.post("/v1/jobs/slow/resolve", &json!({"as": "succeeded"})).await.0, 200);
    assert_eq!(next(&plain, &first).await, "slow succeeded");
    until("all to be counted", async || {
        (worker.metric("vmjobs_jobs_finished_total").await == 4.0).then_some(())
    })
    .await;
    assert_eq!(worker.metric("vmjobs_results_total").await, 3.0, "a verdict is no new success or fault");
}

#[tokio::test]
async fn a_full_queue_gets_every_reply_as_it_has_room_also_from_another_worker() {
    let lab = Lab::new().await;
    let ((worker, plain), queue) = (lab.start().await, format!("{}.full", lab.site.namespace));
    declare_bounded(&plain, &queue, 2).await;
    let expected: Vec<_> = (1..=6).map(|number| format!("{number} succeeded")).collect();
    for number in 1..=6 {
        submit(&plain, &number.to_string(), &format!("web-{number}"), &queue).await;
        plain.result(&number.to_string()).await;
    }
    worker.terminate().await;

    let worker = lab.site.worker().await;
    let mut replies = std::collections::BTreeSet::new();
    while replies.len() < 6 {
        replies.insert(next(&plain, &queue).await);
    }
    assert_eq!(Vec::from_iter(replies), expected);
    assert_eq!(worker.metric(GIVEN_UP).await, 0.0);
}

#[tokio::test]
async fn a_queue_that_comes_late_gets_a_jobs_results_in_their_order() {
    let lab = Lab::new().await;
    let ((worker, plain), queue) = (lab.start().await, format!("{}.late", lab.site.namespace));
    refuse_one_write(&lab);
    submit(&plain, "order", "web-1", &queue).await;
    plain.result("order").await;
    worker.post("/v1/jobs/order/retry", &json!({})).await;
    plain.result_where("order", |result| result["status"] == "succeeded").await;

    declare_bounded(&plain, &queue, 1).await;
    assert_eq!([next(&plain, &queue).await, next(&plain, &queue).await], ["order failed", "order succeeded"]);
}

#[tokio::test]
async fn a_reply_that_no_queue_takes_in_time_shows_in_the_timeline_and_a_metric() {
    let mut lab = Lab::new().await;
    lab.site.set("reply_timeout", "1s");
    let (worker, plain) = lab.start().await;
    let ([full, mistyped], good) = (
        ["full", "mistyped"].map(|name| format!("{}.{name}", lab.site.namespace)),
        plain.reply_queue().await,
    );
    declare_bounded(&plain, &full, 0).await;
    for (key, vm, queue) in
        [("refused", "web-1", &full), ("unrouted", "web-2", &mistyped), ("heard", "web-3", &good)]
    {
        submit(&plain, key, vm, queue).await;
    }
    assert_eq!(next(&plain, &good).await, "heard succeeded");
    assert_eq!(why_lost(&worker, "refused").await, format!("{full}: the queue refused it"));
    assert_eq!(why_lost(&worker, "unrouted").await, format!("{mistyped}: there is no such queue"));
    until("both to be counted", async || (worker.metric(GIVEN_UP).await == 2.0).then_some(())).await;
}
