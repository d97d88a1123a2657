//! Every kind of write, broken in every way, on real guests.

use std::sync::Arc;

use async_trait::async_trait;
use regex::Regex;
use serde_json::{Value, json};
use vmjobs_engine::Platform;
use vmjobs_schemas::Power;
use vmjobs_tests::conformance::{World, check_with_doubt, job};

use super::guest::{Guest, IMAGE, about};

/// What libvirt has no event for is read from it instead.
const FACTS: &str =
    "domblkinfo VM vda; vcpucount VM --live; dominfo VM; snapshot-list VM --name; snapshot-current VM --name";

pub struct Arranged<'a> {
    pub guest: &'a Guest<'a>,
    events_before: usize,
    facts_before: Vec<String>,
}

impl<'a> Arranged<'a> {
    /// Clears away the last run, and runs `commands`.
    pub async fn new(guest: &'a Guest<'a>, commands: &str) -> Self {
        let volumes: String = guest.volumes().iter().map(|name| format!("vol-delete {name} VM;")).collect();
        let boots = guest.boots();
        let script = format!("destroy VM; undefine VM --snapshots-metadata; {volumes} {commands}");
        // A guest that is to shut down has to be listening first.
        if !commands.ends_with("start VM") {
            return Self::as_it_is(guest, &format!("{script};")).await;
        }
        guest.virsh(&script).await;
        guest.await_boot(boots + 1).await;
        Self::as_it_is(guest, "").await
    }

    async fn as_it_is(guest: &'a Guest<'a>, after: &str) -> Self {
        let (facts_before, events) = account(guest, &format!("{after} {FACTS}")).await;
        Self { guest, events_before: events.len(), facts_before }
    }
}

async fn account(guest: &Guest<'_>, script: &str) -> (Vec<String>, Vec<String>) {
    let (printed, events) = guest.daemon.events_after(&script.replace("VM", &guest.name)).await;
    let telling = Regex::new(r"^(Capacity|Autostart: +enable|snap-|\d+$)").unwrap();
    let random = Regex::new(r"-[0-9a-f-]{12,}").unwrap();
    let lines = printed.lines().filter(|line| telling.is_match(line)).map(String::from);
    let volumes = guest.volumes().into_iter().map(|name| format!("volume {}", random.replace(&name, "")));
    let mut events = Vec::from_iter(
        about(&guest.name, &events).iter().map(|event| random.replace(event, "").into_owned()),
    );
    // The balloon reports when it likes.
    events.retain(|event| !event.starts_with("balloon"));
    (lines.chain(volumes).collect(), events)
}

#[async_trait]
impl World for Arranged<'_> {
    fn platform(&self) -> Arc<dyn Platform> {
        Arc::new(self.guest.driver())
    }

    async fn effects(&self) -> Vec<String> {
        let (mut facts, mut events) = account(self.guest, FACTS).await;
        let mut effects = events.split_off(self.events_before);
        for before in &self.facts_before {
            match facts.iter().position(|fact| fact == before) {
                Some(position) => drop(facts.remove(position)),
                None if before.starts_with("volume") || before.starts_with("snap-") => {
                    effects.push(format!("gone: {before}"));
                }
                None => {}
            }
        }
        // A job that ends halfway leaves sizes and counts that one which runs to its end does not.
        effects.extend(facts.into_iter().filter(|fact| !is_passing(fact)));
        effects
    }

    async fn power(&self) -> Option<Power> {
        self.guest.power().await
    }
}

fn is_passing(fact: &str) -> bool {
    fact.ends_with(" 1048576") || fact == "1"
}

