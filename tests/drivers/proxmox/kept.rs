//! What a VM keeps has to be on its node, or it is neither copied, moved nor stopped for a while.

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_sim::proxmox::{CLOUD_IMAGE, Power, TEMPLATE_ID};

use super::lab::{ACCOUNT, Lab, WEB, on_web, update};

const ISO: &str = "local:iso/tools.iso";

fn copy_on(node: &str) -> Value {
    json!({"vm": "new", "action": "clone", "params": {"from": "web-1", "node": node}, "spec": {"power": "running"}})
}

fn move_to(node: &str) -> Value {
    on_web("migrate", json!({"params": {"node": node}}))
}

fn with_jumbo_frames(lab: &Lab) {
    lab.sim.set_bridge_mtu("pve1", "vmbr0", 9000);
    lab.sim.set_config(WEB, "net0", Some("virtio=BC:24:11:00:00:01,bridge=vmbr0,mtu=9000"));
}

#[tokio::test]
async fn a_vm_that_would_not_start_is_neither_copied_nor_restarted() {
    type Case = (fn(&Lab), fn(&Lab), &'static str);
    let cases: [Case; 3] = [
        (|_| {}, |lab| lab.sim.remove_bridge("pve1", "vmbr0"), "pve1 has no bridge vmbr0"),
        (with_jumbo_frames, |lab| lab.sim.set_bridge_mtu("pve1", "vmbr0", 1500), "an MTU of 9000"),
        (
            |lab| lab.sim.set_config(WEB, "ide0", Some(&format!("{ISO},media=cdrom"))),
            |lab| lab.sim.set_volume("pve1", ISO, None),
            "pve1 has no local:iso/tools.iso",
        ),
    ];
    for (arrange, spoil, words) in cases {
        let lab = Lab::new().await;
        arrange(&lab);
        lab.ok(on_web("reboot", json!({}))).await;
        lab.ok(on_web("snapshot", json!({"params": {"snapshot": "old"}}))).await;
        spoil(&lab);

        let rebuild = on_web("rebuild", json!({"spec": {"image": CLOUD_IMAGE}}));
        let rollback = on_web("rollback", json!({"params": {"snapshot": "old"}}));
        let reboots = [false, true].map(|force| on_web("reboot", json!({"params": {"force": force}})));
        for job in [copy_on("pve1"), rebuild, rollback].into_iter().chain(reboots) {
            lab.foresees(job, Code::InvalidState, words).await;
        }
        let mut resize = on_web("update", json!({"spec": {"memory": "4GiB"}, "disruption": "restart"}));
        for is_dry in [true, false] {
            resize["dry_run"] = is_dry.into();
            let failure = lab.run(resize.clone()).await.failure();
            assert!(failure.message.contains(words) && lab.web().power == Power::Running, "{failure:?}");
        }

        lab.ok(update(json!({"power": "stopped"}))).await;
        assert_eq!(lab.run(on_web("start", json!({}))).await.failure().code, Code::TaskFailed, "{words}");
    }
}

#[tokio::test]
async fn a_bridge_that_the_job_leaves_or_that_may_be_hidden_stops_no_restart() {
    let lab = Lab::new().await;
    lab.sim.remove_bridge("pve1", "vmbr0");
    let spec = json!({"image": CLOUD_IMAGE, "nics": {"net0": {"network": "vmbr1"}}});
    lab.ok(on_web("rebuild", json!({"spec": spec}))).await;
    lab.sim.set_privileges(ACCOUNT, "/sdn", &[]);
    lab.ok(on_web("reboot", json!({}))).await;
}

#[tokio::test]
async fn a_nic_goes_to_no_bridge_with_a_smaller_mtu_than_its_own() {
    let lab = Lab::new().await;
    with_jumbo_frames(&lab);
    let reconnect = update(json!({"nics": {"net0": {"network": "vmbr1"}}}));
    lab.foresees(reconnect.clone(), Code::InvalidSpec, "MTU of 9000, and the bridge vmbr1 has 1500").await;
    for job in [move_to("pve2"), copy_on("pve2")] {
        lab.foresees(job, Code::InvalidState, "vmbr0 has 1500 on pve2").await;
    }
    lab.sim.set_bridge_mtu("pve1", "vmbr1", 9000);
    lab.ok(reconnect).await;
    lab.ok(on_web("reboot", json!({}))).await;
}

#[tokio::test]
async fn a_vm_with_local_snippets_goes_only_where_they_are_seen() {
    let snippet = "local:snippets/all";
    for (key, value) in [("hookscript", snippet), ("cicustom", "vendor=local:snippets/all")] {
        let lab = Lab::new().await;
        [WEB, TEMPLATE_ID].into_iter().for_each(|id| lab.sim.set_config(id, key, Some(value)));
        let mut copy = copy_on("pve2");
        copy["params"]["from"] = "tpl-debian".into();
        let anywhere = on_web("migrate", json!({}));
        for job in [&copy, &move_to("pve2"), &anywhere] {
            lab.foresees(job.clone(), Code::NotFound, snippet).await;
        }
        lab.sim.set_volume("pve2", snippet, Some(1));
        lab.ok(copy).await;
        assert_eq!(lab.ok(anywhere).await.resource.unwrap().node.as_deref(), Some("pve2"));
        lab.sim.revoke(ACCOUNT, "Datastore.Allocate");
        lab.foresees(move_to("pve1"), Code::NotFound, "Datastore.Allocate").await;
    }
}

#[tokio::test]
async fn a_volume_of_a_vm_is_an_image_only_on_that_vms_node() {
    let lab = Lab::new().await;
    lab.sim.set_node_memory("pve3", 1 << 40, 0);
    let spec = json!({"image": "ceph:base-9000-disk-0"});
    let rebuild = json!({"vm": "web-2", "action": "rebuild", "spec": spec});
    lab.foresees(rebuild, Code::NotFound, "belongs to VM 9000 on pve1").await;
    let create = |params| json!({"vm": "new", "action": "create", "params": params, "spec": spec});
    lab.foresees(create(json!({"node": "pve3"})), Code::InvalidSpec, "stays on pve1").await;
    assert_eq!(lab.ok(create(json!({}))).await.resource.unwrap().node.as_deref(), Some("pve1"));
}
