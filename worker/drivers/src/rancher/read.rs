//! Reading a pool. Machines, configs and credentials are read only where a change depends on them, so that
//! scaling up needs no right to them.

use std::time::Duration;

use serde_json::Value;
use vmjobs_engine::{Fault, Listed, Locator, Needs};
use vmjobs_schemas::Code;

use super::api::{self, CLUSTER};
use super::fields::{has_role, pools, quantity, unpauses};
use super::machines::Machines;
use super::seen::{Seen, resource};
use super::{absence, safety};
use crate::kube::object::{given, text, typed};
use crate::kube::{Client, SECRET};

/// How long Rancher gets to take up a change, unless the job gives a timeout.
pub const TAKE_UP_TIME: Duration = Duration::from_secs(5 * 60);

pub async fn read(client: &Client, locator: &Locator<'_>, needs: &Needs<'_>) -> Result<Seen, Fault> {
    let (cluster_name, pool_name) = api::split(locator.name);
    let mut seen = Seen {
        cluster: client.get(&CLUSTER, cluster_name).await?,
        name: pool_name.to_owned(),
        take_up_time: needs.wait_for.map(|_| needs.wait_timeout.unwrap_or(TAKE_UP_TIME)),
        awaits_removal: needs.deletion.is_some() && needs.wait_for.is_some(),
        known_uid: locator.pin.and_then(|pin| pin.uid.as_deref()).or(needs.deleted_uid).map(str::to_owned),
        ..Seen::default()
    };
    // A job that has a pin has seen the pool under this name.
    if needs.deletion.is_some() && seen.pool().is_none() && locator.pin.is_none() {
        absence::confirm(client, locator.name, seen.cluster.as_ref(), needs.deleted_uid).await?;
    }
    let Some(cluster) = &seen.cluster else { return Ok(seen) };
    let old = seen.pool().cloned();
    let new = match needs.spec {
        _ if needs.deletion.is_some() => None,
        Some(spec) if old.is_some() || needs.new_vm.is_some() => Some(seen.pool_with(spec.pool())),
        _ => old.clone(),
    };
    seen.differs = old != new;

    let changes = |field: &str| {
        new.as_ref().is_some_and(|new| old.as_ref().unwrap_or(&Value::Null)[field] != new[field])
    };
    let may_replace = old
        .as_ref()
        .zip(new.as_ref())
        .is_some_and(|(old, new)| changes("machineConfigRef") || unpauses(old, new));
    let shrinks = old.as_ref().is_some_and(|old| new.as_ref().map_or(0, quantity) < quantity(old));
    // Only a name with a dash can also be read as another cluster's pool.
    let may_collide = old.is_none() && new.is_some() && locator.name.contains('-');
    let mut watched = Vec::new();
    if safety::takes_etcd_members(old.as_ref(), new.as_ref(), may_replace) {
        watched.extend(
            pools(cluster).iter().filter(|pool| has_role(pool, "etcdRole")).map(|pool| text(&pool["name"])),
        );
    } else if may_replace || shrinks || may_collide || needs.wait_for.is_some() || needs.details {
        watched.push(pool_name);
    }
    for pool in watched {
        seen.machines.insert(pool.to_owned(), Machines::of(client, cluster_name, pool).await?);
    }

    let Some(new) = &new else { return Ok(seen) };
    if changes("machineConfigRef") {
        seen.new_config = config(client, &new["machineConfigRef"]).await?;
        if let Some(old) = &old {
            seen.old_config = config(client, &old["machineConfigRef"]).await?;
        }
    }
    if let Some(secret) =
        given(&new["cloudCredentialSecretName"]).filter(|_| changes("cloudCredentialSecretName"))
        && let Some((namespace, secret)) = api::credential(&client.namespace, &secret)
    {
        seen.credential_is_missing = !client.exists(namespace, &SECRET, secret).await?;
    }
    Ok(seen)
}

/// A config of a kind that the cluster does not have does not exist either.
async fn config(client: &Client, reference: &Value) -> Result<Option<Value>, Fault> {
    match client.get(&api::config(reference), text(&reference["name"])).await {
        Err(fault) if fault.failure().code == Code::Unsupported => Ok(None),
        found => Ok(found?.filter(|config| config["kind"] == reference["kind"])),
    }
}

pub async fn inventory(client: &Client) -> Result<Vec<Listed>, Fault> {
    let of_cluster = |cluster: Value| {
        let listed = |pool: &Value| {
            let resource = resource(&cluster, text(&pool["name"]));
            let labels = typed(&pool["machineDeploymentLabels"]).unwrap_or_default();
            Listed { subject: resource.id.clone(), resource, labels }
        };
        Vec::from_iter(pools(&cluster).iter().map(listed))
    };
    Ok(client.list(&CLUSTER, None, of_cluster).await?.concat())
}
