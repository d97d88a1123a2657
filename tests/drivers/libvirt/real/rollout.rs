//! A rollout that stops Debian from booting.

use std::time::Instant;

use serde_json::json;

use super::{
    Lab,
    owner::{Owner, address_in},
};

#[tokio::test]
#[ignore = "needs the lab: tests/drivers/libvirt/real/run"]
async fn a_change_that_stops_a_guest_booting_is_noticed_and_reverted_and_pauses_its_batch() {
    let Some(lab) = Lab::find() else { return };
    lab.make_pool("kvm1", "rollout").await;
    let (service, began) = (lab.service("rollout").await, Instant::now());
    let spec = json!({
        "image": "default/debian.qcow2", "nics": {"net0": {"network": "bridge:br0"}}, "power": "running",
        "cloud_init": {"user": "ops", "ssh_keys": [lab.read("ssh/owner.pub")]}, "memory": "512MiB",
    });
    let checks = json!({"agent": true, "tcp": 22, "timeout": "40m"});
    let create = json!({"action": "create", "spec": spec, "params": {"node": "kvm1"}, "verify": checks});
    let created = service.run("canary", create).await;
    assert_eq!(created["health"], "healthy");
    let owner = Owner { lab: &lab, from: "kvm2", user: "ops", key: "owner", address: address_in(&created) };
    owner.await_boot().await;
    let (boot, patience) = (owner.run("cat /proc/sys/kernel/random/boot_id").await, began.elapsed() * 2);
    lab.define("kvm1", "next-in-line", "").await;
    let definitions = async || {
        let xml = lab.virsh("kvm1", "dumpxml --inactive canary; dumpxml next-in-line").await;
        // Each write leaves its stamp in the driver's own notes.
        Vec::from_iter(xml.lines().filter(|line| !line.contains("<vmjobs:notes")).map(String::from))
    };
    let before = definitions().await;

    // QEMU starts, and the 64-bit kernel refuses the processor.
    let rollout = json!({
        "action": "update", "spec": {"cpu": {"model": "pentium3"}}, "disruption": "restart",
        "params": {"timeout": "60s", "force": true}, "on_failure": "revert", "batch": {"id": "old-cpu"},
        "verify": {"agent": true, "tcp": 22, "timeout": format!("{}s", patience.as_secs())},
    });
    let canary = service.submit("canary", rollout.clone()).await;
    let next = service.submit("next-in-line", rollout).await;
    let result = service.result_of(&canary).await;
    let summary = json!([result["error"]["code"], result["reverted"], result["health"], result["changes"]]);
    assert_eq!(summary, json!(["unhealthy", true, "healthy", []]), "{result:#}");
    service.plain.event("vmjobs.batch.paused", "old-cpu").await;
    assert!(service.plain.results(&next).is_empty());
    assert_eq!(definitions().await, before);
    owner.await_boot().await;
    assert_ne!(owner.run("cat /proc/sys/kernel/random/boot_id").await, boot);

    service.run("canary", json!({"action": "delete", "params": {"force": true}})).await;
}
