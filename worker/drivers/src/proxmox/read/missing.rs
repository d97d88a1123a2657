//! The bridges and storages that a spec names and the node lacks. Proxmox stores any name for a bridge, and takes a
//! running VM off its old one before it finds out.
//!
//! What the VM has already costs no call. A listing hides what the credential has no privilege on, so a name that
//! it lacks counts as missing only where that privilege is also needed to use it.

use std::collections::BTreeSet;

use vmjobs_engine::Fault;
use vmjobs_schemas::{Patch, VmSpec};

use super::deferred;
use crate::proxmox::{
    client::Client,
    model::{Config, Missing, keys::nic_index},
};

pub async fn missing(
    client: &Client,
    node: &str,
    spec: &VmSpec,
    in_force: &Config,
) -> Result<Missing, Fault> {
    let nics = in_force.0.keys().filter(|key| nic_index(key).is_some());
    let connected = nics.filter_map(|key| in_force.properties(key).get("bridge").map(String::from)).collect();
    let bridges: BTreeSet<_> = spec.nics.values().filter_map(|nic| nic.value()?.network.clone()).collect();
    let disks = spec.disks.values().filter_map(Patch::value);
    let storages: BTreeSet<_> = disks.filter_map(|disk| disk.storage.clone()).collect();
    let (bridges, storages) = (&bridges - &connected, &storages - &in_force.storages());
    Ok(Missing {
        // Before version 8 nobody holds this, and a vnet that is hidden can still be used.
        bridges: unlisted(client, bridges, client.bridges(node), "SDN.Use").await?,
        storages: unlisted(client, storages, client.disk_storages(node), "Datastore.AllocateSpace").await?,
    })
}

/// The `names` that `listing` lacks, or none if it is refused or the credential holds `privilege` nowhere.
async fn unlisted(
    client: &Client,
    mut names: BTreeSet<String>,
    listing: impl Future<Output = Result<Vec<String>, Fault>>,
    privilege: &str,
) -> Result<BTreeSet<String>, Fault> {
    if !names.is_empty() {
        let listed = deferred(listing.await)?;
        names.retain(|name| listed.as_ref().is_ok_and(|listed| !listed.contains(name)));
    }
    if !names.is_empty() && !deferred(client.holds_anywhere(&[privilege]).await)?.unwrap_or(false) {
        names.clear();
    }
    Ok(names)
}
