//! The state of workers and their servers, and targets that have lost theirs.

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};
use vmjobs_tests::{
    servers::Redis,
    site::{Worker, program},
    wait::{until, until_true},
};

use super::rig::{Api, CLIENTS, Lab, each, output_of, reset, scheduled, with};

async fn vmjobs(worker: &Worker, line: &str) -> String {
    output_of(program("vmjobs").env("VMJOBS_URL", &worker.url).args(line.split(' '))).await
}

async fn lab_target(api: &Api) -> Value {
    api.get("/v1/targets").await.expect(200)["targets"][1].take()
}

#[tokio::test]
async fn a_target_that_no_worker_has_is_not_up_and_forgetting_it_ends_its_jobs() {
    let mut lab = Lab::new("lease = '2s'").await;
    let (doomed, plain) = tokio::join!(lab.site.worker(), lab.site.plain());
    let removed = lab.site.config["targets"].as_table_mut().unwrap().remove("lab").unwrap();
    let worker = lab.site.worker().await;
    let api = Api::of(&worker);
    let task = lab.sim.controls.tasks.hold_next();
    for job in [
        reset("running", "web-1"),
        reset("behind", "web-1"),
        with(scheduled("later"), json!({"owner": "ann"})),
    ] {
        api.submit(job).await.expect(202);
    }
    task.started().await;

    let listed = vmjobs(&worker, "workers").await;
    let row: Vec<_> =
        listed.lines().find(|row| row.starts_with(&doomed.id)).unwrap().split_whitespace().collect();
    assert_eq!(row[1..], [env!("CARGO_PKG_VERSION"), "live", "1/1000", "far,lab", "-"]);
    let refusal = api.act("/v1/targets/lab/forget").await.refused(409, "invalid_state");
    assert!(refusal["detail"].as_str().unwrap().contains(&doomed.id), "{refusal}");

    doomed.reload(&lab.site.config).await.unwrap();
    until_true("the withdrawal", async || lab_target(&api).await["workers"] == 0).await;
    assert_eq!(lab_target(&api).await["up"], false);
    assert_eq!(worker.metric("vmjobs_target_up{target=\"lab\"").await, 0.0);
    assert!(vmjobs(&worker, "targets").await.contains("no_worker"));
    let refusal = api.act("/v1/targets/lab/forget").await.refused(409, "invalid_state");
    assert!(refusal["detail"].as_str().unwrap().contains("is still running `running`"), "{refusal}");

    doomed.kill().await;
    until_true("its lease to end", async || {
        each(&api.get("/v1/workers").await.body["workers"], "id").len() == 1
    })
    .await;
    let forgotten = until("the job's lease to end", async || {
        let mut command = program("vmjobs");
        let output =
            command.env("VMJOBS_URL", &worker.url).args(["target", "forget", "lab", "--json"]).output().await;
        serde_json::from_slice::<Value>(&output.unwrap().stdout).ok()
    });
    assert_eq!(forgotten.await, json!({"ended": 3, "remaining": 0, "in_doubt": 1}));
    for (key, status) in [("running", "in_doubt"), ("behind", "cancelled"), ("later", "cancelled")] {
        assert_eq!(plain.result(key).await["status"], status);
    }
    assert_eq!(worker.metric("vmjobs_jobs_in_doubt{target=\"lab\"").await, 1.0);
    assert_eq!(api.submit(reset("new", "web-2")).await.body["code"], "unknown_target");
    api.act("/v1/jobs/behind/retry").await.refused(409, "invalid_state");
    api.post("/v1/jobs/running/resolve", json!({"as": "succeeded"})).await.refused(409, "invalid_state");
    vmjobs(&worker, "resolve running --as failed --note gone").await;
    assert!(
        vmjobs(&worker, "show running")
            .await
            .lines()
            .any(|row| row.contains("noted") && row.ends_with("gone"))
    );
    assert_eq!(each(&api.get("/v1/targets").await.body["targets"], "name"), ["far"]);
    api.act("/v1/targets/lab/forget").await.refused(404, "not_found");

    task.finish();
    worker.reload(&lab.site.set("targets.lab", removed).config).await.unwrap();
    assert_eq!(api.run(reset("back", "web-1")).await["status"], "succeeded");
}

