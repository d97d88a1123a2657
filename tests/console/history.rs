//! A VM's history.

use serde_json::{Value, json};
use vmjobs_sim::proxmox::Power;
use vmjobs_tests::{
    servers::Redis,
    wait::{until_true, within},
};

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
    until_true("the jobs to be retired", async || desk.run("jobs").await.exits(0).out.is_empty()).await;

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
    desk.feed("submit -", with(act("stuck", "web-1", "stop"), json!({"actor": "jo"}))).await.exits(0);
    within("the shutdown", task.started()).await;
    desk.run("abandon stuck").await.exits(0);
    task.finish();
    until_true("the VM to stop", async || desk.sim.vm(101).unwrap().power == Power::Stopped).await;
    desk.run("read lab/web-1").await.exits(0);
    desk.run("resolve stuck --as failed").await.exits(0);
    desk.run("start lab/web-1 --key on").await.exits(0);
    assert_eq!(told(&desk, "lab/web-1").await, ["stuck: ", "?: power", "on: power"]);
    desk.run("history lab/web-1")
        .await
        .exits(0)
        .says("stop in_doubt by oncall asked by jo")
        .says("by a job or outside");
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

#[tokio::test]
async fn a_handover_that_no_job_reported_hides_the_past_all_the_same() {
    let desk = Desk::with(1, "targets.lab.owner_label = 'customer'").await;
    desk.run("set lab/web-1 labels.customer=c18").await.exits(0);
    let tags = desk.sim.vm(101).unwrap().config["tags"].clone();
    desk.run("set lab/web-1 labels.customer=c17").await.exits(0);
    desk.run("set lab/web-1 description=private").await.exits(0);
    desk.leave_in_doubt("doubt", "web-1").await;
    desk.run("resolve doubt --as failed").await.exits(0);
    desk.sim.set_config(101, "tags", Some(&tags));
    desk.run("set lab/web-1 description=mine --key own --owner c18").await.exits(0);
    assert_eq!(told(&desk, "lab/web-1 --owner c18").await, ["own: description"]);
}

#[tokio::test]
async fn neither_a_restored_copy_nor_a_measured_disk_nor_a_new_name_is_taken_for_a_change() {
    let desk = Desk::new(2).await;
    let original = desk.sim.vm(101).unwrap();
    desk.sim.set_config(102, "smbios1", original.get("smbios1"));
    let volume = desk.sim.volumes(101).into_keys().find(|name| name.contains("disk")).unwrap();
    desk.sim.set_volume_size(101, &volume, 99 << 30);
    for command in [
        "set lab/web-1 description=a --key a",
        "read lab/web-1",
        "set lab/web-2 description=b --key b",
        "stop lab/web-1 --key c",
    ] {
        desk.run(command).await.exits(0);
    }
    assert_eq!(told(&desk, "lab/web-1").await, ["a: description", "c: power"]);
    assert_eq!(told(&desk, "lab/web-2").await, ["b: description"]);
    desk.sim.set_config(102, "name", Some("shop"));
    desk.run("history lab/web-2").await.exits(0).says("renamed or deleted outside vmjobs");
}

/// The figures of the sizing table.
#[tokio::test]
#[ignore = "a measurement"]
async fn what_history_costs() {
    let redis = Redis::start().await;
    let desk = Desk::with(1, &format!("redis_url = '{}'", redis.url())).await;
    let mut sizes = Vec::new();
    for number in 0..101 {
        let change = json!({"description": format!("order {number}"), "labels": {"wave": number}});
        desk.result_of(with(
            update(&format!("order-{number}-resize"), "web-1", change),
            json!({"actor": "jo@example.com"}),
        ))
        .await;
        let mut bytes = 0;
        for pattern in ["*:histor*", "*:last-seen:*", "*:holder:*"] {
            for key in redis.query::<Vec<String>>(&["KEYS", pattern]).await.unwrap() {
                bytes += redis.query::<u64>(&["MEMORY", "USAGE", &key, "SAMPLES", "0"]).await.unwrap();
            }
        }
        sizes.push(bytes);
    }
    assert!(sizes[100] > sizes[0]);
    println!(
        "{} bytes for a VM with one entry, and {} for each further one",
        sizes[0],
        (sizes[100] - sizes[0]) / 100
    );
}

#[tokio::test]
async fn a_lower_setting_frees_a_redis_that_is_too_full_for_any_job() {
    let redis = Redis::start().await;
    let mut desk = Desk::with(1, &format!("redis_url = '{}'", redis.url())).await;
    desk.run("set lab/web-1 description=a").await.exits(0);
    desk.site.set("history", "1s");
    let desk = desk.replace_worker().await;
    let pattern = format!("{}:history:*", desk.site.namespace);
    let kept = async || redis.query::<Vec<String>>(&["KEYS", &pattern]).await.unwrap().len();
    assert_eq!(kept().await, 1);
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await.unwrap();
    until_true("the history to go", async || kept().await == 0).await;
}
