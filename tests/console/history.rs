//! A VM's history.

use serde_json::{Value, json};
use vmjobs_sim::proxmox::Power;
use vmjobs_tests::wait::within;

use super::desk::{Desk, act, update, with};

/// Oldest first: each entry's key, and the paths that it changed.
async fn told(desk: &Desk, arguments: &str) -> Vec<String> {
    let history = desk.run(&format!("history {arguments} --json")).await.exits(0).json().remove(0);
    let line = |entry: &Value| {
        let paths: Vec<_> =
            entry["changes"].as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap()).collect();
        format!(
            "{}: {}",
            entry["key"].as_str().unwrap_or(if entry["outside"] == true { "outside" } else { "?" }),
            paths.join(" ")
        )
    };
    history["entries"].as_array().unwrap().iter().rev().map(line).collect()
}

#[tokio::test]
async fn it_follows_the_vm_through_its_spellings_and_shows_what_was_changed_outside() {
    let desk = Desk::with(2, "retention = '1s'").await;
    let secret = json!({"description": "one", "cloud_init": {"password": "correct horse battery"}});
    desk.result_of(with(update("by name", "web-1", secret), json!({"actor": "jo@example.com"}))).await;
    desk.result_of(update("rename", "101", json!({"proxmox": {"name": "shop"}}))).await;
    desk.result_of(update("idle", "shop", json!({"description": "one"}))).await;
    desk.run("set lab/shop memory=8GiB --dry-run").await.exits(0);
    desk.sim.set_config(101, "cores", Some("8"));
    desk.sim.set_power(101, Power::Stopped);
    desk.run("read lab/shop").await.exits(0);
    desk.run("start lab/shop --key on").await.exits(0);
    vmjobs_tests::wait::until_true("the jobs to be retired", async || {
        desk.run("jobs").await.exits(0).out.is_empty()
    })
    .await;

    let expected = [
        "by name: cloud_init.password description",
        "rename: proxmox.name",
        "outside: cpu.cores power",
        "on: power",
    ];
    assert_eq!(told(&desk, "lab/shop --since 30d").await, expected);
    assert_eq!(told(&desk, "lab/101").await, expected);
    assert!(told(&desk, "lab/101 --since 2200-01-01T00:00:00Z").await.is_empty());
    assert!(told(&desk, "lab/web-2").await.is_empty());
    let printed = desk.run("history lab/shop").await.exits(0).says("changed outside vmjobs cpu.cores 2 → 8");
    assert!(
        !printed.says("update succeeded by oncall asked by jo@example.com key by name").out.contains("horse")
    );
    desk.run("history lab/web-1").await.exits(2).notes("does not exist");
}

#[tokio::test]
async fn a_deleted_vm_keeps_it_and_the_next_of_its_name_has_its_own() {
    let desk = Desk::with(1, "history_length = 3").await;
    for number in 1..=3 {
        desk.result_of(update(&number.to_string(), "web-1", json!({"description": number}))).await;
    }
    let deleted =
        desk.result_of(with(act("delete", "web-1", "delete"), json!({"params": {"force": true}}))).await;
    let expected = ["2: description", "3: description", "delete: power"];
    assert_eq!(told(&desk, "lab/web-1").await, expected);
    desk.run("history lab/101")
        .await
        .exits(0)
        .says("the VM is gone")
        .says("description 3")
        .says("memory 2GiB");

    // No job has seen this one.
    desk.sim.add_vm(101, "pve1", "name: web-1\nsmbios1: uuid=00000000-0000-4000-8000-00000000beef\n");
    assert!(told(&desk, "lab/101").await.is_empty());
    let uid = deleted["resource"]["uid"].as_str().unwrap();
    assert_eq!(told(&desk, &format!("lab/101 --uid {uid}")).await, expected);
}

#[tokio::test]
async fn what_a_job_in_doubt_did_is_not_put_down_to_somebody_else() {
    let desk = Desk::new(1).await;
    desk.run("read lab/web-1").await.exits(0);
    let task = desk.sim.controls.tasks.hold_next();
    desk.run("stop lab/web-1 --key stuck --no-wait").await.exits(0);
    within("the shutdown", task.started()).await;
    desk.run("abandon stuck").await.exits(0);
    task.finish();
    vmjobs_tests::wait::until_true("the VM to stop", async || {
        desk.sim.vm(101).unwrap().power == Power::Stopped
    })
    .await;
    desk.run("read lab/web-1").await.exits(0);
    desk.run("resolve stuck --as failed").await.exits(0);
    desk.run("start lab/web-1 --key on").await.exits(0);
    assert_eq!(told(&desk, "lab/web-1").await, ["stuck: ", "on: power"]);
}

#[tokio::test]
async fn an_owner_sees_it_only_since_the_vm_became_theirs() {
    let desk = Desk::with(1, "targets.lab.owner_label = 'customer'").await;
    desk.run("set lab/web-1 labels.customer=c17 --key first").await.exits(0);
    desk.run("set lab/web-1 description=private --key earlier --owner c17").await.exits(0);
    desk.run("set lab/web-1 labels.customer=c18 description=null --key handover").await.exits(0);
    desk.run("set lab/web-1 autostart=true --key provider's").await.exits(0);
    desk.run("set lab/web-1 description=mine --key own --owner c18").await.exits(0);
    assert_eq!(told(&desk, "lab/web-1 --owner c18").await, ["?: autostart", "own: description"]);
    desk.run("history lab/web-1 --owner c17").await.exits(2).notes("does not exist");

    let uid = desk.job("first").await["resource"]["uid"].take();
    desk.sim.set_config(101, "tags", None);
    desk.sim.set_config(101, "description", None);
    desk.run(&format!("history lab/other --uid {} --owner c18", uid.as_str().unwrap())).await.exits(2);
}
