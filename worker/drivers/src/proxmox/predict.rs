//! What each write does to a VM, as far as that can be known. Pure.
//!
//! What Proxmox chooses is left out: a new NIC has no MAC, and a new volume no name.

use jiff::Timestamp;
use vmjobs_engine::Backup;
use vmjobs_schemas::{BackupInfo, Power};

use super::model::{
    Archive, Config, Drive, Edit, Restore, Seen, Snapshot, Step, Vm, Write, is_live,
    keys::{is_cloud_init, is_firmware_volume, is_slot, is_unused, nic_index},
    meaning::same,
};

/// The keys that are about a snapshot itself, and not about the VM that it holds.
const OF_SNAPSHOT: [&str; 4] = ["snaptime", "snapstate", "vmstate", "digest"];

pub fn predict(step: &Step, seen: &mut Seen) {
    for (storage, bytes) in step.write.allocations(seen) {
        seen.storages.entry(storage).and_modify(|storage| storage.space.take(bytes));
    }
    match &step.write {
        Write::Firewall { write } => write.apply(&mut seen.firewall),
        Write::DeleteBackup { volume } => seen.backups.retain(|archive| archive.volume() != volume),
        _ => {}
    }
    let vm = match &step.write {
        Write::Restore(Restore { is_new: true, own, storage, .. }) => {
            copy(seen, &own["name"], storage.as_deref())
                .map(|config| Vm::stopped(step.id, &step.node, without_excluded(config)))
        }
        Write::Create { .. } => Some(Vm::stopped(step.id, &step.node, Config::default())),
        Write::Clone { name, storage, target, .. } => copy(seen, name, storage.as_deref())
            .map(|config| Vm::stopped(step.id, target.as_ref().unwrap_or(&step.node), config)),
        _ => seen.vm.take(),
    };
    let Some(mut vm) = vm else { return };
    match &step.write {
        Write::Create { edit, .. }
        | Write::Configure { edit, .. }
        | Write::Reimage { edit, .. }
        | Write::SetAside { edit, .. }
        | Write::PutBack { edit, .. } => {
            configure(&mut vm, edit, seen);
            if edit.set.contains_key("cipassword") {
                seen.has_password = Some(true);
            }
        }
        Write::Grow { slot, size } => {
            let grown = vm.config.drive(slot).map(|drive| drive.with_size(*size).to_string());
            put(&mut vm, slot, grown);
        }
        Write::GuestFile { path, content } => {
            let files = seen.key_files.iter_mut().flatten().flatten();
            files.filter(|file| file.path == *path).for_each(|file| file.content.clone_from(content));
        }
        Write::Start | Write::Reboot { .. } => start(&mut vm),
        Write::Shutdown { .. } | Write::Stop => stop(&mut vm),
        Write::Pause => vm.power = Power::Paused,
        Write::Resume => vm.power = Power::Running,
        Write::Snapshot { name, .. } => {
            seen.snapshots.push(Snapshot {
                name: name.clone(),
                is_whole: true,
                taken_at: None,
                config: None,
            });
        }
        Write::DeleteSnapshot { name } => seen.snapshots.retain(|snapshot| snapshot.name != *name),
        Write::Rollback { name, .. } => {
            let snapshot = seen.snapshots.iter().find(|snapshot| snapshot.name == *name);
            snapshot
                .and_then(|it| it.config.as_ref())
                .into_iter()
                .for_each(|saved| roll_back(&mut vm, saved));
        }
        Write::Migrate { target, storage, .. } => {
            vm.node.clone_from(target);
            storage.iter().for_each(|storage| move_local_disks(&mut vm, storage, seen));
        }
        Write::Clone { .. } => {
            seen.is_from_template =
                seen.placed().is_ok_and(|it| it.original.as_ref().is_some_and(|it| it.is_template));
        }
        Write::Backup { storage } => {
            let info = BackupInfo {
                name: format!("{storage}:backup/(new)"),
                storage: storage.clone(),
                taken_at: Timestamp::MAX,
                bytes: None,
                usable: true,
                ours: true,
                protected: false,
            };
            seen.backups.push(Archive {
                backup: Backup { info, is_new: true },
                vm: vm.id,
                node: vm.node.clone(),
                is_shared: false,
            });
        }
        Write::Restore(asked) => {
            seen.restored().into_iter().for_each(|(_, saved)| restore(&mut vm, asked, saved))
        }
        Write::MoveDisk { slot, storage, .. } => {
            let moved = vm.config.drive(slot).map(|drive| drive.moved_to(storage));
            vm.config.put(slot, moved);
            put_in_force(&mut vm, slot);
        }
        Write::Reset | Write::Firewall { .. } | Write::DeleteBackup { .. } | Write::SetPassword { .. } => {}
        Write::Destroy | Write::DestroyEmpty => return,
    }
    seen.vm = Some(vm);
}

