//! Choosing nodes and ids, many jobs at once, and waiting for an address.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use serde_json::{Value, json};
use vmjobs_drivers::common::{Context, Http, Kind};
use vmjobs_plumbing::http::Trust;
use vmjobs_schemas::Code;
use vmjobs_sim::{
    Fault, Rule,
    proxmox::{Guest, TEMPLATE_ID},
};
use vmjobs_tests::{
    conformance::{World, apply, job},
    wait::until_true,
};

use super::lab::{Lab, WEB, clone_as, on_web};

const GIB: u64 = 1 << 30;

async fn node_of_clone(lab: &Lab, name: &str, mut params: Value) -> String {
    params["from"] = "tpl-debian".into();
    lab.ok(json!({"vm": name, "action": "clone", "params": params})).await;
    lab.sim.vm_named(name).unwrap().node
}

async fn lab_with_most_room_on_pve3() -> Lab {
    let lab = Lab::new().await;
    for (node, used) in [("pve1", 200), ("pve2", 100), ("pve3", 10)] {
        lab.sim.set_node_memory(node, 256 * GIB, used * GIB);
    }
    lab.sim.send_statistics();
    lab
}

#[tokio::test]
async fn a_new_vm_goes_to_the_allowed_node_with_the_most_free_memory() {
    let lab = lab_with_most_room_on_pve3().await;
    assert_eq!(node_of_clone(&lab, "a", json!({})).await, "pve3");
    assert_eq!(node_of_clone(&lab, "b", json!({"exclude_nodes": ["pve3"]})).await, "pve2");
    assert_eq!(node_of_clone(&lab, "c", json!({"node": "pve1"})).await, "pve1");
    lab.sim.set_node_online("pve3", false);
    assert_eq!(node_of_clone(&lab, "d", json!({})).await, "pve2");
    lab.refuses(json!({"vm": "e", "action": "create", "params": {"node": "pve3"}}), Code::NotFound, "pve3")
        .await;
}

#[tokio::test]
async fn a_template_on_local_storage_is_linked_in_place_or_copied_and_moved() {
    let lab = lab_with_most_room_on_pve3().await;
    lab.sim.set_config(TEMPLATE_ID, "scsi0", Some("local-lvm:base-9000-disk-0,size=10G"));
    assert_eq!(node_of_clone(&lab, "a", json!({})).await, "pve1");
    assert_eq!(node_of_clone(&lab, "b", json!({"node": "pve2"})).await, "pve2");
    assert_eq!(node_of_clone(&lab, "c", json!({"full": true})).await, "pve3");
    let linked = json!({"from": "tpl-debian", "full": false, "node": "pve2"});
    lab.refuses(json!({"vm": "d", "action": "clone", "params": linked}), Code::InvalidSpec, "stays on pve1")
        .await;
}

#[tokio::test]
async fn a_new_vm_goes_where_its_local_image_or_snippets_are() {
    let lab = lab_with_most_room_on_pve3().await;
    let image = "local:import/on-pve2.qcow2";
    lab.sim.set_volume_size(102, image, GIB);
    let spec = json!({"image": image, "disks": {"scsi0": {"storage": "ceph"}}});
    lab.ok(json!({"vm": "a", "action": "create", "spec": spec})).await;
    assert_eq!(lab.sim.vm_named("a").unwrap().node, "pve2");

    lab.sim.set_config(TEMPLATE_ID, "cicustom", Some("vendor=local:snippets/all.yaml"));
    assert_eq!(node_of_clone(&lab, "b", json!({})).await, "pve1");
}

#[tokio::test]
async fn migrate_chooses_another_node_unless_one_is_named() {
    let lab = lab_with_most_room_on_pve3().await;
    lab.sim.set_config(WEB, "scsi1", Some("local-lvm:vm-101-disk-1,size=1G"));
    for (params, node) in
        [(json!({}), "pve3"), (json!({}), "pve2"), (json!({"exclude_nodes": ["pve3"]}), "pve1")]
    {
        let outcome = lab.ok(on_web("migrate", json!({"params": params}))).await;
        assert_eq!((lab.web().node.as_str(), outcome.disruptive), (node, false));
    }
    assert!(!lab.ok(on_web("migrate", json!({"params": {"node": "pve1"}}))).await.changed);
}

