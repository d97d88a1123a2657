//! No job lists the cluster more than it must. Only a name's absence, or its being unique, takes a listing of each node.

use serde_json::{Value, json};
use vmjobs_schemas::Status;
use vmjobs_sim::proxmox::CLOUD_IMAGE;

use super::lab::{Lab, WEB, clone_as, on_web};

/// How often a job lists the cluster's VMs, how often each node's, and how many VMs' configurations it reads.
async fn cost(lab: &Lab, job: Value, status: Status) -> (usize, usize, usize) {
    lab.forget();
    let finished = lab.run(job).await;
    assert_eq!(finished.status, status, "{finished:?}");
    let calls = lab.sim.controls.requests.all();
    let whole =
        calls.iter().filter(|call| call.path.ends_with("/resources") && call.query == "type=vm").count();
    let of_node = calls.iter().filter(|call| !call.write && call.path.ends_with("/pve1/qemu")).count();
    let mut read: Vec<_> =
        calls.iter().filter(|call| call.path.ends_with("/pending")).map(|call| &call.path).collect();
    assert!(
        read.len() < read.iter().collect::<std::collections::BTreeSet<_>>().len() + 20,
        "VMs were surveyed twice"
    );
    read.sort();
    read.dedup();
    (whole, of_node, read.len())
}

async fn check(vms: u32) {
    let lab = Lab::with(|options| (options.vms, options.nodes) = (vms, 4)).await;
    let (vms, ok) = (vms as usize, Status::Succeeded);
    let read = |vm: Value| json!({"vm": vm, "action": "read"});
    assert_eq!(cost(&lab, read(777_777.into()), Status::Failed).await, (0, 0, 0));
    assert_eq!(cost(&lab, read("nobody".into()), Status::Failed).await, (1, 1, 0));
    assert_eq!(cost(&lab, read("web-2".into()), ok).await, (0, 0, 1));

    let spec = json!({"disks": {"boot": {"size": "20GiB"}}, "proxmox": {"name": "new"}, "power": "running"});
    assert_eq!(cost(&lab, clone_as("new", spec), ok).await, (1, 1, 2));
    let local = json!({"image": CLOUD_IMAGE, "disks": {"scsi0": {"storage": "local-lvm"}}});
    let create = json!({"vm": "local", "action": "create", "params": {"node": "pve2"}, "spec": local});
    assert_eq!(cost(&lab, create, ok).await, (1, 1, 1));

    // Only the VMs of its own node could use its disk.
    assert_eq!(cost(&lab, json!({"vm": "local", "action": "delete"}), ok).await.0, 1);
    assert!(lab.sim.controls.requests.all().iter().all(|call| !call.path.contains("/pve3/qemu/")));
    assert_eq!(cost(&lab, json!({"vm": 777_777, "action": "delete"}), ok).await, (0, 0, 0));
    // Any VM could use a disk on shared storage.
    let (whole, of_node, read) =
        cost(&lab, on_web("delete", json!({"vm": WEB, "params": {"force": true}})), ok).await;
    assert!((whole, of_node) == (1, 0) && read <= vms + 2, "{whole}, {of_node}, {read}");
}

#[tokio::test]
async fn a_job_lists_the_cluster_once_at_most() {
    check(40).await;
}

#[tokio::test]
#[ignore = "it reads 12,500 configurations: tests/run --test drivers proxmox::listings -- --ignored"]
async fn also_among_10000_vms() {
    check(10_000).await;
}
