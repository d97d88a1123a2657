//! The library, while the broker behaves.

use futures::{StreamExt, future::try_join_all};
use lapin::types::AMQPValue;
use serde_json::json;
use vmjobs::{Client, Error, Namespace, Notice, Status};
use vmjobs_schemas::Code;
use vmjobs_tests::{
    servers::shared,
    wait::{PATIENCE, within},
};

use super::rig::{StandIn, client, event, job, namespace, numbered_jobs};

async fn start() -> (Client, StandIn, Namespace) {
    let (url, namespace) = (&shared().amqp_url, namespace());
    let client = client(url, &namespace).connect(PATIENCE).await.unwrap();
    (client, StandIn::start(url, &namespace).await, namespace)
}

#[tokio::test]
async fn a_job_sent_before_any_worker_is_kept_with_its_sender_and_trace() {
    const TRACE: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let (url, namespace) = (&shared().amqp_url, namespace());
    let client = client(url, &namespace).build().unwrap();
    client.with_traceparent(TRACE).submit(&job("early")).await.unwrap();
    client.close().await;

    let received = StandIn::start(url, &namespace).await.receive().await;
    let properties = received.properties;
    assert_eq!(received.job, job("early"));
    assert_eq!(properties.delivery_mode(), &Some(2));
    assert_eq!(properties.user_id(), &Some("guest".into()));
    assert!(
        properties.timestamp().unwrap().abs_diff(jiff::Timestamp::now().as_second().unsigned_abs()) < 600
    );
    assert_eq!(properties.reply_to(), &None);
    let headers = properties.headers().as_ref().unwrap().inner();
    assert_eq!(headers.get("traceparent"), Some(&AMQPValue::LongString(TRACE.into())));
}

#[tokio::test]
async fn many_jobs_arrive_once_each_in_the_order_of_the_calls() {
    let (client, mut worker, _) = start().await;
    let jobs = numbered_jobs(1500);
    let confirms = jobs.chunks(700).flat_map(|call| client.clone().submit_all(call).unwrap());
    try_join_all(confirms).await.unwrap();
    for job in jobs {
        assert_eq!(worker.receive().await.job, job);
    }
}

#[tokio::test]
async fn a_call_with_an_invalid_job_sends_none() {
    let (client, mut worker, _) = start().await;
    let mut invalid = job("invalid");
    invalid.vm = None;
    let refusal = client.submit_all(&[job("valid"), invalid]).unwrap_err();
    assert!(matches!(&refusal, Error::InvalidJob { key, .. } if key.as_str() == "invalid"), "{refusal}");
    client.submit(&job("later")).await.unwrap();
    assert_eq!(worker.receive_key().await, "later");
}

#[tokio::test]
async fn two_jobs_under_one_key_each_get_their_own_result() {
    let (client, mut worker, _) = start().await;
    // These even have the same digest.
    let jobs = ["first", "second"].map(|password| {
        let spec = json!({"cloud_init": {"password": password}});
        let job = json!({"key": "same", "target": "lab", "vm": "web-1", "action": "update", "spec": spec});
        vmjobs::Job::from_value(job).unwrap()
    });
    let results = client.submit_all_and_wait(&jobs).unwrap();
    let (first, second) = (worker.receive().await, worker.receive().await);
    worker.answer(&first, "running", json!({})).await;
    worker.reply(&first, &json!("no event")).await;
    worker.answer(&second, "rejected", json!({"error": {"code": "key_conflict", "message": "taken"}})).await;
    worker.answer(&first, "succeeded", json!({})).await;

    let results = within("both results", try_join_all(results)).await.unwrap();
    assert_eq!(results[0].status, Status::Succeeded);
    assert_eq!(results[1].outcome.error.as_ref().unwrap().code, Code::KeyConflict);
}

#[tokio::test]
async fn a_result_is_recognised_from_a_worker_that_digests_in_another_way() {
    let (client, mut worker, _) = start().await;
    let result = client.submit_all_and_wait(&[job("k")]).unwrap().remove(0);
    drop(client);
    let received = worker.receive().await;
    worker.answer(&received, "failed", json!({"digest": "v2:other"})).await;
    assert_eq!(within("the result", result).await.unwrap().status, Status::Failed);
}

#[tokio::test]
async fn closing_ends_the_waiting_of_every_clone() {
    let (client, mut worker, _) = start().await;
    let result = client.submit_all_and_wait(&[job("k")]).unwrap().remove(0);
    worker.receive().await;
    client.clone().close().await;
    assert!(matches!(result.await, Err(Error::Closed)));
    assert!(matches!(client.submit(&job("late")).await, Err(Error::Closed)));
}

#[tokio::test]
async fn a_subscription_yields_only_events_that_fit_its_patterns() {
    let (client, worker, _) = start().await;
    let mut notices = client.subscribe(["job.failed.*"]).await.unwrap();
    worker.announce("job.succeeded.lab", &event(&job("other"), "succeeded", json!({}))).await;
    worker.announce("job.failed.lab", &json!("no event")).await;
    worker.announce("job.failed.lab", &event(&job("wanted"), "failed", json!({}))).await;
    let notice = within("an event", notices.next()).await.unwrap().unwrap();
    assert!(matches!(&notice, Notice::Event(event) if event.result().unwrap().key.as_str() == "wanted"));

    assert!(matches!(client.subscribe(["x".repeat(256)]).await, Err(Error::Settings(_))));
}

#[tokio::test]
async fn a_wrong_password_is_refused_without_retries_and_never_shown() {
    let url = shared().amqp_url.replace("guest:guest", "guest:hunter2");
    let builder = client(&url, &namespace());
    let refusal = within("the refusal", builder.clone().connect(PATIENCE * 2)).await.unwrap_err();
    assert!(matches!(refusal, Error::Refused(_)), "{refusal:?}");
    let shown = format!("{refusal} {refusal:?} {builder:?} {:?}", builder.clone().build());
    assert!(shown.contains("127.0.0.1") && !shown.contains("hunter2"), "{shown}");
}
