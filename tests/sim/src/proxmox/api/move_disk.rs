//! Moving a disk to another storage.

use serde_json::{Value, json};

use super::Call;
use crate::proxmox::{
    error::{ApiError, Result, die},
    model::{cluster::VmRef, config::drives, devices::Drive, property::Kind, storage::Purpose},
};

pub fn move_disk(call: &Call, at: &VmRef) -> Result<Value> {
    if call.params.get("target-vmid").is_some() {
        return Err(ApiError::new(501, "giving a disk to another VM is not simulated"));
    }
    let formats = Kind::OneOf(&["raw", "qcow2", "vmdk"]);
    call.params.allow(&[
        ("disk", Kind::ANY),
        ("storage", Kind::ANY),
        ("format", formats),
        ("delete", Kind::Flag),
        ("digest", Kind::Text(40)),
    ])?;
    let (slot, storage): (String, String) = (call.params.required("disk")?, call.params.required("storage")?);
    let (deletes, asked) = (call.params.flag("delete"), call.params.get("format"));
    call.caller.require_space(&storage)?;
    let (old, format) = {
        let mut cluster = call.sim.cluster();
        let vm = cluster.vm(at)?;
        vm.config.check_lock()?;
        if call.params.get("digest").is_some_and(|digest| digest != vm.digest) {
            die!("detected modified configuration - file changed by other user? Try again.");
        }
        let Some(old) = vm.config.get(&slot).map(Drive::read) else { die!("disk '{slot}' does not exist") };
        if deletes && vm.config.snapshots.values().flat_map(drives).any(|(_, drive)| drive.file == old.file) {
            die!("you can't move a disk with snapshots and delete the source");
        }
        let held = cluster.storages.volume(&at.node, &old.file)?.format().to_owned();
        if old.storage() == Some(&storage) && asked.is_none_or(|format| format == held) {
            die!("you can't move to the same storage with same format");
        }
        (old, asked.map_or(held, String::from))
    };
    call.fork("qmmove", at, |task| async move {
        let _lock = task.lock_file().await?;
        let effect = task.effect("move_disk", json!({"disk": slot, "storage": storage}));
        task.perform(effect, |cluster| {
            let size = cluster.storages.volume(&task.vm.node, &old.file)?.size;
            let mut vm = cluster.edit(&task.vm)?;
            let file = vm.allocate(&storage, Purpose::Copy { format: &format }, size)?;
            vm.config.set(&slot, Drive { file, ..old.clone() });
            if deletes { vm.destroy_volume(&slot, &old) } else { vm.shelve(&old) }
        })
        .await
    })
}
