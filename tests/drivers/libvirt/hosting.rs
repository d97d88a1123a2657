//! Backups, limits, media and moves, on real guests. Filters need the lab.

use std::process::Command;

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Power};

use super::guest::Guest;

fn act(action: &str, params: Value) -> Value {
    json!({"action": action, "params": params})
}

async fn file_of(guest: &Guest<'_>, slot: &str) -> String {
    let table = guest.virsh("domblklist VM").await;
    table.lines().find_map(|row| row.trim().strip_prefix(slot)).unwrap().trim().into()
}

/// Has QEMU's own tool write or verify a pattern, and says whether it could.
fn on_disk(file: &str, format: &str, command: &str) -> bool {
    Command::new("qemu-io").args(["-f", format, "-c", command, file]).output().unwrap().status.success()
}

#[tokio::test]
async fn a_backup_of_a_running_guest_comes_back_in_place_and_as_a_new_vm() {
    let Some(guest) = Guest::stopped("h-backup").await else { return };
    guest
        .update(json!({"disks": {"vdb": {"size": "1MiB"}}, "libvirt": {"disks": {"vdb": {"format": "raw"}}}}))
        .await;
    assert!(on_disk(&file_of(&guest, "vdb").await, "raw", "write -P 1 0 4k"));
    guest.start().await;
    assert!(!guest.run(act("backup", json!({}))).await.success().disruptive && guest.boots() == 1);

    guest.virsh("destroy VM").await;
    assert!(on_disk(&file_of(&guest, "vdb").await, "raw", "write -P 2 0 4k"));
    let uuid = guest.virsh("domuuid VM").await;
    let restored = guest.run(act("restore_backup", json!({"backup": "latest"}))).await.success();
    assert!(on_disk(&file_of(&guest, "vdb").await, "raw", "read -P 1 0 4k"));
    assert_eq!((restored.destroys.len(), guest.virsh("domuuid VM").await), (2, uuid.clone()));

    // Backups outlive their VM.
    guest.run(act("delete", json!({}))).await.success();
    guest.run(act("restore_backup", json!({"from": uuid.trim(), "backup": "latest"}))).await.success();
    assert!(
        guest.virsh("domuuid VM").await != uuid
            && on_disk(&file_of(&guest, "vdb").await, "qcow2", "read -P 1 0 4k")
    );
    guest.start().await;
    assert_eq!(
        guest.run(act("restore_backup", json!({"backup": "latest"}))).await.failure().code,
        Code::NotFound
    );
}

#[tokio::test]
async fn a_raw_disk_that_looks_like_an_image_is_not_copied_as_one() {
    let Some(guest) = Guest::stopped("h-posing").await else { return };
    guest
        .update(json!({"disks": {"vdb": {"size": "1MiB"}}, "libvirt": {"disks": {"vdb": {"format": "raw"}}}}))
        .await;
    std::fs::copy(file_of(&guest, "vda").await, file_of(&guest, "vdb").await).unwrap();
    guest.virsh("pool-refresh VM").await;
    let copy = json!({"vm": "h-posing-2", "action": "clone", "params": {"from": guest.name}});
    for job in
        [act("backup", json!({})), act("move_disk", json!({"disk": "vdb", "storage": "default"})), copy]
    {
        let failure = guest.run(job).await.failure();
        assert!(failure.message.contains("which libvirt would copy as qcow2"), "{failure}");
    }
}

#[tokio::test]
async fn a_running_guest_gets_limits_and_media_and_has_its_disks_moved_and_deleted() {
    let (Some(guest), Some(other)) = (Guest::stopped("h-live").await, Guest::absent("h-other").await) else {
        return;
    };
    guest.virsh("vol-create-as VM rescue.iso 1M").await;
    guest
        .update(
            json!({"cdroms": {"sda": {}}, "boot_order": ["vda", "sda"], "disks": {"vdb": {"size": "1MiB"}}}),
        )
        .await;
    let detached =
        guest.update(json!({"disks": {"vdb": null}})).await.resource.unwrap().details["detached"][0].clone();
    guest.start().await;

    let spec = json!({"disks": {"vda": {"iops": 500, "bandwidth": "20MiB/s"}}, "cdroms": {"sda": {"image": "h-live/rescue.iso"}}});
    assert!(!guest.update(spec.clone()).await.reboot_required && !guest.update(spec).await.changed);
    let live = guest.virsh("dumpxml VM").await;
    for part in ["<total_iops_sec>500<", "<total_bytes_sec>20971520<", "rescue.iso"] {
        assert!(live.contains(part), "{live}");
    }

    guest.run(act("move_disk", json!({"disk": "vda", "storage": other.name}))).await.success();
    guest.run(act("delete_disk", json!({"disk": detached}))).await.success();
    assert_eq!((guest.volumes(), other.volumes().len()), (vec!["rescue.iso".into()], 1));
    let read = guest.run(act("read", json!({"include": ["usage"]}))).await.success();
    assert!(!read.reboot_required && read.resource.unwrap().usage.unwrap().cpu_seconds.is_some());
    assert_eq!((guest.power().await, guest.boots()), (Some(Power::Running), 1));

    assert_eq!(guest.refusal(json!({"firmware": "uefi"})).await.code, Code::UnsafeChange);
    let unfiltered = json!({"nics": {"net0": {"network": "user"}}, "firewall": {"inbound": "drop"}});
    assert_eq!(guest.refusal(unfiltered).await.code, Code::Unsupported);
}
