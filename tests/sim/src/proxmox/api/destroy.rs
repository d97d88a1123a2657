//! Destroying a VM.

use serde_json::{Value, json};

use super::Call;
use crate::proxmox::{
    error::{Result, die},
    model::{
        cluster::{Cluster, VmRef},
        config,
        property::Kind,
        storage,
    },
};

pub fn destroy(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[
        ("purge", Kind::Flag),
        ("destroy-unreferenced-disks", Kind::Flag),
        ("skiplock", Kind::Flag),
    ])?;
    let (purge, unreferenced) = (call.params.flag("purge"), call.params.flag("destroy-unreferenced-disks"));
    let skip_lock = call.skips_lock()?;
    check(&call.sim.cluster(), at, purge)?;
    call.fork("qmdestroy", at, |task| async move {
        let at = &task.vm;
        let _lock = task.lock_file().await?;
        let volumes = {
            let cluster = task.sim.cluster();
            check(&cluster, at, purge)?;
            doomed_volumes(&cluster, at, skip_lock)?
        };
        task.perform(task.effect("destroy", json!({"volumes": volumes})), |cluster| {
            volumes.iter().try_for_each(|volume| cluster.storages.free(&at.node, volume))?;
            if unreferenced {
                cluster.storages.free_all_of(at.id);
            }
            cluster.remove_file(at.id);
            cluster.access.forget_vm(at.id);
            Ok(())
        })
        .await
    })
}

fn check(cluster: &Cluster, at: &VmRef, purge: bool) -> Result {
    let (vm, id) = (cluster.vm(at)?, at.id);
    vm.config.check_protection(format_args!("can't remove VM {id}"))?;
    if vm.ha_managed && !purge {
        die!("unable to remove VM {id} - used in HA resources and purge parameter not set.");
    }
    if vm.is_running() {
        die!("VM {id} is running - destroy failed");
    }
    Ok(())
}

/// The VM's own volumes, in force or pending. Nobody asks whether another VM uses one.
fn doomed_volumes(cluster: &Cluster, at: &VmRef, skip_lock: bool) -> Result<Vec<String>> {
    let config = &cluster.vm(at)?.config;
    if !skip_lock && config.get("lock") != Some("suspended") {
        config.check_lock()?;
    }
    cluster.check_writable(at)?;
    let sections = [&config.current, &config.pending].into_iter();
    let mut volumes: Vec<_> = sections.flat_map(config::volumes).map(|(_, drive)| drive.file).collect();
    volumes.retain(|volume| storage::owner(volume) == Some(at.id));
    volumes.sort();
    volumes.dedup();
    match volumes.iter().find(|volume| cluster.storages.has_linked_clones(volume)) {
        Some(base) => die!("base volume '{base}' is still in use by linked cloned"),
        None => Ok(volumes),
    }
}
