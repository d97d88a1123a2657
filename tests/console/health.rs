//! `verify`, `on_failure` and `one_per_label`.

use std::sync::{
    Arc,
    atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst},
};

use axum::{Router, http::StatusCode};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use vmjobs_sim::proxmox::{Guest, Power};
use vmjobs_tests::wait::{until_true, within};

use super::desk::{Desk, act, update, with};

fn hanging() -> Guest {
    Guest { hangs_with: Some(("cpu".into(), "x86-64-v3".into())), ..Guest::default() }
}

fn new_cpu(key: &str, vm: &str, more: Value) -> Value {
    let job = update(key, vm, json!({"cpu": {"model": "x86-64-v3"}, "labels": {"cpu": "v3"}}));
    with(with(job, json!({"disruption": "restart", "params": {"timeout": "1s"}})), more)
}

fn summary(result: &Value) -> Value {
    json!([result["status"], result["error"]["code"], result["health"], result["reverted"]])
}

#[tokio::test]
async fn a_guest_that_does_not_come_back_is_reverted_and_pauses_its_batch() {
    let desk = Desk::new(3).await;
    desk.sim.set_guest(101, hanging());
    let before = desk.sim.vm(101).unwrap().config;
    let mut rollout =
        new_cpu("1", "", json!({"verify": {"agent": true, "timeout": "1s"}, "on_failure": "revert"}));
    rollout.as_object_mut().unwrap().remove("vm");
    let printed = desk.feed("submit - --each lab,name=web-* --batch v3 --wait", &rollout).await.exits(1);
    printed
        .says("unhealthy: verify: after 1s, the guest agent does not answer")
        .says("reverted: the old values were put back")
        .says("the guest is healthy")
        .notes("batch v3 is paused");
    let (vm, result) = (desk.sim.vm(101).unwrap(), desk.job("v3:lab:web-1").await);
    assert_eq!((vm.config, vm.power, &result["changes"]), (before, Power::Running, &json!([])));
    assert!(desk.effects("web-2").is_empty());

    desk.sim.set_guest(101, Guest::default());
    desk.run("retry v3:lab:web-1").await.exits(0);
    desk.run("batch resume v3 --wait").await.exits(0);
    assert_eq!(summary(&desk.job("v3:lab:web-1").await), json!(["succeeded", null, "healthy", null]));
    assert_eq!(desk.sim.vm(101).unwrap().config["cpu"], "x86-64-v3");
}

#[tokio::test]
async fn only_a_guest_that_was_healthy_has_to_be_so_again() {
    let desk = Desk::new(5).await;
    let verified = json!({"verify": {"agent": true, "timeout": "300ms"}, "batch": {"id": "b"}});
    desk.sim.set_power(101, Power::Stopped);
    desk.sim.set_guest(102, Guest { agent_down: true, ..Guest::default() });
    for (vm, excuse) in
        [("web-1", "the VM does not run"), ("web-2", "before the job, the guest agent does not")]
    {
        let result = desk.result_of(new_cpu(vm, vm, verified.clone())).await;
        assert_eq!(summary(&result), json!(["succeeded", null, "unverified", null]));
        assert!(result["warnings"][0].as_str().unwrap().contains(excuse), "{result}");
    }
    // Those proved nothing, so this is still the canary.
    desk.sim.set_guest(103, hanging());
    let result = desk.result_of(new_cpu("web-3", "web-3", verified)).await;
    assert_eq!(summary(&result), json!(["failed", "unhealthy", "unhealthy", null]));
    assert!(desk.batch("b").await["reason"].as_str().unwrap().contains("canary"));
    desk.run("batch resume b").await.exits(0);
    // With nothing left to change, a retry must not pass for a success.
    desk.run("retry web-3 --wait").await.exits(1).says("unhealthy");

    let implied =
        desk.result_of(with(act("implied", "web-4", "reboot"), json!({"batch": {"id": "c"}}))).await;
    assert_eq!(implied["health"], "healthy");
    desk.sim.set_guest(105, hanging());
    for job in [
        with(act("no agent", "web-2", "reset"), json!({"batch": {"id": "c"}})),
        act("no batch", "web-4", "reset"),
        new_cpu("off", "web-5", json!({"batch": {"id": "c"}, "verify": false})),
    ] {
        assert_eq!(summary(&desk.result_of(job).await), json!(["succeeded", null, null, null]));
    }
}

