//! `POST /v1/jobs`, and waiting for results.

use futures::future::join_all;
use reqwest::Method;
use serde_json::json;
use vmjobs_tests::{
    servers::{self, Proxy},
    wait::until_true,
};

use super::rig::{Api, Lab, each, reset, scheduled, send, with};

#[tokio::test]
async fn an_accepted_job_is_found_straight_afterwards_on_any_worker() {
    let (lab, _admitter, first) = Lab::start("").await;
    let other = lab.site.worker().await;
    let second = Api::of(&other);

    let submit_and_find = async |number: usize| {
        let key = format!("order/{number} ü?#%");
        let (here, there) = if number.is_multiple_of(2) { (&first, &second) } else { (&second, &first) };
        let reply = here.submit(scheduled(&key)).await;
        let location = reply.headers["location"].to_str().unwrap().to_owned();
        assert_eq!(reply.expect(202)["waiting"]["reason"], "not_before");
        assert_eq!(there.get(&location).await.expect(200)["key"], key);
    };
    join_all((0..40).map(submit_and_find)).await;
}

#[tokio::test]
async fn waiting_returns_the_published_result_and_a_duplicate_replays_it() {
    let (lab, _worker, api) = Lab::start("").await;
    let plain = lab.site.plain().await;

    let reply = api.post("/v1/jobs?wait=80s", reset("k", "web-1")).await;
    assert_eq!(reply.headers["content-type"], "application/cloudevents+json");
    let mut result = reply.expect(200);
    assert_eq!(result["type"], "vmjobs.job.succeeded");
    assert_eq!(result["data"], plain.result("k").await);
    assert_eq!(result["id"], plain.results("k")[0]["id"]);
    assert_eq!(api.get("/v1/jobs/k/result").await.expect(200), result);

    result["data"]["replayed"] = true.into();
    assert_eq!(api.submit(reset("k", "web-1")).await.expect(200), result);
    assert_eq!(lab.effects("web-1"), ["reset"]);
}

#[tokio::test]
async fn a_wait_that_runs_out_gives_the_job_as_it_stands_and_can_be_taken_up_again() {
    let (lab, _worker, api) = Lab::start("").await;
    let task = lab.sim.controls.tasks.hold_next();
    api.post("/v1/jobs?wait=50ms", reset("k", "web-1")).await.expect(202);
    task.started().await;
    assert_eq!(api.submit(reset("k", "web-1")).await.expect(202)["status"], "running");
    assert_eq!(api.get("/v1/jobs/k/result?wait=50ms").await.expect(202)["status"], "running");

    let finish = async {
        assert_eq!(api.get("/v1/jobs/k?wait=50ms").await.expect(200)["status"], "running");
        task.finish();
    };
    let (view, result, ()) =
        tokio::join!(api.get("/v1/jobs/k?wait=80s"), api.get("/v1/jobs/k/result?wait=80s"), finish);
    assert_eq!(view.expect(200)["status"], "succeeded");
    assert_eq!(result.expect(200)["data"]["replayed"], false);
}

#[tokio::test]
async fn jobs_keep_one_order_whether_they_come_over_http_or_amqp() {
    let (lab, _worker, api) = Lab::start("").await;
    let plain = lab.site.plain().await;
    let snapshot = |name: String| {
        with(reset(&name, "web-1"), json!({"action": "snapshot", "params": {"snapshot": name}}))
    };
    for round in 0..4 {
        plain.submit(snapshot(format!("s{}", 2 * round))).await;
        assert!(api.submit(snapshot(format!("s{}", 2 * round + 1))).await.status < 300);
    }
    plain.result("s7").await;
    let effects = lab.sim.controls.effects.on("web-1");
    assert_eq!(effects.len(), 8);
    for (number, effect) in effects.iter().enumerate() {
        assert!(effect.detail.to_string().contains(&format!("s{number}")), "{effects:?}");
    }
}

