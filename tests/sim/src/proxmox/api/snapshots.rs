//! Snapshots. Their tasks guard the VM with its `lock` key, and hold the file lock only to set it.

use serde_json::{Value, json};

use super::{Call, power, put};
use crate::proxmox::{
    error::{ApiError, Result, die},
    model::{
        cluster::{Cluster, VmRef},
        config::{self, Config, Section},
        formats,
        keys::family,
        property::Kind,
        storage::Storages,
        vm::Edit,
    },
    task::Task,
};

pub fn list(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[])?;
    let cluster = call.sim.cluster();
    let vm = cluster.vm(at)?;
    let rows = vm.config.snapshots.iter().map(|(name, values)| {
        let get = |key: &str| values.get(key).map(String::as_str);
        let mut row = json!({
            "name": name, "description": get("description").unwrap_or_default(),
            "snaptime": get("snaptime").and_then(|time| time.parse().ok()).unwrap_or(0_i64),
            "vmstate": u8::from(get("vmstate").is_some()),
        });
        put(&mut row, "parent", get("parent"));
        put(&mut row, "snapstate", get("snapstate"));
        row
    });
    let mut current = json!({"name": "current", "description": "You are here!", "digest": vm.digest, "running": u8::from(vm.is_running())});
    put(&mut current, "parent", vm.config.get("parent"));
    Ok(rows.chain([current]).collect())
}

/// Only whether the VM can be snapshotted is simulated.
pub fn feature(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[("feature", Kind::OneOf(&["snapshot"]))])?;
    let cluster = call.sim.cluster();
    let config = &cluster.vm(at)?.config;
    let is_shared =
        config::volumes(&config.current).iter().all(|(_, drive)| cluster.storages.is_shared(&drive.file));
    let nodes: Vec<_> = cluster.nodes.keys().filter(|node| is_shared || **node == at.node).collect();
    Ok(json!({"hasFeature": u8::from(can_snapshot(config, &cluster.storages)), "nodes": nodes}))
}

fn can_snapshot(config: &Config, storages: &Storages) -> bool {
    config::drives(&config.current).all(|(_, drive)| drive.is_cdrom() || storages.can_snapshot(&drive.file))
}

pub fn take(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[("snapname", Kind::ANY), ("description", Kind::ANY), ("vmstate", Kind::Flag)])?;
    let name = checked_name(&call.params.required::<String>("snapname")?)?;
    if name == "current" || name.eq_ignore_ascii_case("pending") {
        die!("unable to use snapshot name '{name}' (reserved name)");
    }
    let (description, with_memory) =
        (call.params.get("description").map(String::from), call.params.flag("vmstate"));
    call.fork("qmsnapshot", at, |task| async move {
        let now = task.sim.cluster().now();
        begin(&task, "snapshot", |vm| {
            let mut values = capture(vm, &name)?;
            values.extend([("snaptime".into(), now.to_string()), ("snapstate".into(), "prepare".into())]);
            values.extend(description.map(|text| ("description".into(), text)));
            if with_memory && vm.is_running() {
                values.insert("vmstate".into(), format!("ceph:vm-{}-state-{name}", vm.id));
            }
            vm.config.snapshots.insert(name.clone(), values);
            Ok(())
        })
        .await?;
        let taken = task.perform(task.effect("snapshot", json!({"name": name})), |cluster| {
            unlock(cluster, &task.vm, |config| {
                set_state(config, &name, None);
                config.set("parent", &name);
            })
        });
        task.clean_up_after(taken.await, |cluster| unlock(cluster, &task.vm, |config| forget(config, &name)))
    })
}

fn capture(vm: &Edit, name: &str) -> Result<Section> {
    if vm.is_template() {
        die!("you can't take a snapshot if it's a template");
    }
    if vm.config.snapshots.contains_key(name) {
        die!("snapshot name '{name}' already used");
    }
    if !can_snapshot(&vm.config, vm.storages) {
        die!("snapshot feature is not available");
    }
    let mut values = vm.config.current.clone();
    values.retain(|key, _| !outlives_rollback(key));
    Ok(values)
}

pub fn delete(call: &Call, at: &VmRef, name: &str) -> Result<Value> {
    call.params.allow(&[("force", Kind::Flag)])?;
    let name = checked_name(name)?;
    call.fork("qmdelsnapshot", at, |task| async move {
        begin(&task, "snapshot-delete", |vm| {
            find(&vm.config, &name)?;
            set_state(&mut vm.config, &name, Some("delete"));
            Ok(())
        })
        .await?;
        // A failure leaves the lock and the snapshot's state behind, as in Proxmox.
        let effect = task.effect("delete_snapshot", json!({"name": name}));
        task.perform(effect, |cluster| unlock(cluster, &task.vm, |config| forget(config, &name))).await
    })
}

