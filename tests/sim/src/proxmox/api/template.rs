//! Turning a VM into a template.

use serde_json::{Value, json};

use super::Call;
use crate::proxmox::{
    Release,
    error::{Result, die},
    model::{
        cluster::{Cluster, VmRef},
        config,
    },
};

pub fn convert(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[])?;
    check(&call.sim.cluster(), at)?;
    let upid = call.fork("qmtemplate", at, |task| async move {
        let _lock = task.lock_file().await?;
        check(&task.sim.cluster(), &task.vm)?;
        // The flag is written before the disks are converted.
        task.sim.cluster().edit(&task.vm)?.config.set("template", 1);
        task.perform(task.effect("template", json!({})), |cluster| convert_disks(cluster, &task.vm)).await
    })?;
    Ok(if call.sim.options.release == Release::V6 { Value::Null } else { upid })
}

fn check(cluster: &Cluster, at: &VmRef) -> Result {
    let vm = cluster.vm(at)?;
    vm.config.check_lock()?;
    if !vm.config.snapshots.is_empty() {
        die!("unable to create template, because VM contains snapshots");
    }
    if vm.is_template() {
        die!("you can't convert a template to a template");
    }
    if vm.is_running() {
        die!("you can't convert a VM to template if VM is running");
    }
    Ok(())
}

fn convert_disks(cluster: &mut Cluster, at: &VmRef) -> Result {
    let mut vm = cluster.edit(at)?;
    for (slot, mut drive) in config::volumes(&vm.config.current) {
        if !drive.is_cloud_init() && !slot.starts_with("unused") {
            let volume = vm.storages.volume(&at.node, &drive.file)?;
            vm.storages.free(&at.node, &volume.id)?;
            drive.file = volume.id.replace(&format!("vm-{}-", at.id), &format!("base-{}-", at.id));
            vm.storages.put(&at.node, &drive.file, volume.size)?;
            vm.config.set(&slot, drive);
        }
    }
    Ok(())
}
