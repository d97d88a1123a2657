//! The fault that answers "done" and does nothing. Compute Engine's needs a signed login, so the drivers'
//! tests cover it.

use serde_json::{Value, json};
use vmjobs_sim::{Fault, Rule, dynamix, kube, kubevirt, proxmox};

async fn reply(request: reqwest::RequestBuilder) -> Value {
    request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap_or_default()
}

#[tokio::test]
async fn a_proxmox_task_ends_well_and_the_vm_runs_on() {
    let sim = proxmox::start(proxmox::Options::default()).await.unwrap();
    let (before, fault) = (sim.vm(101), sim.controls.faults.add(Rule::new(Fault::NoEffect)));
    let (http, node) = (crate::client().build().unwrap(), format!("{}/api2/json/nodes/pve1", sim.url()));
    let token = format!("PVEAPIToken={}", proxmox::TOKEN);

    let task = reply(http.post(format!("{node}/qemu/101/status/stop")).header("authorization", &token)).await;
    let status = format!("{node}/tasks/{}/status", task["data"].as_str().unwrap());
    let status = reply(http.get(status).header("authorization", &token)).await;
    assert_eq!([&status["data"]["type"], &status["data"]["exitstatus"]], ["qmstop", "OK"]);
    assert_eq!((sim.vm(101), fault.fired(), sim.controls.effects.all()), (before, 1, vec![]));
}

#[tokio::test]
async fn dynamix_gives_the_id_of_a_disk_that_it_did_not_add() {
    let sim = dynamix::start(dynamix::Options::default()).await.unwrap();
    let (id, before) = (sim.add_compute("web", true).unwrap(), sim.compute("web"));
    sim.controls.faults.add(Rule::new(Fault::NoEffect));

    let call = format!("compute/diskAdd?computeId={id}&diskName=data&size=5");
    let request =
        crate::client().build().unwrap().post(format!("{}/restmachine/cloudapi/{call}", sim.server.url()));
    let jwt = sim.issue_jwt(std::time::Duration::from_secs(600));
    assert!(reply(request.header("authorization", format!("bearer {jwt}"))).await.is_number());
    assert_eq!((sim.compute("web"), sim.controls.effects.all()), (before, vec![]));
}

#[tokio::test]
async fn kubevirt_stores_no_patch_pauses_nothing_and_finishes_a_migration_in_place() {
    let sim = kubevirt::start(kubevirt::Options { vms: 1, ..Default::default() }).await.unwrap();
    let objects = async || [sim.list(kubevirt::VM).await, sim.list(kubevirt::VMI).await];
    let before = objects().await;
    sim.controls.faults.add(Rule::new(Fault::NoEffect));
    let http = crate::client().build().unwrap();
    let url = |kind: kube::Kind| format!("{}{}", sim.url(), kind.path(&sim.namespace));

    let patch =
        http.patch(url(kubevirt::VM) + "/vm-1").header("content-type", "application/merge-patch+json");
    let patched =
        reply(patch.bearer_auth(kube::TOKEN).json(&json!({"metadata": {"labels": {"a": "b"}}}))).await;
    assert_eq!(patched["metadata"]["labels"]["a"], "b");
    let pause = url(kubevirt::VMI).replace("kubevirt.io", "subresources.kubevirt.io") + "/vm-1/pause";
    reply(http.put(pause).bearer_auth(kube::TOKEN)).await;
    let migration = json!({"metadata": {"name": "away"}, "spec": {"vmiName": "vm-1"}});
    reply(http.post(url(kubevirt::MIGRATION)).bearer_auth(kube::TOKEN).json(&migration)).await;

    assert_eq!(sim.get(kubevirt::MIGRATION, "away").await.unwrap()["status"]["phase"], "Succeeded");
    assert_eq!((objects().await, sim.controls.effects.all()), (before, vec![]));
}
