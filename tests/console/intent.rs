//! A job that has waited still hits what its author meant, or nothing.

use serde_json::{Value, json};
use vmjobs_tests::wait::{until_true, within};

use super::desk::{Desk, act, with};

fn snapshot(key: &str, vm: &str, name: &str) -> Value {
    with(act(key, vm, "snapshot"), json!({"params": {"snapshot": name}}))
}

fn delete(key: &str, vm: &str) -> Value {
    with(act(key, vm, "delete"), json!({"params": {"force": true}}))
}

async fn ends(desk: &Desk, key: &str, code: &str) {
    desk.run(&format!("show {key} --wait")).await.exits(1).says(code);
}

#[tokio::test]
async fn a_waiting_job_spares_a_later_vm_and_a_relabelled_one_but_not_one_that_an_earlier_job_made() {
    let desk = Desk::with(4, "log = 'info,vmjobs_worker::run::pin=debug'").await;
    let label = |key, vm, state| with(act(key, vm, "update"), json!({"spec": {"labels": {"state": state}}}));
    desk.feed("submit - --wait", json!([label("a", "web-3", "expired"), label("b", "web-4", "expired")]))
        .await
        .exits(0);
    let paid = label("paid", "web-3", "paid");
    let sweep = json!([
        {"action": "update", "spec": {"labels": {"state": "going"}}, "after": ["paid"],
         "batch": {"id": "sweep", "canary": 0}},
        {"action": "delete", "params": {"force": true}},
    ]);
    let expired = with(delete("expired", "102"), json!({"expires_at": "2020-01-01T00:00:00Z"}));
    let made = [
        with(act("make", "fresh", "create"), json!({"params": {"id": "200"}, "spec": {"power": "running"}})),
        act("own", "fresh", "reset"),
    ];

    desk.run("target pause lab").await.exits(0);
    let jobs = json!([delete("by-name", "web-1"), delete("by-id", "101"), expired, paid, made[0], made[1]]);
    desk.feed("submit -", jobs).await.exits(0);
    desk.feed("submit --each lab,label=state=expired -", &sweep).await.exits(0);
    let pinned = || desk.worker.log_lines().iter().filter(|line| line["message"] == "pinned").count();
    until_true("the looks", async || pinned() >= 6).await;
    for (id, name) in [(101, "web-1"), (102, "web-2")] {
        desk.sim.remove_vm(id);
        desk.sim.add_vm(id, "pve1", &format!("name: {name}\nsmbios1: uuid={}\n", uuid::Uuid::new_v4()));
    }
    desk.run("target resume lab").await.exits(0);
    desk.run("retry expired").await.exits(0);

    for key in ["by-name", "by-id", "expired", "sweep:lab:web-3", "sweep:lab:web-3:2"] {
        ends(&desk, key, "precondition_failed").await;
    }
    for key in ["own", "sweep:lab:web-4:2"] {
        desk.run(&format!("show {key} --wait")).await.exits(0);
    }
    assert_eq!([101, 102, 103, 104].map(|id| desk.sim.vm(id).is_some()), [true, true, true, false]);
    // Under another selector they are the same jobs.
    desk.feed("submit --each lab,label=state=paid -", &sweep).await.exits(0);
}

#[tokio::test]
async fn a_selector_that_takes_any_value_only_needs_its_label_to_stay() {
    let desk = Desk::new(2).await;
    let label =
        |key, vm, value: Value| with(act(key, vm, "update"), json!({"spec": {"labels": {"backup": value}}}));
    let labels = [label("a", "web-1", "daily".into()), label("b", "web-2", "daily".into())];
    desk.feed("submit - --wait", json!(labels)).await.exits(0);
    desk.run("target pause lab").await.exits(0);
    desk.feed("submit -", json!([label("c", "web-1", "weekly".into()), label("d", "web-2", Value::Null)]))
        .await
        .exits(0);
    desk.feed("submit --each lab,label=backup - --batch all", json!({"action": "start"})).await.exits(0);
    desk.run("target resume lab").await.exits(0);

    desk.run("show all:lab:web-1 --wait").await.exits(0);
    ends(&desk, "all:lab:web-2", "precondition_failed").await;
}

#[tokio::test]
async fn a_files_order_and_its_failed_snapshots_count_however_it_spells_the_vm() {
    let desk = Desk::new(3).await;
    let task = desk.sim.controls.tasks.hold_next();
    let jobs = json!([
        act("first", "web-1", "reset"),
        snapshot("second", "web-1", "good"),
        act("third", "101", "stop")
    ]);
    desk.feed("submit -", jobs).await.exits(0);
    within("the first job's task", task.started()).await;
    until_true("the third job to wait", async || desk.job("third").await["waiting"]["reason"] == "job_ahead")
        .await;
    task.finish();
    desk.run("show third --wait").await.exits(0);
    assert_eq!(desk.effects("web-1"), ["reset", "snapshot", "shutdown"]);

    let failing = [snapshot("s2", "web-2", "before-13.1"), snapshot("s3", "web-3", "before-13.1")];
    desk.feed("submit - --wait", json!(failing)).await.exits(1);
    let others =
        [delete("d1", "101"), delete("d2", "web-2"), delete("d3", "103"), act("r2", "web-2", "reset")];
    let file = json!([&failing[..], &others[..]].concat());
    desk.feed("submit - --wait", file).await.exits(1);
    ends(&desk, "d2", "dependency_failed").await;
    ends(&desk, "d3", "dependency_failed").await;
    assert_eq!([101, 102, 103].map(|id| desk.sim.vm(id).is_some()), [false, true, true]);
    assert_eq!(desk.effects("web-2"), ["reset"]);

    desk.feed("submit - --wait", &others[1]).await.exits(1).says("(replayed)");
    desk.run("retry d2 --wait").await.exits(0);
    assert!(desk.sim.vm(102).is_none());
}