#[tokio::test]
async fn fifty_clones_at_once_get_fifty_ids_spread_over_the_nodes() {
    let lab = Lab::with(|options| options.common.task_time = Duration::from_millis(50)).await;
    let order = |number| {
        lab.ok(clone_as(&format!("new-{number}"), json!({"description": format!("order {number}")})))
    };
    let resources: Vec<_> =
        join_all((0..50).map(order)).await.into_iter().flat_map(|outcome| outcome.resource).collect();
    assert_eq!(resources.iter().map(|vm| &vm.id).collect::<BTreeSet<_>>().len(), 50);
    for (number, resource) in resources.iter().enumerate() {
        let vm = lab.sim.vm(resource.id.parse().unwrap()).unwrap();
        assert_eq!(
            [&vm.config["name"], &vm.config["description"]],
            [&format!("new-{number}"), &format!("order {number}")]
        );
    }
    for node in ["pve1", "pve2", "pve3"] {
        assert!(resources.iter().filter(|vm| vm.node.as_deref() == Some(node)).count() >= 10, "{node}");
    }
}

#[tokio::test]
async fn workers_that_share_no_lock_race_for_ids_and_each_gets_its_own() {
    let lab = Lab::new().await;
    let order = async |number| {
        let name = format!("new-{number}");
        let fields = if number % 2 == 0 {
            clone_as(&name, json!({}))
        } else {
            json!({"vm": name, "action": "create"})
        };
        let resource = apply(&*lab.platform(), &job(fields)).await.success().resource.unwrap();
        assert_eq!(resource.name, Some(name));
    };
    join_all((0..6).map(order)).await;
    assert_eq!(lab.sim.vms().len(), 4 + 6);
}

#[tokio::test]
async fn waiting_for_an_address_outlasts_the_boot_and_skips_local_ones() {
    let lab = Lab::with(|options| options.boot_time = Duration::from_millis(300)).await;
    let mut order = clone_as("new", json!({"power": "running"}));
    order["params"]["wait_for"] = "address".into();
    assert_eq!(lab.ok(order).await.resource.unwrap().addresses, ["10.0.0.100"]);
}

#[tokio::test]
async fn an_address_that_cannot_come_is_not_waited_for() {
    let lab = Lab::new().await;
    let wait = on_web("read", json!({"params": {"wait_for": "address", "timeout": "100ms"}}));
    lab.sim.set_guest(WEB, Guest { agent_down: true, ..Guest::default() });
    lab.refuses(wait.clone(), Code::Timeout, "address").await;
    lab.sim.set_config(WEB, "agent", None);
    lab.sim.set_config(WEB, "ipconfig0", Some("ip=192.0.2.9/24"));
    lab.refuses(wait, Code::InvalidSpec, "guest agent").await;
    assert!(lab.ok(on_web("read", json!({}))).await.resource.unwrap().addresses.is_empty());

    let off =
        json!({"vm": "new", "action": "clone", "params": {"from": "tpl-debian", "wait_for": "address"}});
    lab.refuses(off.clone(), Code::InvalidSpec, "power: running").await;
    let mut barred = off;
    barred["spec"] = json!({"power": "running"});
    for privilege in ["VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted"] {
        lab.sim.revoke("jobs@pve!worker", privilege);
    }
    lab.refuses(barred, Code::InvalidSpec, "VM.GuestAgent.Audit").await;
}

#[tokio::test]
async fn only_so_many_reads_are_open_at_once_and_a_write_does_not_wait_for_them() {
    let lab = Lab::new().await;
    let (controls, url) = (&lab.sim.controls, lab.sim.url().parse().unwrap());
    let http = Http::new(vec![url], &Trust::default(), Context::default()).unwrap();
    let slow = controls.faults.add(Rule::new(Fault::LateReply { delay_ms: None }).method("GET"));
    let reads = join_all(
        (0..300).map(|_| http.call(Kind::Read, "read", |_| true, |client, url| client.get(url.clone()))),
    );
    let write = async {
        until_true("the reads", async || slow.fired() >= 256).await;
        http.call(Kind::Write, "write", |_| true, |client, url| client.post(url.clone())).await.unwrap();
        assert_eq!(slow.fired(), 256);
    };
    tokio::select! {
        _ = reads => panic!("the reads were held back"),
        () = write => {}
    }
}
