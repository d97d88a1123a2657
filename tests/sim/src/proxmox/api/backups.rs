//! Taking, listing, deleting and restoring backups.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Call, VM_ID, changes, put};
use crate::proxmox::{
    error::{ApiError, Result, die},
    model::{
        backup::Backup,
        cluster::{Cluster, VmRef},
        config::{self, Config, Section, drives},
        devices::{Drive, Nic},
        keys,
        property::Kind,
        storage::{self, Purpose, StorageKind},
    },
};

pub fn take(call: &Call, node: &str) -> Result<Value> {
    call.params.allow(&[
        ("vmid", VM_ID),
        ("storage", Kind::ANY),
        ("mode", Kind::OneOf(&["snapshot", "suspend", "stop"])),
        ("compress", Kind::OneOf(&["0", "1", "gzip", "lzo", "zstd"])),
        ("notes-template", Kind::Text(1024)),
        ("remove", Kind::Flag),
        ("protected", Kind::Flag),
        ("prune-backups", Kind::ANY),
    ])?;
    let (at, storage) = (
        VmRef::new(node, call.params.required("vmid")?),
        call.params.get("storage").unwrap_or("local").to_owned(),
    );
    call.caller.require_space(&storage)?;
    if call.params.get("prune-backups").is_some() {
        call.caller.require(&format!("/storage/{storage}"), &["Datastore.Allocate"])?;
    }
    let (params, caller) = (call.params.clone(), call.caller.clone());
    call.fork("vzdump", &at, |task| async move {
        let (at, kind) = (&task.vm, task.sim.cluster().storages.kind(&storage)?);
        if !task.sim.cluster().describe_storage(&storage, kind).1.contains("backup") {
            die!("could not get storage information for '{storage}': can't use storage '{storage}' for backups - wrong content type");
        }
        if let Err(refusal) = caller.require_on_vm(at.id, &["VM.Backup"]) {
            die!("403 {}", refusal.message.trim_end());
        }
        let dump = async {
            {
                let mut cluster = task.sim.cluster();
                let Ok(mut vm) = cluster.edit(at) else { die!("unable to find VM '{}'", at.id) };
                vm.config.check_lock()?;
                vm.config.set("lock", "backup");
            }
            let dumped = task.perform(task.effect("backup", json!({"storage": storage})), |cluster| {
                cluster.edit(at)?.config.unset("lock");
                let vm = cluster.vm(at)?;
                // A name has whole seconds, and here no backup takes one.
                let taken_at = cluster.backups.iter().filter(|it| it.vm == at.id).map(|it| it.taken_at + 1).fold(cluster.now(), i64::max);
                let time = jiff::Timestamp::from_second(taken_at).unwrap_or_default();
                let volume = match (kind, params.get("compress")) {
                    (StorageKind::BackupServer, _) => format!("{storage}:backup/vm/{}/{time}", at.id),
                    (_, compress) => {
                        let ending = if compress == Some("zstd") { "vma.zst" } else { "vma" };
                        format!("{storage}:backup/vzdump-qemu-{}-{}.{ending}", at.id, time.strftime("%Y_%m_%d-%H_%M_%S"))
                    }
                };
                let mut config = vm.config.current.clone();
                config.retain(|key, _| keys::family(key) != "unused" && key != "parent");
                let notes = params.get("notes-template").map(|text| text.replace("{{guestname}}", &vm.name()));
                let (protected, node, firewall) = (params.flag("protected"), at.node.clone(), vm.firewall.clone());
                cluster.backups.push(Backup { volume, vm: at.id, notes, protected, taken_at, node, config, firewall });
                Ok(())
            });
            task.clean_up_after(dumped.await, |cluster| cluster.edit(at).map(|mut vm| vm.config.unset("lock")))
        };
        dump.await.map_err(|error| match error.is_kill() {
            true => error,
            false => {
                task.log(format_args!("ERROR: Backup of VM {} failed - {}", at.id, error.exit_status()));
                ApiError::failure("job errors")
            }
        })
    })
}

fn may_use(call: &Call, backup: &Backup) -> Result {
    call.caller.require_space(storage::storage_of(&backup.volume))?;
    call.caller.require_on_vm(backup.vm, &["VM.Backup"])
}