pub fn roll_back(call: &Call, at: &VmRef, name: &str) -> Result<Value> {
    call.params.allow(&[("start", Kind::Flag)])?;
    let (name, start) = (checked_name(name)?, call.params.flag("start"));
    call.fork("qmrollback", at, |task| async move {
        let at = &task.vm;
        begin(&task, "rollback", |vm| match find(&vm.config, &name)?.get("snapstate") {
            Some(state) => die!("unable to rollback to incomplete snapshot (snapstate = {state})"),
            None => Ok(()),
        })
        .await?;
        let effect = task.effect("rollback", json!({"name": name}));
        let resumed = task.perform(effect, |cluster| {
            let with_memory = restore(&mut cluster.edit(at)?, &name)?;
            if with_memory {
                power::launch(cluster, at)?;
            }
            Ok(with_memory)
        });
        let outcome = resumed.await.map(|resumed| {
            if start && !resumed {
                power::fork_start(&task.sim, at, &task.user);
            }
        });
        task.clean_up_after(outcome, |cluster| unlock(cluster, at, |_| {}))
    })
}

/// Stops the VM and puts the snapshot's values in force. Returns whether it holds memory too.
fn restore(vm: &mut Edit, name: &str) -> Result<bool> {
    vm.process = None;
    vm.apply_pending();
    let mut values = find(&vm.config, name)?.clone();
    let with_memory = values.remove("vmstate").is_some();
    values.retain(|key, _| !matches!(key.as_str(), "description" | "snaptime"));
    values.extend(vm.config.current.clone().into_iter().filter(|(key, _)| outlives_rollback(key)));
    values.insert("parent".into(), name.into());
    values.entry("vmgenid".into()).and_modify(|id| *id = vm.dice.uuid());
    let replaced = std::mem::replace(&mut vm.config.current, values);
    let restored: Vec<_> = config::drives(&vm.config.current).map(|(_, drive)| drive.file).collect();
    for (_, disk) in
        config::drives(&replaced).filter(|(_, drive)| !drive.is_cdrom() && !restored.contains(&drive.file))
    {
        vm.shelve(&disk)?;
    }
    for (_, disk) in config::volumes(&vm.config.current) {
        disk.size().map(|bytes| vm.storages.put(&vm.vm.node, &disk.file, bytes)).transpose()?;
    }
    Ok(with_memory)
}

fn outlives_rollback(key: &str) -> bool {
    matches!(family(key), "description" | "unused")
}

/// Under the file lock: checks that the VM is not locked, prepares, and locks it.
async fn begin(task: &Task, lock: &str, prepare: impl FnOnce(&mut Edit) -> Result) -> Result {
    let _lock = task.lock_file().await?;
    let mut cluster = task.sim.cluster();
    cluster.check_writable(&task.vm)?;
    let mut vm = cluster.edit(&task.vm)?;
    vm.config.check_lock()?;
    prepare(&mut vm)?;
    vm.config.set("lock", lock);
    Ok(())
}

fn unlock(cluster: &mut Cluster, at: &VmRef, change: impl FnOnce(&mut Config)) -> Result {
    let mut vm = cluster.edit(at)?;
    vm.config.unset("lock");
    change(&mut vm.config);
    Ok(())
}

fn find<'a>(config: &'a Config, name: &str) -> Result<&'a Section> {
    config
        .snapshots
        .get(name)
        .ok_or_else(|| ApiError::failure(format_args!("snapshot '{name}' does not exist")))
}

fn set_state(config: &mut Config, name: &str, state: Option<&str>) {
    if let Some(values) = config.snapshots.get_mut(name) {
        values.remove("snapstate");
        values.extend(state.map(|state| ("snapstate".into(), state.into())));
    }
}

/// Removes a snapshot, and hands its children to its parent.
fn forget(config: &mut Config, name: &str) {
    let grandparent = config.snapshots.remove(name).and_then(|mut values| values.remove_entry("parent"));
    for values in config.snapshots.values_mut().chain([&mut config.current]) {
        if values.get("parent").is_some_and(|parent| parent == name) {
            values.remove("parent");
            values.extend(grandparent.clone());
        }
    }
}

fn checked_name(name: &str) -> Result<String> {
    let checked = Kind::Format(formats::snapshot_name).check(name).and(Kind::Text(40).check(name));
    checked.map(|()| name.to_owned()).map_err(|problem| ApiError::parameter("snapname", problem))
}
