//! Listing storages and what they hold.

use serde_json::{Value, json};

use super::{Call, VM_ID, put};
use crate::proxmox::{
    StorageKind,
    error::Result,
    model::{
        cluster::Cluster,
        property::{self, GIB, Kind},
        storage::{self, Volume},
    },
};

const SEE: &[&str] = &["Datastore.Audit", "Datastore.AllocateSpace"];
/// What is free on a storage that never fills.
const PLENTY: u64 = 100 * 1024 * GIB;

pub fn list(call: &Call, node: &str) -> Result<Value> {
    let params = &call.params;
    params.allow(&[
        ("content", Kind::ANY),
        ("enabled", Kind::Flag),
        ("format", Kind::Flag),
        ("storage", Kind::ANY),
        ("target", Kind::ANY),
    ])?;
    let mut cluster = call.sim.cluster();
    let mut rows = Vec::new();
    for (name, kind) in visible(call, &cluster) {
        let (plugin, content) = cluster.describe_storage(&name, kind);
        let holds =
            |wanted: &str| property::list(wanted).any(|wanted| content.split(',').any(|held| held == wanted));
        if cluster.storages.is_on(node, &name)
            && params.get("storage").is_none_or(|wanted| wanted == name)
            && params.get("content").is_none_or(holds)
            && params.get("target").is_none_or(|target| target == node || kind.is_shared())
        {
            let (used, total) = usage(&mut cluster, node, &name)?;
            let mut row = json!({
                "storage": name, "type": plugin, "content": content, "shared": u8::from(kind.is_shared()),
                "active": 1, "enabled": 1, "total": total, "used": used, "avail": total - used,
                "used_fraction": used as f64 / total as f64,
            });
            let offered: &[&str] =
                if kind == StorageKind::Directory { &["qcow2", "raw", "subvol", "vmdk"] } else { &["raw"] };
            let usual = if cluster.storages.setup(&name).prefers_qcow2 { "qcow2" } else { "raw" };
            if params.flag("format") {
                row["format"] = json!([offered.iter().map(|format| (*format, 1)).collect::<Value>(), usual]);
            }
            rows.push(row);
        }
    }
    Ok(rows.into())
}

pub fn content(call: &Call, node: &str, name: &str) -> Result<Value> {
    call.caller.require(&format!("/storage/{name}"), SEE)?;
    call.params.allow(&[("content", Kind::ANY), ("vmid", VM_ID)])?;
    let mut cluster = call.sim.cluster();
    let backups = super::backups::rows(call, &cluster, node, name);
    let pool = cluster.storages.pool(node, name)?;
    let volumes: Vec<&Volume> = match call.params.number("vmid") {
        Some(id) => pool.owned_by(id).collect(),
        None => pool.all().collect(),
    };
    let is_administrator = call.caller.may(&format!("/storage/{name}"), &["Datastore.Allocate"]);
    let wanted = |volume: &&Volume| {
        call.params.get("content").is_none_or(|content| content == volume.content())
            && (is_administrator || volume.content() != "snippets")
    };
    let row = |volume: &Volume| {
        let mut row = json!({"volid": volume.id, "size": volume.size, "format": volume.format(), "content": volume.content()});
        put(&mut row, "vmid", storage::owner(&volume.id));
        row
    };
    Ok(volumes.into_iter().filter(wanted).map(row).chain(backups).collect())
}

/// One volume, with its real size.
pub fn volume(call: &Call, node: &str, id: &str) -> Result<Value> {
    call.params.allow(&[])?;
    let path = format!("/storage/{}", storage::storage_of(id));
    if !call.caller.may(&path, &["Datastore.Allocate"]) {
        call.caller.require(&path, &["Datastore.Audit"])?;
        storage::owner(id).map(|owner| call.caller.require_on_vm(owner, &["VM.Config.Disk"])).transpose()?;
    }
    let volume = call.sim.cluster().storages.volume(node, id)?;
    Ok(json!({"path": format!("/dev/{id}"), "size": volume.size, "used": 0, "format": volume.format()}))
}

/// The storage rows of `/cluster/resources`.
pub fn resource_rows(call: &Call, cluster: &mut Cluster) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    for (name, kind) in visible(call, cluster) {
        let (plugin, content) = cluster.describe_storage(&name, kind);
        let nodes: Vec<_> = cluster.nodes.iter().map(|(node, state)| (node.clone(), state.online)).collect();
        for (node, is_online) in nodes {
            if !cluster.storages.is_on(&node, &name) {
                continue;
            }
            let (used, total) = usage(cluster, &node, &name)?;
            rows.push(json!({
                "id": format!("storage/{node}/{name}"), "type": "storage", "storage": name, "node": node,
                "plugintype": plugin, "content": content, "shared": u8::from(kind.is_shared()),
                "status": if is_online { "available" } else { "unknown" }, "maxdisk": total, "disk": used,
            }));
        }
    }
    Ok(rows)
}

fn visible(call: &Call, cluster: &Cluster) -> Vec<(String, StorageKind)> {
    let storages = cluster.storages.kinds.clone().into_iter();
    storages.filter(|(name, _)| call.caller.may(&format!("/storage/{name}"), SEE)).collect()
}

/// The bytes that are used, and those that it holds.
fn usage(cluster: &mut Cluster, node: &str, name: &str) -> Result<(u64, u64)> {
    let used = cluster.storages.pool(node, name)?.used;
    let total = cluster.storages.setup(name).capacity.unwrap_or(used.saturating_add(PLENTY));
    Ok((used.min(total), total))
}
