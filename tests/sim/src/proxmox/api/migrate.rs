//! Moving a VM to another node.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Call;
use crate::proxmox::{
    Sim,
    error::{ApiError, Result, die},
    model::{
        cluster::{Cluster, VmRef},
        config,
        devices::Drive,
        property::{self, Kind},
        storage::Purpose,
    },
    task::Task,
};

pub fn migrate(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow_with(|name| match name {
        "target" | "targetstorage" | "migration_network" | "migration_type" => Some(Kind::ANY),
        "online" | "with-local-disks" | "with-conntrack-state" | "force" => Some(Kind::Flag),
        "bwlimit" => Some(Kind::COUNT),
        _ => None,
    })?;
    let journey = Journey {
        target: call.params.required("target")?,
        with_local_disks: call.params.flag("with-local-disks"),
        storage_map: call.params.get("targetstorage").unwrap_or_default().to_owned(),
    };
    if journey.target == at.node {
        return Err(ApiError::parameter("target", "target is local node."));
    }
    let ha_managed = {
        let cluster = call.sim.cluster();
        cluster.check_quorum()?;
        cluster.node(&journey.target)?;
        let vm = cluster.vm(at)?;
        vm.config.check_lock()?;
        if vm.is_running() && !call.params.flag("online") {
            die!("can't migrate running VM without --online");
        }
        vm.ha_managed
    };
    if ha_managed {
        return call.ask_ha("hamigrate", at, |sim, at, user| {
            if at.node != journey.target {
                journey.fork(sim, at, user);
            }
        });
    }
    Ok(journey.fork(&call.sim, at, &call.caller.id).into())
}

struct Journey {
    target: String,
    with_local_disks: bool,
    /// `1`, one storage for all disks, or `from:to` pairs.
    storage_map: String,
}

impl Journey {
    fn fork(self, sim: &Arc<Sim>, at: &VmRef, user: &str) -> String {
        sim.fork("qmigrate", at, user, |task| async move {
            let at = &task.vm;
            let lock = task.lock_file().await?;
            task.sim.cluster().vm(at)?.config.check_lock()?;
            task.log(format_args!("starting migration of VM {} to node '{}'", at.id, self.target));
            self.check(&task)?;
            task.sim.cluster().edit(at)?.config.set("lock", "migrate");
            drop(lock);
            let effect = task.effect("migrate", json!({"from": at.node, "to": self.target}));
            let moved = task.perform(effect, |cluster| self.arrive(cluster, at)).await;
            task.clean_up_after(moved, |cluster| cluster.edit(at).map(|mut vm| vm.config.unset("lock")))
        })
    }

    /// The cause goes to the log alone: the exit status only says that the migration was aborted.
    fn check(&self, task: &Task) -> Result {
        let cause = {
            let cluster = task.sim.cluster();
            let stranded = cluster.vm(&task.vm)?.is_running() && !self.with_local_disks;
            let is_local_medium = |(_, drive): (&str, Drive)| {
                drive.storage().is_some() && !drive.is_vm_volume() && !cluster.storages.is_shared(&drive.file)
            };
            if !cluster.node(&self.target)?.online {
                "Can't connect to destination address using public key"
            } else if config::drives(&cluster.vm(&task.vm)?.config.current).any(is_local_medium) {
                "Problem found while scanning volumes - can't migrate VM - check log"
            } else if stranded
                && local_volumes(&cluster, &task.vm)?.iter().any(|(_, drive)| !drive.is_cloud_init())
            {
                "can't live migrate attached local disks without with-local-disks option"
            } else {
                return Ok(());
            }
        };
        task.log(format_args!("ERROR: migration aborted (duration 00:00:00): {cause}"));
        die!("migration aborted")
    }

    fn arrive(&self, cluster: &mut Cluster, at: &VmRef) -> Result {
        let (local, mut process) = (local_volumes(cluster, at)?, cluster.new_process());
        let mut vm = cluster.edit(at)?;
        for (slot, mut drive) in local {
            let volume = vm.storages.volume(&at.node, &drive.file)?;
            match self.storage_for(&drive) {
                None => {
                    vm.storages.make_room(&self.target, &volume.id, volume.size)?;
                    vm.storages.put(&self.target, &volume.id, volume.size)?;
                }
                Some(storage) => {
                    let purpose = if drive.is_cloud_init() {
                        Purpose::CloudInit
                    } else {
                        Purpose::Disk { format: None }
                    };
                    drive.file = vm.storages.allocate(&self.target, storage, at.id, purpose, volume.size)?;
                    vm.config.set(&slot, drive);
                }
            }
            vm.storages.free(&at.node, &volume.id)?;
        }
        if let Some(old) = &mut vm.process {
            process.paused = old.paused;
            *old = process;
        }
        vm.config.unset("lock");
        vm.node.clone_from(&self.target);
        Ok(())
    }

    /// The storage that a local disk moves to, if not the one of the same name.
    fn storage_for(&self, drive: &Drive) -> Option<&str> {
        let entries = || property::list(&self.storage_map);
        let paired = entries().find_map(|pair| pair.strip_prefix(drive.storage()?)?.strip_prefix(':'));
        let storage = paired.or_else(|| entries().find(|entry| *entry != "1" && !entry.contains(':')));
        storage.filter(|storage| Some(*storage) != drive.storage())
    }
}

fn local_volumes(cluster: &Cluster, at: &VmRef) -> Result<Vec<(String, Drive)>> {
    let mut volumes = config::volumes(&cluster.vm(at)?.config.current);
    volumes.retain(|(_, drive)| !cluster.storages.is_shared(&drive.file));
    Ok(volumes)
}
