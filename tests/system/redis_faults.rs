//! A Redis that restarts, fails over or is set up to forget.

use serde_json::json;
use vmjobs_schemas::Status;
use vmjobs_tests::{
    needs,
    servers::{Proxy, Redis, RedisOptions, Sentinels, valkey_is_installed},
    site::program,
    wait::{until_true, within},
};

use super::lab::{Lab, act, assert_succeeded, snapshot};
use crate::worker_view::WorkerView;

async fn lab_on(redis_url: String) -> Lab {
    let mut lab = Lab::new().await;
    lab.site.set("redis_url", redis_url);
    lab
}

#[tokio::test]
async fn a_worker_starts_before_redis_and_rides_out_its_restart_mid_job() {
    let redis = Redis::start().await;
    let lab = lab_on(redis.url()).await;
    redis.kill().await;
    let (worker, plain) = tokio::join!(lab.site.launch(), lab.site.plain());
    worker.logged("not admitting").await;
    assert_eq!((worker.get("/healthz").await.0, worker.get("/readyz").await.0), (200, 503));
    let task = lab.sim.controls.tasks.hold_next();
    plain.submit(act("first", "web-1", "reset")).await;
    redis.restart().await;
    task.started().await;

    redis.kill().await;
    until_true("it to be unready", async || !worker.is_ready().await).await;
    task.finish();
    plain.submit(snapshot("second", "web-1", "later")).await;
    redis.restart().await;

    assert_succeeded(&plain.result("second").await);
    assert_eq!(lab.effects("web-1"), ["reset", "snapshot"]);
    assert!(!worker.log().contains("lacks writes"));
}

#[tokio::test]
async fn no_job_overtakes_one_whose_admission_met_a_redis_error() {
    let proxy = Proxy::start(&vmjobs_tests::servers::shared().redis_url).await;
    let mut lab = lab_on(proxy.url()).await;
    lab.site.set("lease", "2s");
    let ((_first, plain), _second) = tokio::join!(lab.start(), lab.site.worker());
    let mut expected = Vec::new();
    for round in 0..6 {
        let names: Vec<_> = (0..6).map(|number| format!("s{round}-{number}")).collect();
        proxy.refuse();
        let accepted = proxy.accepted();
        plain.submit_all(names.iter().map(|name| snapshot(name, "web-1", name))).await;
        proxy.resume();
        until_true("a reconnection", async || proxy.accepted() > accepted).await;
        expected.extend(names);
    }
    assert_succeeded(&plain.result(expected.last().unwrap()).await);
    let effects = lab.sim.controls.effects.on("web-1");
    assert_eq!(effects.len(), expected.len());
    for (effect, name) in effects.iter().zip(expected) {
        assert!(effect.detail.to_string().contains(&name), "{name} is out of order in {effects:?}");
    }
}

#[tokio::test]
async fn a_job_in_flight_survives_a_sentinel_failover() {
    let sentinels = Sentinels::start().await;
    let mut lab = lab_on("redis://unused".into()).await;
    lab.site.set("redis_sentinel_url", sentinels.urls()).set("redis_sentinel_primary", Sentinels::SERVICE);
    lab.site.set("wait_replicas", 1);
    let (_worker, plain) = lab.start().await;
    let task = lab.sim.controls.tasks.hold_next();
    plain.submit_all([act("first", "web-1", "reset"), snapshot("second", "web-1", "later")]).await;
    task.started().await;

    sentinels.primary().await.kill().await;
    task.finish();

    assert_succeeded(&plain.result("first").await);
    assert_succeeded(&plain.result("second").await);
    assert_eq!(lab.effects("web-1"), ["reset", "snapshot"]);
}

#[tokio::test]
async fn nothing_runs_until_wait_replicas_have_the_write() {
    let redis = Redis::start().await;
    let mut lab = lab_on(redis.url()).await;
    lab.site.set("wait_replicas", 1);
    let worker = lab.site.launch().await;
    worker.logged("replicas confirmed a write").await;
    assert!(!worker.is_ready().await);
}

#[tokio::test]
async fn redis_works_over_tls_and_after_its_scripts_are_flushed() {
    let redis = Redis::start_with(RedisOptions { tls: true, ..Default::default() }).await;
    let mut lab = lab_on(redis.tls_url()).await;
    lab.site.set("redis_ca_file", redis.ca_file().to_str().unwrap());
    let (_worker, plain) = lab.start().await;
    redis.query::<()>(&["SCRIPT", "FLUSH"]).await.unwrap();
    assert_succeeded(&plain.run(act("k", "web-1", "reset")).await);
}

