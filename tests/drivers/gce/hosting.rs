//! Machine images as backups, provisioned performance, and the firmware.

use serde_json::{Value, json};
use vmjobs_schemas::Code;
use vmjobs_tests::conformance::check;

use super::world::{Cloud, DEBIAN, VM, job};

fn latest() -> Value {
    json!({"params": {"backup": "latest"}})
}

async fn backed_up() -> Cloud {
    Cloud::running().await.after("backup", json!({})).await
}

fn fast_disk(iops: u32) -> Value {
    json!({"disks": {"data": {"size": "20GiB", "storage": "hyperdisk-balanced", "iops": iops, "bandwidth": "200MiB/s"}}})
}

#[tokio::test]
async fn backups_and_limits_conform() {
    check(&job("backup", json!({"params": {"keep": 1}})), backed_up).await;
    check(&job("restore_backup", latest()), backed_up).await;
    let with_disk = async || Cloud::running().await.after("update", json!({"spec": fast_disk(3000)})).await;
    check(&job("update", json!({"spec": fast_disk(4000)})), with_disk).await;
}

#[tokio::test]
async fn a_backup_outlives_its_instance_and_is_not_its_namesakes() {
    let cloud = backed_up().await;
    let (id, machine_type) = (cloud.instance()["id"].take(), cloud.instance()["machineType"].take());
    cloud.run("delete", json!({"params": {"force": true}})).await.success();
    cloud.run("restore_backup", json!({"params": {"from": id, "backup": "latest"}})).await.success();
    assert!(cloud.instance()["id"] != id && cloud.instance()["machineType"] == machine_type);
    assert_eq!(cloud.run("restore_backup", latest()).await.failure().code, Code::NotFound);

    let name =
        cloud.instance()["sourceMachineImage"].as_str().unwrap().rsplit('/').next().unwrap().to_owned();
    assert!(name.starts_with(VM));
    let deleted = cloud.run("delete_backup", json!({"vm": id, "params": {"backup": name}})).await.success();
    assert_eq!(deleted.destroys[0].name, name);
}

#[tokio::test]
async fn only_some_types_of_disk_have_limits_and_those_always_do() {
    let cloud = Cloud::running().await;
    let state = cloud.update(fast_disk(3000)).await.success().state.unwrap();
    assert_eq!(state["disks"]["data"], fast_disk(3000)["disks"]["data"]);
    for disks in [json!({"boot": {"iops": 3000}}), json!({"data": {"iops": null}})] {
        assert_eq!(cloud.update(json!({"disks": disks})).await.failure().code, Code::Unsupported);
    }
}

#[tokio::test]
async fn firmware_and_tpm_are_the_shielded_vm_options() {
    let cloud = Cloud::empty().await;
    let create = |firmware| json!({"spec": {"cpu": {"cores": 2}, "memory": "8GiB", "image": DEBIAN, "firmware": firmware, "tpm": true}});
    assert_eq!(cloud.run("create", create("bios")).await.failure().code, Code::Unsupported);
    cloud.run("create", create("uefi_secure")).await.success();
    let options = cloud.instance()["shieldedInstanceConfig"].take();
    assert!(options["enableSecureBoot"] == true && options["enableVtpm"] == true, "{options}");
    assert_eq!(cloud.update(json!({"tpm": false})).await.failure().code, Code::UnsafeChange);
}
