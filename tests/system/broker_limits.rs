//! A RabbitMQ whose limits and policies work against us.

use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};
use serde_json::{Value, json};
use vmjobs_tests::{
    odd::{Properties, RawClient, field, sized},
    servers::{Broker, BrokerOptions, Redis},
    site::{Plain, Worker},
    wait::until_true,
};

use super::lab::{Lab, act, assert_ended, assert_succeeded, declare, with, worker_command};

const MAX_MESSAGE_SIZE: usize = 20_000;

/// One test, since a broker takes many seconds to start.
#[tokio::test]
async fn no_limit_policy_or_reply_queue_stops_the_jobs() {
    let config =
        vec![format!("max_message_size = {MAX_MESSAGE_SIZE}"), "management.tcp.ip = 127.0.0.1".into()];
    let broker = Broker::start_with(BrokerOptions { config, tls: false }).await;
    let (mut lab, redis) = tokio::join!(Lab::new(), Redis::start());
    lab.site.set("redis_url", redis.url());
    lab.site.set("amqp_url", broker.url()).set("namespace", "vmjobs").namespace = "vmjobs".into();
    lab.site.set("amqp_management_url", broker.management_url());
    let (worker, plain) = lab.start().await;
    let (status, report) = worker_command(&lab, &["check"]).await;
    assert!(status == 0 && report.contains("waits in vmjobs.intake gets no result"), "{report}");

    a_result_that_is_too_large_comes_shortened(&lab, &worker, &plain).await;
    a_reply_that_is_refused_comes_shortened(&plain).await;
    a_job_over_http_that_is_too_large_is_told_so(&worker).await;

    declare(&plain, "stuck", FieldTable::default()).await;
    let idle = set_policy("idle", r"^vmjobs\.epoch$", &json!({"expires": 86_400_000}), &json!(0));
    let refusing =
        set_policy("refusing", r"^vmjobs\.marks$", &json!({"overflow": "reject-publish"}), &json!(0));
    let changes = [shipped_policy_of_intake(), full_queues(), refusing, idle, suspend("stuck")];
    broker.ctl(&["eval", &changes.join(", ")]).await;
    let (status, report) = worker_command(&lab, &["check"]).await;
    assert!(
        status == 1 && report.contains("FAILED  RabbitMQ: a policy gives vmjobs.epoch `expires"),
        "{report}"
    );
    assert!(report.contains("warning RabbitMQ: a policy gives vmjobs.results"), "{report}");
    assert!(!report.contains("vmjobs.intake"), "{report}");

    a_reply_queue_that_never_confirms_holds_up_no_other(&plain).await;
    full_queues_stop_nothing_and_repeat_nothing(&worker, &plain).await;
    assert_eq!(lab.effects("web-3"), ["reset"; 6]);
    assert!(!worker.log().contains("not admitting"), "{}", worker.log());

    worker.terminate().await;
    a_job_that_expires_while_no_worker_runs_is_rejected(&lab, &broker, &plain).await;
}

async fn a_result_that_is_too_large_comes_shortened(lab: &Lab, worker: &Worker, plain: &Plain) {
    let description = "d".repeat(MAX_MESSAGE_SIZE);
    lab.sim.set_config(101, "description", Some(&description));
    let replies = plain.reply_queue().await;
    submit(plain, with(act("large", "web-1", "stop"), json!({"metadata": {"order": 7}})), &replies).await;

    let (kept, reply) = (plain.take("vmjobs.results").await, plain.take(&replies).await);
    for result in [plain.result("large").await, data(&kept.data), data(&reply.data)] {
        assert_succeeded(&result);
        assert_eq!((&result["omitted"], &result["state"]), (&json!(["state"]), &Value::Null), "{result}");
        assert_eq!(
            (&result["changes"][0]["path"], &result["metadata"]["order"]),
            (&json!("power"), &json!(7))
        );
    }
    assert_eq!(kept.routing_key.as_str(), "job.succeeded.lab");
    assert!(worker.get("/v1/jobs/large").await.1.contains(&description));
    assert_eq!(plain.run(act("small", "web-2", "reset")).await["omitted"], Value::Null);
}

async fn a_reply_that_is_refused_comes_shortened(plain: &Plain) {
    let mut small = FieldTable::default();
    small.insert("x-max-length-bytes".into(), AMQPValue::LongInt(5000));
    small.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    declare(plain, "small", small).await;
    let job = with(act("refused", "web-2", "read"), json!({"metadata": {"note": "n".repeat(6000)}}));
    submit(plain, job, "small").await;
    let reply = data(&plain.take("small").await.data);
    assert_succeeded(&reply);
    assert!(reply["omitted"].as_array().unwrap().contains(&json!("metadata")), "{reply}");
}

