//! What a job names and the node lacks. Proxmox stores any name for a bridge, and takes a running VM off its old one
//! before it finds out. The rest it refuses, but by then a clone has been made.
//!
//! What the VM has already costs no call. A listing hides what the credential has no privilege on, so a name that
//! it lacks counts as missing only where that privilege is also needed to use it.

use std::collections::{BTreeMap, BTreeSet};

use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, VmSpec, spec::proxmox::ProxmoxCpu};

use super::deferred;
use crate::proxmox::{
    client::Client,
    model::{Config, DiskStorage, Seen, Space, keys::items},
};

/// What the web interface gives a new VM.
const USUAL_MODEL: &str = "x86-64-v2-AES";

pub async fn bridges(
    client: &Client,
    node: &str,
    spec: &VmSpec,
    in_force: &Config,
) -> Result<BTreeSet<String>, Fault> {
    let named: BTreeSet<_> = spec.nics.values().filter_map(|nic| nic.value()?.network.clone()).collect();
    let mut names = &named - &in_force.bridges().map(|(_, bridge)| bridge).collect();
    if !names.is_empty() {
        let listed = deferred(client.bridges(node).await)?;
        names.retain(|name| listed.as_ref().is_ok_and(|listed| !listed.contains(name)));
    }
    // Before version 8 nobody holds this, and a vnet that is hidden can still be used.
    unless_hidden(client, names, "SDN.Use").await
}

/// Notes in `seen` the node's storages that take disks, and which of those that are `named` it lacks.
pub async fn storages(
    client: &Client,
    node: &str,
    mut named: BTreeSet<String>,
    seen: &mut Seen,
) -> Result<(), Fault> {
    let Ok(rows) = deferred(client.disk_storages(node).await)? else { return Ok(()) };
    let storages = rows.into_iter().map(|row| {
        let storage = DiskStorage { formats: row.formats(), space: Space::new(&row.r#type, row.free()) };
        (row.storage, storage)
    });
    seen.storages = BTreeMap::from_iter(storages);
    named.retain(|name| !seen.storages.contains_key(name));
    seen.missing.storages = unless_hidden(client, named, "Datastore.AllocateSpace").await?;
    Ok(())
}

/// Notes in `seen` the CPU model and flags that Proxmox would refuse, and the model for a VM that is made from nothing.
pub async fn cpu(
    client: &Client,
    node: &str,
    spec: &VmSpec,
    config: &Config,
    seen: &mut Seen,
) -> Result<(), Fault> {
    let own: Option<&ProxmoxCpu> = spec.proxmox.as_ref().and_then(|own| own.cpu.value());
    // The listings are those of the node's own architecture.
    if config.get("arch").is_some() || own.is_some_and(|own| own.architecture.value().is_some()) {
        return Ok(());
    }
    let (held, model) = (config.properties("cpu"), spec.cpu.field(|cpu| &cpu.model));
    let may_choose = seen.privileges.as_ref().is_some_and(|held| held.contains("VM.Config.CPU"));
    if model.is_absent() && seen.config().is_none() && may_choose {
        let listed = deferred(client.cpu_models(node).await)?.unwrap_or_default();
        seen.usual_model = listed.into_iter().find(|name| name == USUAL_MODEL);
    }
    if let Some(model) = model.over(None).filter(|model| held.get("cputype") != Some(model.as_str()))
        && deferred(client.cpu_models(node).await)?.is_ok_and(|listed| !listed.contains(model))
        && (!model.starts_with("custom-") || sees_custom_models(client).await?)
    {
        seen.missing.cpu_model = Some(model.clone());
    }
    let unsigned = |flag: &str| flag.trim_start_matches(['+', '-']).to_owned();
    let wanted = own.and_then(|own| own.flags.value()).into_iter().flatten().map(|flag| unsigned(flag));
    let new =
        &BTreeSet::from_iter(wanted) - &items(held.get("flags").unwrap_or_default()).map(unsigned).collect();
    if !new.is_empty()
        && let Ok(listed) = deferred(client.cpu_flags(node).await)?
    {
        seen.missing.cpu_flags = &new - &BTreeSet::from_iter(listed);
    }
    Ok(())
}

/// Whoever may list a storage sees all its CD images.
pub async fn lacks_medium(client: &Client, node: &str, image: &str) -> Result<bool, Fault> {
    let Some((storage, _)) = image.split_once(":iso/") else { return Ok(false) };
    Ok(match deferred(client.files(node, storage, "iso").await)? {
        Ok(listed) => listed.iter().all(|volume| volume != image),
        Err(why) => why.code == Code::NotFound,
    })
}

/// The pool of a new VM, if there is no such thing.
pub async fn pool(client: &Client, spec: &VmSpec) -> Result<Option<String>, Fault> {
    let Some(pool) = spec.proxmox.as_ref().and_then(|own| own.pool.as_ref()) else { return Ok(None) };
    let is_missing = deferred(client.find_pool(pool).await)?.is_err_and(|why| why.code == Code::NotFound);
    Ok(is_missing.then(|| pool.clone()))
}

async fn sees_custom_models(client: &Client) -> Result<bool, Fault> {
    let granted = deferred(client.permissions().await)?.unwrap_or_default();
    Ok(granted.get("/nodes").is_some_and(|held| held.contains_key("Sys.Audit")))
}

/// The `unlisted` names, or none if the credential holds `privilege` nowhere.
async fn unless_hidden(
    client: &Client,
    unlisted: BTreeSet<String>,
    privilege: &str,
) -> Result<BTreeSet<String>, Fault> {
    let is_certain =
        unlisted.is_empty() || deferred(client.holds_anywhere(&[privilege]).await)?.unwrap_or(false);
    Ok(if is_certain { unlisted } else { BTreeSet::new() })
}