#[tokio::test]
async fn valkey_serves_as_redis() {
    let Some(()) = needs::optional("valkey", valkey_is_installed().then_some(())) else { return };
    let valkey = Redis::start_with(RedisOptions { valkey: true, ..Default::default() }).await;
    let lab = lab_on(valkey.url()).await;
    let (_worker, plain) = lab.start().await;
    plain.submit(act("first", "web-1", "reset")).await;
    let batched = json!({"after": ["first"], "batch": {"id": "b", "canary": 1}});
    assert_succeeded(&plain.run(super::lab::with(snapshot("second", "web-2", "later"), batched)).await);
}

#[tokio::test]
async fn start_up_warns_of_a_redis_that_may_forget() {
    let config = vec!["appendfsync everysec".into(), "maxmemory-policy volatile-lru".into()];
    let redis = Redis::start_with(RedisOptions { config, ..Default::default() }).await;
    let lab = lab_on(redis.url()).await;
    let worker = lab.site.worker().await;
    worker.logged("`appendfsync everysec`").await;
    worker.logged("`maxmemory-policy volatile-lru`").await;
}

async fn configure(redis: &Redis, setting: &str, value: &str) {
    redis.query::<()>(&["CONFIG", "SET", setting, value]).await.unwrap();
}

#[tokio::test]
async fn while_redis_may_evict_started_jobs_finish_and_no_others_are_taken() {
    let redis = Redis::start().await;
    let lab = lab_on(redis.url()).await;
    let (worker, plain) = lab.start().await;
    let task = lab.sim.controls.tasks.hold_next();
    plain.submit_all([act("started", "web-1", "reset"), snapshot("queued", "web-1", "later")]).await;
    task.started().await;
    plain.event("vmjobs.job.queued", "queued").await;

    configure(&redis, "maxmemory-policy", "allkeys-lru").await;
    worker.logged("`maxmemory-policy allkeys-lru`").await;
    worker.logged("not admitting").await;
    plain.submit(act("new", "web-2", "reset")).await;
    // The next worker starts on such a Redis, and takes over the job that has started.
    worker.terminate().await;
    let worker = lab.site.launch().await;
    task.finish();
    assert_succeeded(&plain.result("started").await);
    let (status, reason) = worker.get("/readyz").await;
    assert!(status == 503 && reason.contains("maxmemory-policy"), "{status}: {reason}");
    let store = lab.site.store();
    assert_eq!(store.job("queued").await.unwrap().unwrap().0.report.status, Status::Queued);
    assert!(store.job("new").await.unwrap().is_none());

    configure(&redis, "maxmemory-policy", "noeviction").await;
    assert_succeeded(&plain.result("queued").await);
    assert_succeeded(&plain.result("new").await);
    worker.ready().await;
    assert_eq!(lab.effects("web-1"), ["reset", "snapshot"]);
}

async fn redis_with(settings: &[&str]) -> Redis {
    let config = settings.iter().map(ToString::to_string).collect();
    Redis::start_with(RedisOptions { config, ..Default::default() }).await
}

#[tokio::test]
async fn a_worker_starts_on_a_redis_with_no_copy_only_if_something_else_keeps_it() {
    let redis = redis_with(&["appendonly no"]).await;
    let mut lab = lab_on(redis.url()).await;
    let mut run = program("vmjobs-worker");
    let output = within("it to exit", run.args(["run", "--config"]).arg(lab.site.config_file()).output())
        .await
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && log.contains("`appendonly no`"), "{}: {log}", output.status);
    assert_eq!(redis.query::<u32>(&["DBSIZE"]).await.unwrap(), 0);

    lab.site.set("redis_durability", "external");
    let (_worker, plain) = lab.start().await;
    assert_succeeded(&plain.run(act("k", "web-1", "reset")).await);
}

#[tokio::test]
async fn a_replica_lets_a_worker_start_and_losing_it_does_not_stop_the_worker() {
    let primary = redis_with(&["appendonly no", "repl-diskless-sync-delay 0"]).await;
    let port = primary.url().rsplit(':').next().unwrap().to_owned();
    let replica = redis_with(&[&format!("replicaof 127.0.0.1 {port}")]).await;
    let replicas_are = async |count: u32| {
        let info: String = primary.query(&["INFO", "replication"]).await.unwrap();
        info.contains(&format!("connected_slaves:{count}"))
    };
    until_true("the replica to connect", async || replicas_are(1).await).await;
    let broker = Proxy::start(&vmjobs_tests::servers::shared().amqp_url).await;
    let mut lab = lab_on(primary.url()).await;
    let plain = lab.site.plain().await;
    let worker = lab.site.set("amqp_url", broker.url()).worker().await;

    replica.kill().await;
    until_true("the replica to be missed", async || replicas_are(0).await).await;
    // The worker now sets up its session again, as it did at its start.
    broker.refuse();
    worker.logged("not admitting").await;
    broker.resume();
    assert_succeeded(&plain.run(act("k", "web-1", "reset")).await);
}