fn copy(seen: &Seen, name: &str, storage: Option<&str>) -> Option<Config> {
    let original = &seen.placed().ok()?.original.as_ref()?.config;
    let mut config = original.clone();
    config.0.retain(|key, _| {
        !(is_unused(key) || OF_SNAPSHOT.contains(&&**key) || matches!(&**key, "template" | "lock"))
    });
    config.put("name", Some(name.to_owned()));
    let mut smbios = original.properties("smbios1");
    smbios.put("uuid", None::<&str>);
    config.put("smbios1", smbios.text());
    for key in original.0.keys().filter(|key| nic_index(key).is_some()) {
        let mut nic = original.properties(key);
        nic.put("macaddr", None::<&str>);
        config.put(key, nic.text());
    }
    if let Some(storage) = storage {
        original.attached_volumes().for_each(|(key, drive)| config.put(key, Some(drive.moved_to(storage))));
    }
    Some(config)
}

fn configure(vm: &mut Vm, edit: &Edit, seen: &Seen) {
    let before = vm.clone();
    let stored = |key| edit.value(key, &before).map(|text| as_stored(key, text, seen));
    let mut values: Vec<_> = edit.keys().map(|key| (key, stored(key))).collect();
    let mut order = before.config.boot_order();
    let has_order = !order.is_empty() && before.config.properties("boot").get("order").is_some();
    order.retain(|device| !edit.delete.contains(device));
    // Proxmox makes each CD drive that is written bootable, last of all.
    let is_cd = |(key, text): &(&String, &String)| {
        is_slot(key) && Drive::parse(text).is_cd() && !Drive::parse(text).is_cloud_init()
    };
    let added: Vec<_> = edit
        .set
        .iter()
        .filter(is_cd)
        .map(|(key, _)| key.clone())
        .filter(|key| has_order && !order.contains(key))
        .collect();
    order.extend(added);
    if order != before.config.boot_order() && !edit.names("boot") {
        values.push(("boot", Some(format!("order={}", order.join(";")))));
    }
    for (key, value) in values {
        if before.is_up() && is_cloud_init(key) {
            let old = before.config.get(key).map(String::from);
            let at_start = vm.cloud_init_at_start.remove(key).unwrap_or(old);
            if !same(key, at_start.as_deref(), value.as_deref()) {
                vm.cloud_init_at_start.insert(key.to_owned(), at_start);
            }
        }
        let is_live = edit.revert.contains(key) || is_live(key, value.as_deref(), &before.in_force);
        vm.config.put(key, value);
        vm.staged.insert(key.to_owned());
        if is_live || is_unused(key) {
            put_in_force(vm, key);
        }
    }
    if !vm.is_up() {
        put_all_in_force(vm);
    }
    let attached: Vec<_> = vm.config.attached_volumes().map(|(_, drive)| drive.volume().to_owned()).collect();
    for config in [&mut vm.config, &mut vm.in_force] {
        config.0.retain(|key, volume| !is_unused(key) || !attached.contains(volume));
    }
}

