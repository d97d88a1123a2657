//! Reading a VM's configuration and state.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{AUDIT, Call, put};
use crate::proxmox::{
    Release,
    error::{Result, die},
    model::{
        cluster::{Statistics, VmRef},
        config::{Section, boot_order},
        devices::Drive,
        keys,
        property::Kind,
        vm::Vm,
    },
};

pub const HIDDEN: &str = "**********";

pub fn config(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[("current", Kind::Flag), ("snapshot", Kind::Text(40))])?;
    if let Some(name) = call.params.get("snapshot") {
        return snapshot(call, at, name);
    }
    let cluster = call.sim.cluster();
    let vm = cluster.vm(at)?;
    let mut values = vm.config.current.clone();
    if !call.params.flag("current") {
        values.extend(vm.config.pending.clone());
        // Perl takes "0" for false, so such a value survives its pending removal.
        values.retain(|key, value| value == "0" || !vm.config.deletes.contains_key(key));
    }
    let mut config = typed_section(call, &values);
    config["digest"] = json!(vm.digest);
    Ok(config)
}

pub fn snapshot(call: &Call, at: &VmRef, name: &str) -> Result<Value> {
    let cluster = call.sim.cluster();
    let vm = cluster.vm(at)?;
    let Some(values) = vm.config.snapshots.get(name) else { die!("snapshot '{name}' does not exist") };
    Ok(typed_section(call, values))
}

pub fn pending(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[])?;
    let cluster = call.sim.cluster();
    let Vm { config, digest, .. } = cluster.vm(at)?;
    let keys: BTreeSet<_> = config.current.keys().chain(config.pending.keys()).collect();
    let rows = keys.into_iter().map(|key| {
        let mut row = change_row(call, key, config.current.get(key), config.pending.get(key));
        put(&mut row, "delete", config.deletes.get(key).map(|force| 1 + u8::from(*force)));
        row
    });
    Ok(rows.chain([json!({"key": "digest", "value": digest})]).collect())
}

/// What the cloud-init image holds, and what the next one will. An `ipconfigN` has a row only if it was added
/// or removed: Proxmox looks for changes in a fixed list of keys, which lacks them.
pub fn cloud_init(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[])?;
    let cluster = call.sim.cluster();
    let config = &cluster.vm(at)?.config;
    let keys: BTreeSet<_> = config
        .current
        .keys()
        .filter(|key| keys::is_cloud_init(key))
        .chain(config.cloud_init.keys())
        .collect();
    let is_listed = |key: &&String| {
        let is_added_or_removed = |old: &String| old == " " || !config.current.contains_key(*key);
        keys::family(key) != "ipconfig" || config.cloud_init.get(*key).is_some_and(is_added_or_removed)
    };
    let rows = keys.into_iter().filter(is_listed).map(|key| {
        match (config.cloud_init.get(key), config.current.get(key)) {
            (None, value) => change_row(call, key, value, None),
            (Some(_), None) => json!({"key": key, "delete": 1}),
            (Some(old), new) => change_row(call, key, Some(old).filter(|old| *old != " "), new),
        }
    });
    Ok(rows.collect())
}

/// The account's part of the user data that the next image will hold. The other types of dump are not simulated.
pub fn user_data(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[("type", Kind::OneOf(&["user"]))])?;
    call.params.required::<String>("type")?;
    let cluster = call.sim.cluster();
    let vm = cluster.vm(at)?;
    let is_masked = call.sim.options.release >= Release::V9
        && !call.caller.may(&format!("/vms/{}", at.id), &["VM.Config.Cloudinit"]);
    let password = vm.config.get("cipassword").map(|stored| if is_masked { HIDDEN } else { stored });
    let fields = [("user", vm.config.get("ciuser")), ("password", password)];
    let account: String =
        fields.into_iter().filter_map(|(name, value)| Some(format!("{name}: {}\n", value?))).collect();
    Ok(format!("#cloud-config\nhostname: {}\n{account}chpasswd:\n  expire: False\n", vm.name()).into())
}

pub fn status(call: &Call, at: &VmRef) -> Result<Value> {
    call.params.allow(&[])?;
    let cluster = call.sim.cluster();
    let vm = cluster.vm(at)?;
    let mut row = summary(call, vm);
    row["qmpstatus"] = match &vm.process {
        Some(process) if process.paused => json!(if process.prelaunch { "prelaunch" } else { "paused" }),
        _ => row["status"].clone(),
    };
    row["ha"] = json!({"managed": u8::from(vm.ha_managed)});
    put(&mut row["ha"], "state", vm.ha_state());
    if let Some(process) = &vm.process {
        let seconds = process.uptime().as_secs();
        for (counter, bytes_a_second) in
            [("diskread", 4096), ("diskwrite", 2048), ("netin", 512), ("netout", 256)]
        {
            row[counter] = json!(seconds * bytes_a_second);
        }
    }
    put(&mut row, "agent", super::agent::is_configured(vm).then_some(1));
    Ok(row)
}

/// One node's VMs, with fresh names and states.
pub fn on_node(call: &Call, node: &str) -> Result<Value> {
    call.params.allow(&[("full", Kind::Flag)])?;
    let cluster = call.sim.cluster();
    let vms = cluster
        .vms
        .values()
        .filter(|vm| vm.node == node && call.caller.may(&format!("/vms/{}", vm.id), AUDIT));
    Ok(vms.map(|vm| summary(call, vm)).collect())
}

fn summary(call: &Call, vm: &Vm) -> Value {
    let now = Statistics::of(vm, 0);
    let boot_disk =
        boot_order(vm.config.get("boot")).iter().find_map(|slot| Drive::read(vm.config.get(slot)?).size());
    let pid = vm.process.as_ref().map(|process| process.pid);
    let mut row = json!({
        "vmid": vm.id, "name": now.name, "status": now.status(), "uptime": now.uptime_s, "cpus": now.cpus, "cpu": 0,
        "maxmem": now.memory, "mem": if now.running { now.memory / 2 } else { 0 }, "maxdisk": boot_disk.unwrap_or(0), "disk": 0,
    });
    put(&mut row, "pid", pid);
    put(&mut row, "template", now.template.then_some(1));
    put(&mut row, "lock", vm.config.get("lock"));
    put(&mut row, "tags", vm.config.get("tags"));
    if call.sim.options.release == Release::V6 {
        row["vmid"] = json!(vm.id.to_string());
        row["pid"] = json!(pid.map(|pid| pid.to_string()));
        put(&mut row, "template", (!now.template).then_some(""));
    }
    row
}

fn change_row(call: &Call, key: &str, value: Option<&String>, pending: Option<&String>) -> Value {
    let mut row = json!({"key": key});
    put(&mut row, "value", value.map(|value| typed(call, key, value)));
    put(&mut row, "pending", pending.map(|value| typed(call, key, value)));
    row
}

fn typed_section(call: &Call, values: &Section) -> Value {
    values.iter().map(|(key, value)| (key.as_str(), typed(call, key, value))).collect()
}

/// Integers and booleans go out as numbers, and everything else as text.
fn typed(call: &Call, key: &str, value: &str) -> Value {
    let numeric = || match key {
        "memory" => call.sim.options.release < Release::V8,
        "snaptime" => true,
        _ => keys::describe(key).is_some_and(|key| matches!(key.kind, Kind::Flag | Kind::Integer(..))),
    };
    match value.parse::<i64>() {
        _ if key == "cipassword" => HIDDEN.into(),
        Ok(number) if numeric() => number.into(),
        _ => value.into(),
    }
}