/// `arrange` gives the commands that come before the job. `IDLE` in them defines the usual guest.
async fn conforms(name: &str, arrange: &str, mut fields: Value, traceless: &[&str]) {
    let Some(guest) = Guest::absent(name).await else { return };
    let commands = arrange.replace("IDLE", &guest.definition("", ""));
    fields["vm"] = name.into();
    check_with_doubt(&job(fields), traceless, async || Arranged::new(&guest, &commands).await).await;
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn create() {
    let spec = json!({
        "image": IMAGE, "memory": "32MiB", "disks": {"vda": {"size": "4MiB"}},
        "cloud_init": {"user": "ops", "password": "not for events"}, "autostart": true,
    });
    conforms("c-create", "uri", json!({"action": "create", "spec": spec}), &[]).await;
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn clone() {
    let Some(source) = Guest::stopped("c-template").await else { return };
    let params = json!({"from": source.name, "storage": "c-clone"});
    conforms("c-clone", "uri", json!({"action": "clone", "params": params}), &[]).await;
}

#[tokio::test]
async fn ensure() {
    let spec = json!({"labels": {"team": "web"}, "description": "A web server"});
    conforms("c-ensure", "IDLE", json!({"action": "ensure", "spec": spec}), &[]).await;
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn update_live() {
    let spec = json!({
        "memory": "48MiB", "libvirt": {"online_cpus": 2}, "disks": {"vda": {"size": "2MiB"}},
        "nics": {"net0": {"network": "user", "mac": "52:54:00:00:00:01"}},
    });
    conforms("c-live", "IDLE; start VM --paused", json!({"action": "update", "spec": spec}), &[]).await;
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn update_with_a_restart() {
    let fields = json!({"action": "update", "spec": {"cpu": {"cores": 2}}, "disruption": "restart"});
    conforms("c-restart", "IDLE; start VM", fields, &[]).await;
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn rebuild() {
    conforms("c-rebuild", "IDLE", json!({"action": "rebuild", "spec": {"image": IMAGE}}), &[]).await;
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn delete() {
    let fields = json!({"action": "delete", "params": {"force": true}});
    conforms("c-delete", "IDLE; start VM --paused", fields, &[]).await;
}

#[tokio::test]
async fn start() {
    conforms("c-start", "IDLE", json!({"action": "start"}), &[]).await;
}

#[tokio::test]
async fn stop() {
    conforms("c-stop", "IDLE; start VM", json!({"action": "stop"}), &[]).await;
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn reboot() {
    conforms("c-reboot", "IDLE; start VM", json!({"action": "reboot"}), &[]).await;
}

/// Paused, or the firmware would answer the reset with one of its own, at a time of its choosing.
#[tokio::test]
async fn reset() {
    conforms("c-reset", "IDLE; start VM --paused", json!({"action": "reset"}), &["reset"]).await;
}

#[tokio::test]
async fn pause() {
    conforms("c-pause", "IDLE; start VM", json!({"action": "pause"}), &[]).await;
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn resume() {
    conforms("c-resume", "IDLE; start VM --paused", json!({"action": "resume"}), &[]).await;
}

#[tokio::test]
async fn snapshot() {
    let fields = json!({"action": "snapshot", "params": {"snapshot": "snap-1"}});
    conforms("c-snapshot", "IDLE", fields, &[]).await;
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn delete_snapshot() {
    let fields = json!({"action": "delete_snapshot", "params": {"snapshot": "snap-1"}});
    conforms("c-unsnap", "IDLE; snapshot-create-as VM snap-1", fields, &[]).await;
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn rollback() {
    let fields = json!({"action": "rollback", "params": {"snapshot": "snap-1"}});
    let arrange = "IDLE; snapshot-create-as VM snap-1; snapshot-create-as VM snap-2";
    conforms("c-rollback", arrange, fields, &[]).await;
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn backup() {
    conforms("c-backup", "IDLE; start VM --paused", json!({"action": "backup"}), &[]).await;
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn restore_and_delete_a_backup() {
    let Some(guest) = Guest::absent("c-restore").await else { return };
    let arrange = async || {
        Arranged::new(&guest, &guest.definition("", "")).await;
        for _ in 0..2 {
            guest.run(json!({"action": "backup"})).await.success();
        }
        Arranged::as_it_is(&guest, "").await
    };
    for (action, params) in
        [("restore_backup", json!({"backup": "latest"})), ("delete_backup", json!({"keep": 1}))]
    {
        check_with_doubt(&job(json!({"vm": guest.name, "action": action, "params": params})), &[], arrange)
            .await;
    }
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn move_disk() {
    let fields = json!({"action": "move_disk", "params": {"disk": "vda", "storage": "default"}});
    conforms("c-move", "IDLE; start VM --paused", fields, &[]).await;
}

#[tokio::test]
#[ignore = "slow: tests/drivers/libvirt/real/run"]
async fn limits_and_media() {
    let Some(guest) = Guest::absent("c-limits").await else { return };
    let drive = "<disk type='file' device='cdrom'><target dev='sda' bus='sata'/></disk>";
    let commands = format!("{}; vol-create-as VM cd.iso 1M; start VM --paused", guest.definition("", drive));
    let spec = json!({"disks": {"vda": {"iops": 500}}, "cdroms": {"sda": {"image": "cd.iso"}}});
    let job = job(json!({"vm": guest.name, "action": "update", "spec": spec}));
    check_with_doubt(&job, &[], async || Arranged::new(&guest, &commands).await).await;
}
