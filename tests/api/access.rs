//! Clients' rights over AMQP, and what one client can learn of another.

use lapin::{BasicProperties, options::QueueDeclareOptions, types::FieldTable};
use reqwest::Method;
use serde_json::{Value, json};
use vmjobs_tests::{
    site::Plain,
    wait::{until, until_true},
};
use vmjobs_worker::config::Config;

use super::rig::{Api, CLIENTS, Lab, each, reset, scheduled, send, with};

pub fn from_guest() -> BasicProperties {
    BasicProperties::default().with_user_id("guest".into())
}

async fn run(plain: &Plain, job: Value, properties: BasicProperties) -> Value {
    plain.publish(job.to_string(), properties).await;
    plain.result(job["key"].as_str().unwrap()).await
}

#[track_caller]
pub fn assert_forbidden(result: &Value) {
    assert_eq!([&result["status"], &result["error"]["code"]], ["rejected", "forbidden"], "{result:#}");
}

#[tokio::test]
async fn a_client_has_the_same_rights_over_amqp_as_over_http() {
    let (lab, _worker, api) = Lab::start(CLIENTS).await;
    let plain = lab.site.plain().await;

    let allowed = run(&plain, reset("allowed", "web-1"), from_guest()).await;
    assert_eq!([&allowed["status"], &allowed["submitted_by"]], ["succeeded", "portal"]);
    for (key, beyond) in [("action", json!({"action": "stop"})), ("target", json!({"target": "far"}))] {
        let job = with(reset(key, "web-2"), beyond);
        let result = run(&plain, job.clone(), from_guest()).await;
        assert_forbidden(&result);
        assert_eq!(
            api.by("portal").submit(job).await.refused(403, "forbidden")["detail"],
            result["error"]["message"]
        );
    }
    assert_forbidden(&run(&plain, reset("anonymous", "web-2"), BasicProperties::default()).await);

    // Subscribers might act on a stranger's metadata, whether or not the job is valid.
    let replies = plain.reply_queue().await;
    for (key, beyond) in
        [("far", json!({"target": "far"})), ("far-typo", json!({"target": "far", "typo": 1}))]
    {
        let job = with(with(reset(key, "web-2"), beyond), json!({"metadata": {"order": 7}}));
        let result = run(&plain, job, from_guest().with_reply_to(replies.as_str().into())).await;
        assert_eq!((&result["status"], &result["metadata"]), (&json!("rejected"), &Value::Null));
        let reply: Value = serde_json::from_slice(&plain.take(&replies).await.data).unwrap();
        assert_eq!(reply["data"]["metadata"]["order"], 7);
    }

    // Nor does a stranger get a result replayed.
    plain.publish(reset("allowed", "web-1").to_string(), BasicProperties::default()).await;
    assert_forbidden(&plain.result_where("allowed", |result| *result != allowed).await);
    assert!(lab.effects("web-2").is_empty());
}

#[tokio::test]
async fn a_rabbitmq_user_is_no_client_just_by_having_its_name() {
    let (lab, _worker, _) =
        Lab::start("[clients.guest]\ntoken = 'test-token-of-guest'\ntargets = ['*']\nactions = ['*']").await;
    assert_forbidden(&run(&lab.site.plain().await, reset("k", "web-1"), from_guest()).await);
}

#[tokio::test]
async fn a_producer_cannot_pass_for_an_http_client_even_with_a_message_of_theirs() {
    let (lab, _worker, api) = Lab::start(CLIENTS).await;
    let (plain, namespace) = (lab.site.plain().await, &lab.site.namespace);
    let (channel, tap) = (plain.channel().await, format!("{namespace}.tap"));
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    channel.queue_declare(tap.as_str().into(), exclusive, FieldTable::default()).await.unwrap();
    let jobs = format!("{namespace}.jobs").into();
    channel
        .queue_bind(tap.as_str().into(), jobs, "".into(), Default::default(), FieldTable::default())
        .await
        .unwrap();

    // The worker's own RabbitMQ user is portal's, and that lends this job nothing and costs it nothing.
    let stop = |key, vm| with(reset(key, vm), json!({"action": "stop"}));
    assert_eq!(api.by("admin").run(stop("real", "web-1")).await["submitted_by"], "admin");
    let headers = plain.take(&tap).await.properties.headers().clone().unwrap();
    assert!(format!("{headers:?}").contains("vmjobs-seal"));

    for (key, properties) in [("anonymous", BasicProperties::default()), ("as-portal", from_guest())] {
        assert_forbidden(&run(&plain, stop(key, "web-2"), properties.with_headers(headers.clone())).await);
    }
    assert!(lab.effects("web-2").is_empty());
}

