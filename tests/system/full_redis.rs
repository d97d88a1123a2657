//! A Redis that has run out of memory.

use serde_json::json;
use vmjobs_tests::{
    needs,
    servers::{Redis, RedisOptions, valkey_is_installed},
    site::program,
    wait::until_true,
};

use super::lab::{Lab, act, assert_ended, assert_succeeded, with};
use crate::worker_view::WorkerView;

#[tokio::test]
async fn on_a_full_redis_new_jobs_are_refused_and_all_else_goes_on() {
    fill_mid_resize(false).await;
}

#[tokio::test]
async fn on_a_full_valkey_new_jobs_are_refused_and_all_else_goes_on() {
    if needs::optional("valkey", valkey_is_installed().then_some(())).is_some() {
        fill_mid_resize(true).await;
    }
}

async fn fill_mid_resize(valkey: bool) {
    let config = vec!["user worker on >secret ~* &* +@all -config".into()];
    let redis = Redis::start_with(RedisOptions { config, valkey, ..Default::default() }).await;
    let mut lab = Lab::new().await;
    lab.site.set("redis_url", redis.url().replace("//", "//worker:secret@"));
    let (first, plain) = lab.start().await;
    let shutdown = lab.sim.controls.tasks.hold_next();
    let resize = json!({"spec": {"cpu": {"sockets": 2}}, "disruption": "restart"});
    plain.submit_all([with(act("resize", "web-1", "update"), resize), act("next", "web-1", "reset")]).await;
    shutdown.started().await;
    plain.event("vmjobs.job.queued", "next").await;

    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "100kb"]).await.unwrap();
    assert_eq!(redis.query::<()>(&["SET", "a", "b"]).await.unwrap_err().code(), Some("OOM"));
    assert_ended(&plain.run(act("new", "web-2", "reset")).await, "rejected", "backlog_full");
    assert!(first.terminate().await.success());
    let second = lab.site.set("retention", "1ms").worker().await;
    shutdown.finish();

    assert_eq!(plain.result("resize").await["resource"]["power"], "running");
    assert_succeeded(&plain.result("resize").await);
    assert_succeeded(&plain.result("next").await);
    let store = lab.site.store();
    until_true("the results to retire", async || store.job("next").await.unwrap().is_none()).await;
    drop(store);

    second.logged("so new jobs are refused").await;
    assert_eq!(second.metric("vmjobs_redis_full_bytes").await, 81_920.0);
    assert!(second.metric("vmjobs_redis_used_bytes").await > 102_400.0);
    let check = program("vmjobs-worker").args(["check", "-c"]).arg(lab.site.config_file()).output().await;
    let said = String::from_utf8(check.unwrap().stdout).unwrap();
    assert!(said.contains("FAILED  Redis: Redis uses") && said.contains("raise `maxmemory`"), "{said}");

    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "100mb"]).await.unwrap();
    second.logged("room for new jobs again").await;
    assert_succeeded(&plain.run(act("later", "web-2", "reset")).await);
    let channel = format!("{}:wake:{}", lab.site.namespace, vmjobs_worker::store::FORMAT);
    until_true("the worker to listen for wake-ups", async || {
        redis.query::<(String, u32)>(&["PUBSUB", "NUMSUB", &channel]).await.unwrap().1 == 1
    })
    .await;
}