#[tokio::test]
async fn the_status_blames_redis_alone_when_that_hangs() {
    let redis = Redis::start().await;
    let (_lab, worker, api) = Lab::start(&format!("redis_url = '{}'", redis.url())).await;
    let status = async || {
        let status = api.get("/v1/status").await.expect(200);
        json!([status["ready"], status["redis"], status["rabbitmq"]])
    };
    assert_eq!(status().await, json!([true, "up", "up"]));
    let pid = Pid::from_raw(redis.pid() as i32);
    kill(pid, Signal::SIGSTOP).unwrap();
    assert_eq!(status().await, json!([false, "down", "up"]));
    kill(pid, Signal::SIGCONT).unwrap();
    worker.ready().await;
    assert_eq!(status().await[1], "up");
}

#[tokio::test]
async fn a_retry_that_is_sent_again_acts_once_and_the_context_names_who_waits() {
    let (lab, _worker, api) = Lab::start(CLIENTS).await;
    let (admin, oncall) = (api.by("admin"), api.by("oncall"));
    assert_eq!(admin.run(reset("fails", "web-0")).await["status"], "failed");
    assert_eq!(admin.act("/v1/jobs/fails/retry?runs=1").await.expect(200)["runs"], 2);
    assert_eq!(admin.get("/v1/jobs/fails?wait=80s").await.expect(200)["status"], "failed");
    admin.act("/v1/jobs/fails/retry?runs=1").await.refused(409, "invalid_state");

    let password = json!({"action": "set_password", "params": {"user": "root", "password": "hunter2"}});
    lab.put_in_doubt(with(reset("doubt", "web-1"), password)).await;
    admin.submit(reset("behind", "web-1")).await.expect(202);
    admin.submit(with(reset("here", "web-2"), json!({"after": ["doubt"]}))).await.expect(202);
    admin
        .submit(with(reset("there", "web-3"), json!({"after": ["doubt"], "target": "far"})))
        .await
        .expect(202);
    let context = admin.get("/v1/jobs/doubt/context").await.expect(200);
    assert_eq!([&context["dependants"], &context["behind"]], [&json!(["here", "there"]), &json!(["behind"])]);
    assert!(
        context["job"]["params"]["user"] == "root" && !context.to_string().contains("hunter2"),
        "{context}"
    );
    assert_eq!(oncall.get("/v1/jobs/doubt/context").await.expect(200)["dependants"], json!(["here"]));
    assert!(admin.get("/v1/jobs/behind/context").await.expect(200)["retry_refusal"].is_string());
    let long = json!({"as": "failed", "note": "é".repeat(501)});
    admin.post("/v1/jobs/doubt/resolve", long).await.refused(400, "invalid_request");
}

#[tokio::test]
async fn a_paused_batch_is_listed_and_counted_until_it_is_resumed() {
    let (_lab, worker, api) = Lab::start("").await;
    let batch = json!({"batch": {"id": "stuck", "max_failures": 1}});
    api.submit(with(scheduled("other"), json!({"batch": {"id": "fine"}}))).await.expect(202);
    api.submit(with(scheduled("later"), batch.clone())).await.expect(202);
    assert_eq!(api.run(with(reset("fails", "web-0"), batch)).await["status"], "failed");
    let paused = async |query: &str| {
        each(&api.get(&format!("/v1/batches?state=paused{query}")).await.body["batches"], "batch")
    };
    assert_eq!((paused("").await, paused("&owner=ann").await), (vec![json!("stuck")], vec![]));
    assert_eq!(worker.metric("vmjobs_batches_paused").await, 1.0);

    api.act("/v1/batches/stuck/resume").await.expect(200);
    assert_eq!((paused("").await.len(), worker.metric("vmjobs_batches_paused").await), (0, 0.0));
}