#[tokio::test]
async fn a_client_learns_nothing_of_jobs_on_other_targets_and_cannot_tie_its_own_to_them() {
    let (_lab, _worker, api) = Lab::start(CLIENTS).await;
    let (portal, tenant) = (api.by("portal"), api.by("tenant"));
    portal.submit(with(scheduled("theirs"), json!({"batch": {"id": "rollout"}}))).await.expect(202);
    let far = |key, more| with(with(scheduled(key), json!({"target": "far", "vm": "web-3"})), more);
    tenant.submit(far("ours", json!({}))).await.expect(202);

    assert_eq!(each(&tenant.get("/v1/jobs").await.expect(200)["jobs"], "key"), ["ours"]);
    for query in ["vm=web-1", "batch=rollout"] {
        assert_eq!(tenant.get(&format!("/v1/jobs?{query}")).await.expect(200)["jobs"], json!([]));
    }
    assert_eq!(each(&tenant.get("/v1/targets").await.expect(200)["targets"], "name"), ["far"]);
    assert_eq!(tenant.get("/v1/batches").await.expect(200)["batches"], json!([]));
    assert_eq!(tenant.get("/v1/jobs/theirs?wait=5m").await.body, tenant.get("/v1/jobs/nothing").await.body);

    let conflict = tenant.submit(far("theirs", json!({}))).await.refused(422, "key_conflict");
    assert_eq!(each(&conflict["errors"], "pointer"), ["/target"]);
    tenant.submit(far("x", json!({"after": ["theirs"]}))).await.refused(400, "unknown_dependency");
    tenant.submit(far("x", json!({"batch": {"id": "rollout"}}))).await.refused(409, "batch_conflict");
    tenant.submit(far("x", json!({"after": ["ours"]}))).await.expect(202);
    api.by("admin").submit(far("y", json!({"after": ["theirs"]}))).await.expect(202);
}

#[tokio::test]
async fn a_client_joins_a_batch_only_if_it_may_submit_each_of_its_actions() {
    let (lab, _worker, api) = Lab::start(CLIENTS).await;
    let (admin, portal) = (api.by("admin"), api.by("portal"));
    let member = |job, action| with(job, json!({"action": action, "batch": {"id": "rollout", "canary": 1}}));
    admin.submit(member(scheduled("first"), "reset")).await.expect(202);
    portal.submit(member(scheduled("second"), "reset")).await.expect(202);
    admin.submit(member(scheduled("third"), "stop")).await.expect(202);

    // The first read would succeed and use up the canary. The second would fail and pause the batch.
    let refusal = portal.submit(member(reset("read", "web-2"), "read")).await.refused(403, "forbidden");
    assert!(refusal["detail"].as_str().unwrap().contains("`stop`"), "{refusal}");
    let plain = lab.site.plain().await;
    assert_forbidden(&run(&plain, member(reset("miss", "no-such-vm"), "read"), from_guest()).await);

    let batch = admin.get("/v1/batches/rollout").await.expect(200);
    assert_eq!((&batch["state"], &batch["total"]), (&json!("running"), &json!(3)), "{batch}");
    portal.submit(member(scheduled("second"), "reset")).await.expect(202);
}