/// An import gets the size of its image, where that is known.
fn as_stored(key: &str, text: &str, seen: &Seen) -> String {
    let drive = Drive::parse(text);
    let size = seen.requested_size(&drive).filter(|_| is_slot(key) && drive.imported_from().is_some());
    size.map_or_else(|| text.to_owned(), |size| drive.with_size(size).to_string())
}

fn put_all_in_force(vm: &mut Vm) {
    std::mem::take(&mut vm.staged).iter().for_each(|key| put_in_force(vm, key));
}

/// A disk of the VM's own that leaves its slot becomes the first free `unusedN`.
fn put_in_force(vm: &mut Vm, key: &str) {
    let old = vm.in_force.drive(key).filter(|old| {
        (is_slot(key) || is_firmware_volume(key)) && !old.is_cd() && old.owner() == Some(vm.id)
    });
    vm.in_force.put(key, vm.config.get(key).map(String::from));
    vm.staged.remove(key);
    if let Some(old) = old.filter(|old| vm.config.volumes().all(|drive| drive.volume() != old.volume())) {
        let free = (0..256).map(|number| format!("unused{number}")).find(|key| vm.config.get(key).is_none());
        free.into_iter().for_each(|key| put(vm, &key, Some(old.volume().to_owned())));
    }
}

fn put(vm: &mut Vm, key: &str, value: Option<String>) {
    vm.in_force.put(key, value.clone());
    vm.config.put(key, value);
}

fn stop(vm: &mut Vm) {
    vm.power = Power::Stopped;
    vm.cloud_init_at_start.clear();
    put_all_in_force(vm);
}

fn start(vm: &mut Vm) {
    if vm.is_hibernated() {
        put(vm, "lock", None);
    } else {
        stop(vm);
    }
    vm.power = Power::Running;
}

/// The description and detached volumes outlive it, and a snapshot with memory brings the guest back running.
fn roll_back(vm: &mut Vm, saved: &Config) {
    let outlives = |key: &str| key == "description" || is_unused(key);
    let restored = saved.0.iter().filter(|(key, _)| !outlives(key) && !OF_SNAPSHOT.contains(&key.as_str()));
    let values = restored.chain(vm.config.0.iter().filter(|(key, _)| outlives(key)));
    let config = Config(values.map(|(key, value)| (key.clone(), value.clone())).collect());
    let power = if saved.get("vmstate").is_some() { Power::Running } else { Power::Stopped };
    *vm = Vm { power, ha: vm.ha.take(), ..Vm::stopped(vm.id, &vm.node, config) };
}

/// The disks come back as new volumes, and every other volume of the VM's is found again, detached.
fn restore(vm: &mut Vm, asked: &Restore, saved: &Config) {
    let mut config = without_excluded(saved.clone());
    for (key, drive) in saved.backed_up() {
        let storage = asked.storage.as_deref().or(drive.storage()).map(|storage| format!("{storage}:new"));
        config.put(key, Some(drive.with_option("file", storage).to_string()));
    }
    let others = vm.config.volumes().filter(|drive| !drive.is_cd() && drive.owner() == Some(vm.id));
    config.0.extend(
        others.enumerate().map(|(number, drive)| (format!("unused{number}"), drive.volume().to_owned())),
    );
    config.0.extend(asked.own.clone());
    *vm = Vm { ha: vm.ha.take(), ..Vm::stopped(vm.id, &vm.node, config) };
}

fn without_excluded(mut config: Config) -> Config {
    config.0.retain(|key, text| !is_slot(key) || Drive::parse(text).is_backed_up());
    config
}

fn move_local_disks(vm: &mut Vm, storage: &str, seen: &Seen) {
    let is_local = |drive: &Drive| drive.storage().is_some_and(|name| !seen.shared_storages.contains(name));
    for (key, drive) in vm.in_force.clone().attached_volumes().filter(|(_, drive)| is_local(drive)) {
        put(vm, key, Some(drive.moved_to(storage)));
    }
}