fn on_node<'a>(cluster: &'a Cluster, node: &'a str) -> impl Iterator<Item = &'a Backup> {
    cluster
        .backups
        .iter()
        .filter(move |backup| backup.node == node || cluster.storages.is_shared(&backup.volume))
}

fn find(call: &Call, node: &str, volume: &str) -> Result<Backup> {
    let Some(backup) = on_node(&call.sim.cluster(), node).find(|it| it.volume == volume).cloned() else {
        die!("volume '{volume}' does not exist")
    };
    may_use(call, &backup).map(|()| backup)
}

/// A storage's backups, in the listing of its content.
pub fn rows(call: &Call, cluster: &Cluster, node: &str, name: &str) -> Vec<Value> {
    let is_wanted = |backup: &&Backup| {
        storage::storage_of(&backup.volume) == name
            && call.params.get("content").is_none_or(|content| content == "backup")
            && call.params.number("vmid").is_none_or(|id: u32| id == backup.vm)
            && may_use(call, backup).is_ok()
    };
    let row = |backup: &Backup| {
        let format = backup.volume.split_once('.').map_or("pbs-vm", |(_, ending)| ending);
        let mut row = json!({"volid": backup.volume, "content": "backup", "subtype": "qemu", "format": format, "vmid": backup.vm, "ctime": backup.taken_at, "size": 10_240});
        put(&mut row, "notes", backup.notes.as_deref());
        put(&mut row, "protected", backup.protected.then_some(1));
        row
    };
    on_node(cluster, node).filter(is_wanted).map(row).collect()
}

pub fn configuration(call: &Call, node: &str) -> Result<Value> {
    call.params.allow(&[("volume", Kind::ANY)])?;
    let backup = find(call, node, &call.params.required::<String>("volume")?)?;
    Ok(Config { current: backup.config, ..Config::default() }.render().into())
}

pub fn delete(call: &Call, node: &str, volume: &str) -> Result<Value> {
    call.params.allow(&[])?;
    let backup = find(call, node, volume)?;
    let upid = call.fork("imgdel", &VmRef::new(node, backup.vm), |task| async move {
        if let Some((storage, name)) = backup.volume.split_once(':').filter(|_| backup.protected) {
            die!("cannot remove protected volume '{name}' on '{storage}'");
        }
        let effect = task.effect("delete_backup", json!({"volume": backup.volume}));
        task.perform(effect, |cluster| {
            cluster.backups.retain(|other| other.volume != backup.volume);
            Ok(())
        })
        .await
    })?;
    let storage = volume.split(':').next().unwrap_or_default();
    Ok(call.sim.cluster().history(node).file_under_storage(upid.as_str().unwrap_or_default(), storage).into())
}

/// As in Proxmox, the disks that the backup replaces are destroyed before it is read, and nothing is cleaned up.
pub fn restore(call: &mut Call, node: &str) -> Result<Value> {
    let controls = [
        ("vmid", VM_ID),
        ("archive", Kind::ANY),
        ("storage", Kind::ANY),
        ("pool", Kind::ANY),
        ("force", Kind::Flag),
        ("unique", Kind::Flag),
    ];
    let (own, at) = (changes::requested(call, &controls)?, VmRef::new(node, call.params.required("vmid")?));
    if let Some(key) = own.keys().find(|key| keys::is_drive(key)) {
        return Err(ApiError::parameter(key, "option conflicts with option 'archive'"));
    }
    call.caller.admit_to_pool(at.id, call.params.get("pool"));
    let backup = find(call, node, &call.params.required::<String>("archive")?)?;
    let failed = move |error: ApiError| error.prefixed(format_args!("unable to restore VM {} - ", at.id));
    {
        let mut cluster = call.sim.cluster();
        if call.params.flag("force") && cluster.vm(&at).is_ok() {
            call.caller.require_on_vm(at.id, &["VM.Allocate", "VM.Backup"])?;
            let mut vm = cluster.edit(&at)?;
            vm.config.check_lock().map_err(failed)?;
            vm.config.set("lock", "create");
        } else {
            call.caller.require_on_vm(at.id, &["VM.Allocate"])?;
            cluster.check_unused(at.id).map_err(failed)?;
            cluster.insert(&at, "lock: create\n");
        }
    }
    let params = call.params.clone();
    call.fork("qmrestore", &at, |task| async move {
        let at = &task.vm;
        let read = async {
            make_way(&mut task.sim.cluster(), at, &backup).map_err(failed)?;
            let effect = task.effect("restore", json!({"archive": backup.volume}));
            task.perform(effect, |cluster| {
                write_config(cluster, at, &backup, params.get("storage"), params.flag("unique"), own)?;
                let vm = cluster.vm_mut(at)?;
                vm.pool = params.get("pool").map(String::from).or(vm.pool.take());
                Ok(())
            })
            .await
        };
        task.clean_up_after(read.await, |cluster| cluster.edit(at).map(|mut vm| vm.config.unset("lock")))
    })
}

