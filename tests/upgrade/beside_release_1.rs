//! The upgrade with the real program of release 1, whose absolute path is in `VMJOBS_RELEASE_1`.

use serde_json::{Value, json};
use vmjobs_tests::{
    site::{Site, Worker},
    wait::until_true,
};

use super::record::lab;

async fn release_1(site: &Site) -> Worker {
    site.launch_program(&std::env::var("VMJOBS_RELEASE_1").expect("VMJOBS_RELEASE_1 is set")).await
}

fn reset(key: &str, vm: u32) -> Value {
    json!({"key": key, "target": "lab", "vm": format!("web-{vm}"), "action": "reset"})
}

async fn assert_is_shut_out(old: &Worker) {
    old.logged("not admitting jobs").await;
    assert!(!old.is_ready().await);
}

#[tokio::test]
#[ignore = "needs the worker of release 1"]
async fn a_new_worker_takes_over_from_an_old_one_and_keeps_it_from_coming_back() {
    let (sim, site) = lab().await;
    let (old, plain) = tokio::join!(release_1(&site), site.plain());
    old.ready().await;
    let task = sim.controls.tasks.hold_next();
    plain.submit_all(vec![reset("half-done", 1), reset("in-line", 1)]).await;
    until_true("the task", async || task.has_started()).await;

    let new = site.worker().await;
    new.logged("standing by").await;
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let submit =
        async || http.post(format!("{}/v1/jobs", new.url)).json(&reset("relayed", 2)).send().await.unwrap();
    assert_eq!(submit().await.status(), 202);
    assert_eq!(plain.result("relayed").await["status"], "succeeded");
    let again = submit().await;
    assert!(again.status() == 503 && again.headers().contains_key("retry-after"));

    assert!(old.terminate().await.success());
    new.logged("has been migrated").await;
    let back = release_1(&site).await;
    assert_is_shut_out(&back).await;
    task.finish();
    plain.submit(reset("afterwards", 1)).await;
    for key in ["half-done", "in-line", "afterwards"] {
        assert_eq!(plain.result(key).await["status"], "succeeded", "{key}");
    }
    assert_eq!(submit().await.status(), 200);
    assert_eq!([1, 2].map(|vm| sim.controls.effects.kinds(&format!("web-{vm}")).len()), [3, 1]);
}

#[tokio::test]
#[ignore = "needs the worker of release 1"]
async fn an_old_worker_that_starts_second_does_nothing() {
    let (sim, site) = lab().await;
    let (new, plain) = tokio::join!(site.worker(), site.plain());
    let old = release_1(&site).await;
    assert_is_shut_out(&old).await;
    assert!(new.terminate().await.success());

    plain.submit(reset("k", 1)).await;
    assert_eq!(old.get("/v1/jobs").await.0, 503);
    assert_eq!(plain.depth("intake").await, 1);
    let _new = site.worker().await;
    assert_eq!(plain.result("k").await["status"], "succeeded");
    assert_eq!(sim.controls.effects.kinds("web-1"), ["reset"]);
}