#[tokio::test]
async fn the_key_may_be_in_a_header_quoted_or_bare() {
    let (_lab, _worker, api) = Lab::start("").await;
    let mut keyless = scheduled("");
    keyless.as_object_mut().unwrap().remove("key");
    let keyed =
        |key, job| send(api.request(Method::POST, "/v1/jobs").header("Idempotency-Key", key).json(&job));

    assert_eq!(keyed("bare", keyless.clone()).await.expect(202)["key"], "bare");
    assert_eq!(keyed(r#""a \"b\"""#, keyless.clone()).await.expect(202)["key"], r#"a "b""#);
    assert_eq!(keyed("\"bare\"", scheduled("bare")).await.expect(202)["key"], "bare");
    for reply in [
        keyed("one", scheduled("two")).await,
        keyed("\"open", keyless.clone()).await,
        api.submit(keyless).await,
    ] {
        assert_eq!(reply.refused(400, "invalid_job")["errors"][0]["pointer"], "/key");
    }
}

#[tokio::test]
async fn a_refusal_points_at_the_field() {
    let mut lab = Lab::new("").await;
    lab.site.set("targets.lab.max_backlog", 2);
    let worker = lab.site.worker().await;
    let api = Api::of(&worker);
    let update = |key, spec| with(scheduled(key), json!({"action": "update", "spec": spec}));
    api.submit(update("k", json!({"memory": "8GiB", "labels": {"app.io/name": "a"}}))).await.expect(202);
    let in_an_hour = jiff::Timestamp::now() + std::time::Duration::from_secs(3600);
    let canary = json!({"batch": {"id": "b", "canary": 1}, "not_before": in_an_hour});
    api.submit(with(scheduled("b"), canary)).await.expect(202);

    let other = update("k", json!({"memory": "4GiB", "labels": {"app.io/name": "b"}}));
    for (job, status, code, pointers) in [
        (other, 422, "key_conflict", vec!["/spec/labels/app.io~1name", "/spec/memory"]),
        (update("x", json!({"cpu": {"cors": 4}})), 400, "invalid_job", vec!["/spec/cpu/cors"]),
        (with(scheduled("x"), json!({"target": "nowhere"})), 400, "unknown_target", vec!["/target"]),
        (with(scheduled("x"), json!({"after": ["nothing"]})), 400, "unknown_dependency", vec!["/after"]),
        (with(scheduled("x"), json!({"batch": {"id": "b"}})), 409, "batch_conflict", vec!["/batch"]),
    ] {
        assert_eq!(each(&api.submit(job).await.refused(status, code)["errors"], "pointer"), pointers);
    }
    api.submit(scheduled("x")).await.refused(429, "backlog_full");
    api.get("/v1/jobs/x").await.refused(404, "not_found");
    assert_eq!(api.get("/v1/jobs/k").await.expect(200)["status"], "queued");
}

#[tokio::test]
async fn no_job_is_accepted_without_the_broker_and_sending_it_again_runs_it_once() {
    let broker = Proxy::start(&servers::shared().amqp_url).await;
    let (lab, worker, api) =
        Lab::start(&format!("amqp_url = '{}'\nrequest_timeout = '2s'", broker.url())).await;
    let succeeds = async |key| api.post("/v1/jobs?wait=80s", reset(key, "web-1")).await.status == 200;
    until_true("a first job", async || succeeds("first").await).await;

    broker.stall_replies();
    api.submit(reset("unconfirmed", "web-1")).await.refused(503, "unavailable");
    broker.refuse();
    broker.cut();
    until_true("the worker to notice", async || !worker.is_ready().await).await;
    api.submit(reset("unsent", "web-2")).await.refused(503, "unavailable");

    broker.resume();
    worker.ready().await;
    until_true("the job to be taken", async || succeeds("unconfirmed").await).await;
    assert_eq!(lab.effects("web-1"), ["reset", "reset"]);
    api.get("/v1/jobs/unsent").await.refused(404, "not_found");
}