async fn a_job_over_http_that_is_too_large_is_told_so(worker: &Worker) {
    let post = async |key, size| {
        let more = json!({"target": "lab", "expect": {"labels": {"a": "x".repeat(size)}}});
        worker.post("/v1/jobs", &with(act(key, "web-2", "read"), more)).await
    };
    for _before_and_after_the_limit_is_known in 0..2 {
        let (status, problem) = post("huge", MAX_MESSAGE_SIZE).await;
        assert!(status == 400 && problem.contains("max_message_size"), "{status}: {problem}");
    }
    assert!(post("tiny", 1).await.0 < 300);
}

async fn a_reply_queue_that_never_confirms_holds_up_no_other(plain: &Plain) {
    let replies = plain.reply_queue().await;
    for round in 0..3 {
        submit(plain, act(&format!("stuck-{round}"), "web-2", "read"), "stuck").await;
        plain.result(&format!("stuck-{round}")).await;
        submit(plain, act(&format!("heard-{round}"), "web-2", "read"), &replies).await;
        let wanted = format!("heard-{round}");
        until_true("the reply", async || data(&plain.take(&replies).await.data)["key"] == *wanted).await;
    }
}

async fn full_queues_stop_nothing_and_repeat_nothing(worker: &Worker, plain: &Plain) {
    // A quorum queue takes a little more than its length.
    for round in 0..6 {
        plain.publish("no job", BasicProperties::default()).await;
        assert_succeeded(&plain.run(act(&format!("full-{round}"), "web-3", "reset")).await);
    }
    assert!(worker.metric("vmjobs_results_dropped_total").await > 0.0);
    assert!(worker.metric(r#"vmjobs_unpublished_messages_total{kind="dead"}"#).await > 0.0);
    for round in 0..6 {
        assert_eq!(plain.results(&format!("full-{round}")).len(), 1);
    }
}

async fn a_job_that_expires_while_no_worker_runs_is_rejected(lab: &Lab, broker: &Broker, plain: &Plain) {
    let replies = plain.reply_queue().await;
    // It passes through the audit queue, where it must not be taken for a copy that a worker made.
    let held = json!({"v": 1, "key": "expired", "digest": "v1:0", "admitted": 1, "origin": {}}).to_string();
    let properties = Properties {
        expiration: Some(b"1".into()),
        reply_to: Some(replies.clone().into()),
        headers: field("vmjobs-held", &sized(b'S', held)),
        ..Properties::default()
    };
    let job = with(act("expired", "web-4", "reset"), json!({"target": "lab"})).to_string();
    let mut raw = RawClient::connect(&broker.url()).await.unwrap();
    assert!(raw.publish("vmjobs.jobs", b"", &properties, job.as_bytes()).await.unwrap());
    until_true("it to expire", async || plain.depth("intake").await == 0).await;

    let _worker = lab.site.worker().await;
    for result in [plain.result("expired").await, data(&plain.take(&replies).await.data)] {
        assert_ended(&result, "rejected", "invalid_job");
        assert!(result["error"]["message"].as_str().unwrap().contains("(expired)"), "{result}");
    }
    assert!(lab.effects("web-4").is_empty());
}

async fn submit(plain: &Plain, job: Value, reply_to: &str) {
    let job = with(job, json!({"target": "lab"})).to_string();
    plain.publish(job, BasicProperties::default().with_reply_to(reply_to.into())).await;
}

fn data(event: &[u8]) -> Value {
    serde_json::from_slice::<Value>(event).unwrap()["data"].take()
}

// Each `rabbitmqctl` takes seconds, so these give Erlang for one call.

fn shipped_policy_of_intake() -> String {
    let shipped: Value = serde_json::from_str(include_str!("../../deploy/access/rabbitmq.json")).unwrap();
    let policies = shipped["policies"].as_array().unwrap();
    let intake = policies.iter().find(|policy| policy["name"] == "vmjobs-intake").unwrap();
    set_policy("shipped", intake["pattern"].as_str().unwrap(), &intake["definition"], &intake["priority"])
}

/// It would cover the intake queue too, but for the shipped policy.
fn full_queues() -> String {
    let definition = json!({"max-length": 1, "overflow": "reject-publish"});
    set_policy("full", r"^vmjobs\.(intake|hold|dead|results|ledger)$", &definition, &json!(0))
}

fn set_policy(name: &str, pattern: &str, definition: &Value, priority: &Value) -> String {
    let definition = definition.to_string();
    format!(
        r#"ok = rabbit_policy:parse_set(<<"/">>, <<"{name}">>, <<{pattern:?}>>, <<{definition:?}>>, {priority}, <<"queues">>, <<"test">>)"#
    )
}

/// As if its node hung.
fn suspend(queue: &str) -> String {
    let found = format!(r#"rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{queue}">>))"#);
    format!("sys:suspend(amqqueue:get_pid(element(2, {found}))).")
}