#[tokio::test]
async fn a_guest_is_asked_only_within_the_networks_and_its_words_go_nowhere() {
    let (status, visits) = (Arc::new(AtomicU16::new(200)), Arc::new(AtomicUsize::new(0)));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let answer = {
        let (status, visits) = (status.clone(), visits.clone());
        async move |uri: axum::http::Uri| {
            visits.fetch_add(1, SeqCst);
            let status = if uri == "/healthz" { status.load(SeqCst) } else { 200 };
            (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")], "the guest's words")
        }
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    let checks = json!({"tcp": port, "http": {"port": port, "path": "/healthz"}, "soak": "300ms"});
    let job = |key: &str| with(act(key, "web-1", "reset"), json!({"verify": checks}));

    let mut desk = Desk::with(2, "targets.lab.max_concurrent = 1").await;
    desk.sim.set_config(101, "agent", None);
    desk.sim.set_config(101, "ipconfig0", Some("ip=127.0.0.1/8"));
    desk.feed("submit - --wait", job("refused")).await.exits(1).says("lab has no `verify_networks`");
    desk.site.set("targets.lab.verify_networks", vec!["192.0.2.0/24"]);
    let mut desk = desk.replace_worker().await;
    desk.feed("submit - --wait", job("outside"))
        .await
        .exits(0)
        .says("no known address within `verify_networks`");
    assert_eq!((desk.effects("web-1").len(), visits.load(SeqCst)), (1, 0));
    desk.site.set("targets.lab.verify_networks", vec!["127.0.0.1/32"]);
    let desk = desk.replace_worker().await;
    assert_eq!(desk.result_of(job("well")).await["health"], "healthy");

    let mut long_soak = job("relapse");
    long_soak["verify"]["soak"] = "20s".into();
    desk.feed("submit -", long_soak).await.exits(0);
    let is_soaking = async || {
        desk.job("relapse").await["waiting"]["message"] == "verify: the guest has to stay healthy for 20s"
    };
    until_true("the soak", is_soaking).await;
    // It has no slot meanwhile.
    desk.run("reset lab/web-2").await.exits(0);
    status.store(302, SeqCst);
    let printed =
        desk.run("show relapse --wait --json").await.exits(1).says("healthy at first, and then port");
    assert!(!printed.out.contains("words") && !printed.out.contains("elsewhere"), "{}", printed.out);
}

#[tokio::test]
async fn an_order_finishes_or_vanishes() {
    let desk = Desk::new(1).await;
    let order = |key: &str, vm: &str| {
        let spec = json!({"power": "running"});
        with(
            act(key, vm, "clone"),
            json!({"params": {"from": "tpl-debian"}, "spec": spec, "on_failure": "delete"}),
        )
    };
    let start = desk.sim.controls.tasks.hold_next_of("qmstart");
    let failing = async {
        within("the start", start.started()).await;
        start.fail("start failed: QEMU exited with code 1");
    };
    let (printed, ()) = tokio::join!(desk.feed("submit - --wait", order("broken", "shop")), failing);
    printed.exits(1).says("reverted: the new VM was deleted");
    desk.feed("submit - --wait", order("taken", "web-1")).await.exits(1).says("already_exists");
    assert!(desk.sim.vm_named("shop").is_none() && desk.effects("web-1").is_empty());

    desk.sim.set_guest(9000, Guest { agent_down: true, ..Guest::default() });
    let silent = with(order("silent", "shop"), json!({"verify": {"agent": true, "timeout": "300ms"}}));
    let result = desk.result_of(silent).await;
    assert_eq!((&result["error"]["code"], &result["changes"]), (&json!("unhealthy"), &json!([])));
    assert!(desk.sim.vm_named("shop").is_none());
    desk.sim.set_guest(9000, Guest::default());
    desk.run("retry silent --wait").await.exits(0).says("the guest is healthy");
    assert_eq!(desk.sim.vm_named("shop").unwrap().power, Power::Running);
}

#[tokio::test]
async fn two_replicas_are_never_changed_at_once() {
    let desk = Desk::new(3).await;
    for (vm, cluster) in [("web-1", "db"), ("web-2", "db"), ("web-3", "cache")] {
        desk.run(&format!("set lab/{vm} labels.cluster={cluster}")).await.exits(0);
    }
    let batch = json!({"batch": {"id": "b", "canary": "none", "one_per_label": "cluster"}});
    let first = desk.sim.controls.tasks.hold_next();
    desk.feed("submit -", with(act("1", "web-1", "reset"), batch.clone())).await.exits(0);
    within("the first reset", first.started()).await;
    desk.feed("submit -", with(act("2", "web-2", "reset"), batch.clone())).await.exits(0);
    desk.feed("submit - --wait", with(act("3", "web-3", "reset"), batch)).await.exits(0);
    let waits =
        async || desk.job("2").await["waiting"]["message"] == "another VM with cluster=db is being changed";
    until_true("the second replica to wait", waits).await;
    assert_eq!(desk.effects("web-2"), ["config"]);
    first.finish();
    desk.run("batch status b --wait").await.exits(0);
    assert_eq!(desk.effects("web-2"), ["config", "reset"]);
}

#[tokio::test]
async fn a_check_that_cannot_be_honoured_is_refused() {
    let desk = Desk::new(1).await;
    for (action, more, cause) in [
        ("reboot", json!({"verify": {"soak": "1m"}}), "verify: give `agent: true`"),
        ("reboot", json!({"verify": {"http": {"path": "@elsewhere/"}}}), "verify.http.path"),
        ("reboot", json!({"verify": {"tpc": 22}}), "verify.tpc: unknown field"),
        (
            "update",
            json!({"spec": {}, "if_still": {"gce": {"metadata": {"a": "b"}}}}),
            "no secret can be compared",
        ),
        ("stop", json!({"verify": true}), "leaves it running"),
        ("reboot", json!({"on_failure": "revert"}), "`revert` goes with"),
        (
            "create",
            json!({"on_failure": "delete", "spec": {"dynamix": {"extra_disks": [7]}}}),
            "could destroy a disk",
        ),
    ] {
        desk.feed("validate -", with(act("k", "web-1", action), more)).await.exits(2).notes(cause);
    }
}

#[tokio::test]
async fn a_guest_that_hung_before_and_ignores_its_shutdown_uses_none_of_the_budget() {
    let desk = Desk::new(2).await;
    desk.sim.set_guest(101, Guest { hangs_with: Some(("name".into(), "web-1".into())), ..Guest::default() });
    let rollout = json!({"verify": true, "batch": {"id": "b", "max_failures": 1}});
    let hung = desk.result_of(new_cpu("1", "web-1", rollout.clone())).await;
    assert_eq!((&hung["status"], &hung["health"]), (&json!("failed"), &json!("unverified")), "{hung}");
    assert!(desk.batch("b").await["reason"].is_null(), "{hung}");
    assert_eq!(desk.result_of(new_cpu("2", "web-2", rollout)).await["health"], "healthy");
}

#[tokio::test]
async fn a_retry_starts_the_vm_that_a_failed_revert_left_off() {
    let desk = Desk::new(1).await;
    let starts: Vec<_> = (0..3).map(|_| desk.sim.controls.tasks.hold_next_of("qmstart")).collect();
    let failing = async {
        for start in starts {
            within("a start", start.started()).await;
            start.fail("storage 'local-lvm' is not online");
        }
    };
    let job = new_cpu("k", "web-1", json!({"on_failure": "revert"}));
    let (result, ()) = tokio::join!(desk.result_of(job), failing);
    assert_eq!(result["resource"]["power"], "stopped", "{result}");
    desk.run("retry k --wait").await.exits(0);
    assert_eq!(desk.sim.vm(101).unwrap().power, Power::Running);
}

#[tokio::test]
async fn a_retry_that_its_guard_refuses_reverts_nothing() {
    let desk = Desk::new(1).await;
    desk.sim.set_guest(101, hanging());
    let more = json!({"on_failure": "revert", "verify": true, "expect": {"labels": {"customer": null}}});
    desk.feed("submit -", new_cpu("k", "web-1", more)).await.exits(0);
    until_true("the wait for the guest", async || {
        desk.job("k").await["waiting"]["message"] == "verify: the guest agent does not answer"
    })
    .await;
    desk.run("cancel k").await.exits(0);
    desk.run("show k --wait").await.exits(1).says("cancelled");
    desk.run("set lab/web-1 labels.customer=c18").await.exits(0);
    let effects = desk.effects("web-1");
    desk.run("retry k --wait").await.exits(1).says("precondition_failed");
    assert_eq!(desk.effects("web-1"), effects);
}

#[tokio::test]
async fn the_other_replica_is_spared_once_one_is_unhealthy() {
    let desk = Desk::new(2).await;
    for vm in ["web-1", "web-2"] {
        desk.run(&format!("set lab/{vm} labels.cluster=db")).await.exits(0);
    }
    desk.sim.set_guest(101, hanging());
    let batch = json!({"id": "b", "canary": "none", "one_per_label": "cluster"});
    let rollout = json!({"verify": {"agent": true, "timeout": "2s"}, "batch": batch});
    desk.feed("submit -", new_cpu("1", "web-1", rollout.clone())).await.exits(0);
    until_true("the first replica's change", async || desk.effects("web-1").len() > 1).await;
    desk.feed("submit -", new_cpu("2", "web-2", rollout)).await.exits(0);
    desk.run("show 1 --wait").await.exits(1).says("unhealthy");
    let is_held = async || desk.job("2").await["waiting"]["reason"] == "batch_paused";
    until_true("the second to be held by its batch", is_held).await;
    assert_eq!(desk.batch("b").await["reason"], "max_failures (1) was reached");
    assert_eq!(desk.effects("web-2"), ["config"]);
}
