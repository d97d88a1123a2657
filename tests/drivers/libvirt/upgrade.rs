//! Jobs that a killed worker of an earlier release left half done.
//!
//! A real daemon cannot be copied, so a sample describes the guest, and restoring it builds one like it:
//! every volume is a copy of the idle image, every snapshot is taken anew, and a running guest boots from its
//! stored definition, so that no change is staged.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use vmjobs_schemas::Power;
use vmjobs_tests::{
    conformance::upgrade::{self, Restorable, Story},
    wait::until_true,
};

use super::{
    conformance::Arranged,
    daemon::Daemon,
    guest::{Guest, IMAGE},
};

const NAME: &str = "interrupted";
/// Stands for the daemon's temporary folder.
const FOLDER: &str = "$DIR";

#[tokio::test]
async fn interrupted_jobs_end_as_they_did() {
    let Some(guest) = Guest::absent(NAME).await else { return };
    upgrade::check("libvirt", async || Arranged::new(&guest, "uri").await).await;
}

#[tokio::test]
#[ignore = "records the samples of a new version"]
async fn record() {
    // The other test has the name on the shared daemon.
    let Some(daemon) = Daemon::private() else { return };
    let guest = Guest::on(&daemon, NAME).await;
    let origin = Arranged::new(&guest, &format!("{}; start VM", guest.definition("", ""))).await;
    let (stop, delete) = (json!({"action": "stop"}), json!({"action": "delete", "params": {"force": true}}));
    let new = json!({"image": IMAGE, "memory": "32MiB", "autostart": true, "power": "running"});
    let stories = [
        Story::of(json!({"action": "update", "spec": {"cpu": {"cores": 2}}, "disruption": "restart"})),
        Story::of(json!({"action": "create", "spec": new})).after(delete.clone()),
        Story::of(json!({"action": "rebuild", "spec": {"image": IMAGE}})),
        Story::of(json!({"action": "snapshot", "params": {"prefix": "snap-", "keep": 1}}))
            .after(stop)
            .after(json!({"action": "snapshot", "params": {"snapshot": "snap-20260101-020000-1a2b"}})),
        Story::of(delete),
    ];
    let new_world = async || Arranged::new(&guest, "uri").await;
    upgrade::record("libvirt", json!({"vm": NAME}), origin, new_world, &stories, 8).await;
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Saved {
    /// Capacities in bytes, by name.
    volumes: BTreeMap<String, u64>,
    xml: Option<String>,
    /// Each is the parent of the next.
    snapshots: Vec<String>,
    autostart: bool,
    running: bool,
}

#[async_trait(?Send)]
impl Restorable for Arranged<'_> {
    async fn save(&self) -> Value {
        let guest = self.guest;
        until_true("the guest to finish shutting down", async || !is_shutting_down(guest).await).await;
        let mut saved = Saved::default();
        for name in guest.volumes() {
            let info = guest.virsh(&format!("pool-refresh VM; vol-info {name} VM --bytes")).await;
            let capacity = info.split_whitespace().skip_while(|word| *word != "Capacity:").nth(1);
            saved.volumes.insert(name, capacity.unwrap().parse().unwrap());
        }
        if let Some(xml) = definition(guest).await {
            saved.xml = Some(xml.replace(guest.daemon.dir.to_str().unwrap(), FOLDER));
            let snapshots = guest.virsh("snapshot-list VM --topological --name").await;
            saved.snapshots = snapshots.split_whitespace().map(String::from).collect();
            saved.autostart = guest.virsh("list --all --autostart --name").await.lines().any(|it| it == NAME);
            saved.running = guest.power().await == Some(Power::Running);
        }
        json!(saved)
    }

    async fn restore(&mut self, saved: &Value) {
        let (saved, daemon) = (Saved::deserialize(saved).unwrap(), self.guest.daemon);
        let mut commands = vec!["uri".to_owned()];
        for (name, capacity) in &saved.volumes {
            let volume = daemon.file(&format!(
                "<volume><name>{name}</name><capacity>{capacity}</capacity>
                 <target><format type='qcow2'/><compat>1.1</compat></target></volume>"
            ));
            commands.push(format!("vol-create-from VM {volume} --inputpool default --vol idle.qcow2"));
        }
        if let Some(xml) = &saved.xml {
            let domain = daemon.file(&xml.replace(FOLDER, daemon.dir.to_str().unwrap()));
            commands.push(format!("define {domain}"));
            commands.extend(saved.snapshots.iter().map(|name| format!("snapshot-create-as VM {name}")));
            commands.extend(saved.autostart.then(|| "autostart VM".to_owned()));
            // A script that ends in a start waits for the boot, which only a guest with a console reports.
            let start = if xml.contains(".console") { "start VM" } else { "start VM; uri" };
            commands.extend(saved.running.then(|| start.to_owned()));
        }
        *self = Self::new(self.guest, &commands.join("; ")).await;
    }

    /// A shutdown is the only task. It cannot be slowed down, so a guest is saved once it is over.
    fn slow_down(&self, _task_time: Duration) {}

    async fn save_end_of_tasks(&self) -> Option<Value> {
        None
    }

    /// A definition's digest covers the folder, and each start gives a guest another number.
    async fn aliases(&self) -> Vec<(String, String)> {
        let guest = self.guest;
        let mut aliases = vec![(FOLDER.to_owned(), guest.daemon.dir.display().to_string())];
        if let Some(xml) = definition(guest).await {
            aliases.push(("$DIGEST".into(), hex::encode(Sha256::digest(xml))));
            if let Ok(number) = guest.virsh("domid VM").await.trim().parse::<u32>() {
                let ends = [',', '}'];
                aliases.extend(
                    ends.map(|end| (format!(r#""run":"$RUN"{end}"#), format!(r#""run":{number}{end}"#))),
                );
            }
        }
        aliases
    }
}

async fn definition(guest: &Guest<'_>) -> Option<String> {
    guest.daemon.try_virsh(&format!("dumpxml {NAME} --inactive --security-info")).await.ok()
}

/// libvirt does not tell that a guest was asked to shut down, but its ACPI status register does.
async fn is_shutting_down(guest: &Guest<'_>) -> bool {
    const POWER_BUTTON: u16 = 0x100;
    let register = guest.daemon.try_virsh(&format!("qemu-monitor-command {NAME} --hmp 'i/h 0x600'")).await;
    let status = register.ok().and_then(|it| u16::from_str_radix(it.trim().rsplit_once("0x")?.1, 16).ok());
    match status {
        Some(status) => status & POWER_BUTTON != 0,
        None => guest.power().await.is_some_and(|power| power != Power::Stopped),
    }
}
