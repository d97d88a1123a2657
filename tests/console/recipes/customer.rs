//! A customer's VM, from order to cancellation.

use std::collections::HashSet;

use serde_json::{Value, json};
use vmjobs_sim::proxmox::{Guest, Power};

use super::file;
use crate::console::desk::{Desk, act};

const GIB: u64 = 1 << 30;
const ORDER: &str = "submit order.yaml --wait --json";

async fn order(desk: &Desk, changes: &[(&str, &str)]) -> (u32, Value) {
    let resource = desk.follow_with(ORDER, changes).await.exits(0).json()[0]["data"]["resource"].take();
    (resource["id"].as_str().unwrap().parse().unwrap(), resource)
}

#[tokio::test]
async fn an_order_goes_to_the_emptiest_allowed_node_and_returns_id_uid_and_address() {
    let desk = Desk::new(0).await;
    for (node, used) in [("pve1", 200), ("pve2", 100), ("pve3", 1)] {
        desk.sim.set_node_memory(node, 256 * GIB, used * GIB);
    }
    desk.sim.send_statistics();

    let (id, resource) = order(&desk, &[]).await;
    let vm = desk.sim.vm(id).unwrap();
    assert_eq!((vm.node.as_str(), vm.power), ("pve2", Power::Running));
    let settings = ["name", "cores", "memory", "ciuser", "onboot"].map(|key| vm.get(key).unwrap());
    assert_eq!(settings, ["cust-1234", "4", "8192", "admin", "1"]);
    assert_eq!(desk.sim.volumes(id).into_values().max(), Some(40 * GIB));
    assert!(vm.config["sshkeys"].contains("AAAAC3NzaC1lZDI1NTE5"), "{}", vm.file);
    assert!(vm.config["smbios1"].contains(resource["uid"].as_str().unwrap()));
    assert_eq!(resource["addresses"], json!(["192.0.2.10"]));
    assert_eq!(order(&desk, &[]).await.1, resource);

    let (_, placed) = order(&desk, &[("1234", "1235"), ("exclude_nodes: [pve3]", "node: pve1")]).await;
    assert_eq!(placed["node"], "pve1");
}

#[tokio::test]
async fn fifty_orders_at_once_on_two_workers_get_fifty_different_vms() {
    let mut desk = Desk::with(0, "targets.lab.max_concurrent = 50").await;
    desk.patience *= 3;
    let _second = desk.site.worker().await;
    let orders: Vec<_> = (100..150)
        .map(|number| file("order.yaml", &[("1234", &number.to_string()), (".10/", &format!(".{number}/"))]))
        .collect();

    let results = desk.feed("submit - --wait --json", orders.join("---\n")).await.exits(0).json();
    for field in ["id", "uid", "addresses"] {
        let values: HashSet<_> = results.iter().map(|result| &result["data"]["resource"][field]).collect();
        assert_eq!(values.len(), 50, "{field}");
    }
    let made: Vec<_> = desk.sim.vms().into_iter().filter(|vm| vm.get("template").is_none()).collect();
    assert_eq!(made.len(), 50);
    assert!(made.iter().all(|vm| vm.power == Power::Running && vm.node != "pve3"));
}

#[tokio::test]
async fn a_suspension_sticks_even_to_a_guest_that_ignores_it() {
    let desk = Desk::with(0, "[targets.lab]\nowner_label = 'customer'\nsuspend_labels = ['suspended']").await;
    let (id, _) = order(&desk, &[]).await;
    desk.sim.set_guest(id, Guest { ignores_shutdown: true, ..Guest::default() });

    desk.follow_with("submit suspend.yaml --wait", &[("60s", "1s")]).await.exits(0);
    let last = desk.sim.controls.effects.on("cust-1234").pop().unwrap();
    assert_eq!((last.kind.as_str(), &last.detail["forced"]), ("shutdown", &json!(true)));
    desk.follow("submit portal-start.yaml --wait").await.exits(1).says("suspended").says("owner acme");
    let vm = desk.sim.vm(id).unwrap();
    assert_eq!((vm.power, vm.get("onboot").unwrap_or("0")), (Power::Stopped, "0"));

    desk.follow("submit unsuspend.yaml --wait").await.exits(0);
    assert_eq!(desk.sim.vm(id).unwrap().power, Power::Running);
    desk.follow("submit portal-start.yaml --wait").await.exits(0);
    assert_eq!(desk.follow("vms lab --owner acme").await.exits(0).first_column(), ["cust-1234"]);
    desk.feed("submit - --wait --owner other", act("k", "cust-1234", "stop"))
        .await
        .exits(1)
        .says("not_found");
    desk.run("show k --owner other").await.exits(0).says("not_found");
    desk.run("show k --owner acme").await.exits(2);
}

#[tokio::test]
async fn a_reinstall_checks_its_image_first_and_keeps_id_mac_and_data_disk() {
    let desk = Desk::new(0).await;
    let (id, _) =
        order(&desk, &[("{size: 40GiB}", "{size: 40GiB}, scsi1: {size: 100GiB, storage: ceph}")]).await;
    let before = desk.sim.vm(id).unwrap();
    desk.sim.controls.effects.clear();

    let misspelt = [("ticket-88", "ticket-87"), ("debian-13", "debain-13")];
    desk.follow_with("submit reinstall.yaml --wait", &misspelt).await.exits(1).says("debain-13");
    assert_eq!(desk.sim.controls.effects.attempts(), []);

    desk.follow("submit reinstall.yaml --wait").await.exits(0);
    let after = desk.sim.vm(id).unwrap();
    assert_ne!(after.get("scsi0"), before.get("scsi0"));
    for kept in ["net0", "scsi1", "smbios1"] {
        assert_eq!(after.config[kept], before.config[kept]);
    }
    assert_eq!(after.power, Power::Running);
}

#[tokio::test]
async fn a_cancellation_spares_a_later_vm_of_the_same_name() {
    let desk = Desk::new(0).await;
    let (id, resource) = order(&desk, &[]).await;
    let uid = ("00000000-0000-0000-0000-000000000000", resource["uid"].as_str().unwrap());
    desk.follow_with("submit cancel.yaml --wait", &[uid]).await.exits(0);
    assert_eq!(desk.sim.vm(id), None);

    let (successor, _) = order(&desk, &[("order-1234", "order-5678")]).await;
    let late = [uid, ("1234-cancel", "1234-cancel-again")];
    desk.follow_with("submit cancel.yaml --wait", &late).await.exits(1).says("precondition_failed");
    assert_eq!(desk.sim.vm(successor).unwrap().power, Power::Running);
}