#[tokio::test]
async fn a_token_file_can_be_replaced_while_the_worker_runs() {
    let mut lab = Lab::new("[clients.portal]\ntargets = ['lab']").await;
    let file = lab.site.file("token", "test-token-of-old\r\n");
    lab.site.set("clients.portal.token_file", file.to_str().unwrap());
    let worker = lab.site.worker().await;
    let api = Api::of(&worker);
    let me = json!({"name": "portal", "targets": ["lab"], "actions": [], "fields": ["*"], "operator": false});
    assert_eq!(api.by("old").get("/v1/me").await.expect(200), me);

    lab.site.file("token", "test-token-of-new\n");
    api.by("old").get("/v1/me").await.refused(401, "unauthorized");
    assert_eq!(api.by("new").get("/v1/me").await.expect(200), me);
    lab.site.file("token", "x");
    send(api.request(Method::GET, "/v1/me").bearer_auth("x")).await.refused(401, "unauthorized");
    worker.logged("must have at least 16").await;
    std::fs::remove_file(file).unwrap();
    api.by("new").get("/v1/me").await.refused(401, "unauthorized");
    assert!(!worker.log().contains("token-of"));
}

#[tokio::test]
async fn a_revoked_tokens_streams_and_waits_end_and_no_others_do() {
    let mut lab = Lab::new(CLIENTS).await;
    let file = lab.site.file("token", "test-token-of-leaver");
    lab.site
        .set("clients.leaver.token_file", file.to_str().unwrap())
        .set("clients.leaver.targets", vec!["lab"]);
    lab.site.set("clients.leaver.max_requests", 3);
    let worker = lab.site.worker().await;
    let (admin, leaver) = (Api::of(&worker).by("admin"), Api::of(&worker).by("leaver"));
    admin.submit(scheduled("later")).await.expect(202);
    let mut busy = leaver.events("?status=succeeded").await;
    let mut idle = leaver.events("?status=expired").await;
    let mut other = admin.events("").await;

    // The wait is the third open request. The probe for that may take its place for a moment.
    let wait = until("a wait to be let in", async || {
        Some(leaver.get("/v1/jobs/later/result?wait=5m").await).filter(|reply| reply.status != 429)
    });
    let revoke = async {
        until_true("the wait to begin", async || leaver.get("/v1/me").await.status == 429).await;
        lab.site.file("token", "test-token-of-successor");
        admin.run(reset("after", "web-2")).await;
    };
    tokio::join!(wait, revoke).0.expect(202);
    assert_eq!((busy.next().await, idle.next().await), (None, None));
    other.until_result("after").await;
}

#[test]
fn a_bad_client_or_webhook_is_named_and_no_secret_is_shown() {
    let hook = "webhooks.w = { url = 'http://127.0.0.1:1', secret = 'hunter2'";
    for (text, expected) in [
        ("clients.a = { token = 'hunter2' }", "clients.a.targets: this field is required"),
        ("clients.a = { targets = ['*'] }", "clients.a: give a `token`"),
        ("clients.a = { token = '', targets = [] }", "clients.a.token: must have at least 16"),
        ("clients.a = { token = 'hunter2-hunter2', targets = [] }", "clients.a.token: must have at least 16"),
        ("clients.a = { token = ['hunter2-hunter2-', 'x'], targets = [] }", "must have at least 16"),
        ("clients.a = { amqp_user = '', targets = [] }", "clients.a.amqp_user: must not be empty"),
        ("clients.a = { token = 'hunter2 x', targets = [] }", "clients.a.token: must be printable"),
        ("clients.local = { token = 'hunter2', targets = [] }", "clients.local: this name"),
        ("clients.a = { token = 'hunter2', targets = [], actions = ['rebot'] }", "did you mean `reboot`?"),
        ("clients.a = { token = 'hunter2', targets = [], operater = true }", "did you mean `operator`?"),
        (
            "clients.a = { token = 'hunter2-hunter2-', targets = [] }\nclients.b = { token = ['test-token-of-other', 'hunter2-hunter2-'], targets = [] }",
            "clients.b.token: client `a` has the same one",
        ),
        (&format!("{hook} }}"), "webhooks.w.secret: expected `whsec_`"),
        (&format!("{hook}, events = ['job.faild'] }}"), "did you mean `failed`?"),
        ("otlp_endpoint = 'collector:4318'", "otlp_endpoint: expected an address"),
    ] {
        let message = Config::parse(text, |_| None).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{text}: {message}");
    }
}