fn is_held(drive: &Drive) -> bool {
    drive.is_vm_volume() && drive.option("backup") != Some("0")
}

fn make_way(cluster: &mut Cluster, at: &VmRef, backup: &Backup) -> Result {
    let vm = cluster.edit(at)?;
    vm.config.check_protection("can't restore")?;
    if vm.is_running() {
        die!("vm is running");
    }
    let held: BTreeSet<_> =
        drives(&backup.config).filter(|(_, drive)| is_held(drive)).map(|(slot, _)| slot).collect();
    let doomed: Vec<_> = drives(&vm.config.current)
        .filter(|(slot, drive)| held.contains(slot) && vm.owns(drive))
        .map(|(_, drive)| drive.file)
        .collect();
    drop(vm);
    if let Some(firewall) = &backup.firewall {
        cluster.vm_mut(at)?.firewall = Some(firewall.clone());
    }
    // Nothing brings the old one back if the restore then fails.
    let stub = [("memory", "128"), ("lock", "create")].map(|(key, value)| (key.into(), value.into()));
    cluster.edit(at)?.config = Config { current: stub.into(), ..Config::default() };
    doomed.iter().try_for_each(|volume| cluster.storages.free(&at.node, volume))
}

fn write_config(
    cluster: &mut Cluster,
    at: &VmRef,
    backup: &Backup,
    storage: Option<&str>,
    unique: bool,
    own: Section,
) -> Result {
    let (mut vm, mut values) = (cluster.edit(at)?, backup.config.clone());
    for (slot, mut drive) in drives(&backup.config).filter(|(_, drive)| drive.is_vm_volume()) {
        if !is_held(&drive) {
            let line = values.remove(slot).map(|text| format!("{slot}: {text}"));
            let lines: Vec<_> = values.remove("description").into_iter().chain(line).collect();
            values.insert("description".into(), lines.join("\n"));
            continue;
        }
        let format = if drive.file.ends_with(".qcow2") { "qcow2" } else { "raw" };
        let purpose = if drive.is_cloud_init() { Purpose::CloudInit } else { Purpose::Copy { format } };
        drive.file = vm.allocate(storage.unwrap_or(&drive.file), purpose, drive.size().unwrap_or(4 << 20))?;
        values.insert(slot.into(), drive.to_string());
    }
    for (key, value) in &mut values {
        match keys::family(key) {
            "vmgenid" => *value = vm.dice.uuid(),
            "smbios" if unique => *value = format!("uuid={}", vm.dice.uuid()),
            "net" if unique => *value = Nic { mac: Some(vm.dice.mac()), ..Nic::read(value) }.to_string(),
            _ => {}
        }
    }
    values.extend(own);
    // It then looks for the VM's other volumes.
    let named: Vec<_> = config::volumes(&values).into_iter().map(|(_, drive)| drive.file).collect();
    let others: Vec<_> = vm
        .storages
        .owned_by(at.id)
        .map(|volume| volume.id.clone())
        .filter(|id| !named.contains(id))
        .collect();
    values.extend(others.into_iter().enumerate().map(|(number, id)| (format!("unused{number}"), id)));
    vm.config = Config { current: values, ..Config::default() };
    Ok(())
}
