//! What a VM keeps and needs of its node at each start. Proxmox looks for none of it before then, so it copies, moves
//! and stops a VM that will not start.

use std::collections::BTreeSet;

use futures::future::join_all;
use vmjobs_engine::{Fault, Placement};
use vmjobs_schemas::{Code, Failure, VmSpec};

use super::{deferred, missing, storages::is_local};
use crate::proxmox::{
    client::{Client, Storage},
    fields::nics::misfit,
    model::{Config, Properties, Vm},
};

/// The key and bridge of each NIC that `spec` leaves where it is.
pub fn bridges<'a>(config: &'a Config, spec: &VmSpec) -> Vec<(&'a str, String)> {
    let is_kept =
        |key: &str| spec.nics.get(key).is_none_or(|nic| nic.value().is_some_and(|it| it.network.is_none()));
    config.bridges().filter(|(key, _)| is_kept(key)).collect()
}

/// Why `vm` must not be stopped by a job that is to start it again, with `config` and then `spec`.
pub async fn restart_refusal(
    client: &Client,
    vm: &Vm,
    config: &Config,
    spec: &VmSpec,
) -> Result<Option<Failure>, Fault> {
    let why = obstacle(client, &vm.node, config, spec).await?;
    Ok(why.map(|why| {
        Failure::new(Code::InvalidState, format_args!("vm: it would not start again, since {why}"))
    }))
}

/// Why a VM with `config` and then `spec` would not start on `node`, as far as the credential can tell.
pub async fn obstacle(
    client: &Client,
    node: &str,
    config: &Config,
    spec: &VmSpec,
) -> Result<Option<String>, Fault> {
    if let Some(why) = lost_bridge(client, node, config, spec).await? {
        return Ok(Some(why));
    }
    if let Some(why) = narrow_bridge(client, node, config, spec).await? {
        return Ok(Some(why));
    }
    lost_medium(client, node, config, spec).await
}

async fn lost_bridge(
    client: &Client,
    node: &str,
    config: &Config,
    spec: &VmSpec,
) -> Result<Option<String>, Fault> {
    let kept = bridges(config, spec);
    if kept.is_empty() {
        return Ok(None);
    }
    let Ok(listed) = deferred(client.bridges(node).await)? else { return Ok(None) };
    let Some((key, bridge)) = kept.into_iter().find(|(_, bridge)| !listed.contains(bridge)) else {
        return Ok(None);
    };
    let is_certain = deferred(client.sees_every_bridge().await)? == Ok(true);
    Ok(is_certain.then(|| format!("{node} has no bridge {bridge} for {key}")))
}

/// A bridge whose MTU is below that of a NIC on it.
pub async fn narrow_bridge(
    client: &Client,
    node: &str,
    config: &Config,
    spec: &VmSpec,
) -> Result<Option<String>, Fault> {
    let mut nics: Vec<_> =
        bridges(config, spec).into_iter().map(|(key, _)| (key, config.properties(key))).collect();
    nics.retain(|(key, nic)| {
        let keeps_model = spec.nics.get(*key).and_then(|it| it.value()).is_none_or(|it| it.model.is_absent());
        keeps_model && nic.mtu().is_some()
    });
    if nics.is_empty() {
        return Ok(None);
    }
    let mtus = deferred(client.bridge_mtus(node).await)?.unwrap_or_default();
    Ok(nics.iter().find_map(|(key, nic)| Some(format!("{key} has {} on {node}", misfit(nic, &mtus)?))))
}

async fn lost_medium(
    client: &Client,
    node: &str,
    config: &Config,
    spec: &VmSpec,
) -> Result<Option<String>, Fault> {
    let is_kept = |slot: &str| {
        spec.cdroms.get(slot).is_none_or(|drive| drive.value().is_some_and(|it| it.image.is_absent()))
    };
    for (slot, drive) in config.drives().filter(|(slot, drive)| drive.has_medium() && is_kept(slot)) {
        if missing::lacks_medium(client, node, drive.volume()).await? {
            return Ok(Some(format!("{node} has no {}, which {slot} holds", drive.volume())));
        }
    }
    Ok(None)
}

/// Of these cloud-init `snippets` and the hook script in `config`, those on a storage that each node has its own of.
pub fn local_snippets(snippets: &Properties, config: &Config, storages: &[Storage]) -> Vec<String> {
    let is_here =
        |volume: &&str| volume.split_once(':').is_some_and(|(storage, _)| is_local(storages, storage));
    snippets.values().chain(config.get("hookscript")).filter(is_here).map(String::from).collect()
}

/// The nodes other than `home` that `placement` allows, and that are seen to have all the `snippets`. It is refused if
/// there is none. Proxmox lists snippets only to a storage's administrators.
pub async fn nodes_with(
    client: &Client,
    snippets: &[String],
    home: &str,
    placement: Placement<'_>,
    storages: &[Storage],
) -> Result<BTreeSet<String>, Fault> {
    let has_all = async |node: &str| {
        for snippet in snippets {
            let storage = snippet.split(':').next().unwrap_or_default();
            if !deferred(client.files(node, storage, "snippets").await)?.is_ok_and(|it| it.contains(snippet))
            {
                return Ok(false);
            }
        }
        Ok::<_, Fault>(true)
    };
    let nodes: BTreeSet<_> = storages
        .iter()
        .map(|row| row.node.as_str())
        .filter(|node| *node != home && placement.allows(node))
        .collect();
    let (mut found, mut fault) = (BTreeSet::new(), None);
    for (node, answer) in nodes.iter().zip(join_all(nodes.iter().copied().map(has_all)).await) {
        match answer {
            Ok(has_them) => found.extend(has_them.then(|| (*node).to_owned())),
            // A node that is away must not hold up a refusal, unless it is the one that is asked for.
            Err(other) => fault = placement.node.and(Some(other)),
        }
    }
    if found.is_empty() {
        let message = format!(
            "params.node: the VM needs {} at each start, and no node that it may go to from {home} is seen to have \
             that; copy it there and grant Datastore.Allocate on its storage, or keep it on shared storage",
            snippets.join(" and ")
        );
        return Err(fault.unwrap_or_else(|| Failure::new(Code::NotFound, message).into()));
    }
    Ok(found)
}
