//! Whether a pool that was not found is really gone. A delete that finds nothing succeeds, so that has to be shown.

use serde_json::Value;
use vmjobs_engine::{Fault, lives_on};
use vmjobs_schemas::{Code, Failure};

use super::api::{self, CLUSTER};
use super::fields::pools;
use super::machines::{Machines, is_stuck};
use super::seen::resource;
use crate::kube::Client;
use crate::kube::object::{is_deleting, name, text};

/// `cluster` is the one that `subject` names, if there is one, and `uid` is what the job expects.
pub async fn confirm(
    client: &Client,
    subject: &str,
    cluster: Option<&Value>,
    uid: Option<&str>,
) -> Result<(), Fault> {
    let (cluster_name, pool_name) = api::split(subject);
    let found_in = |cluster: &Value| under_another_name(cluster, subject, uid);
    let found = match cluster {
        Some(cluster) if uid.is_none() => vec![found_in(cluster)],
        _ => client.list(&CLUSTER, None, |cluster| found_in(&cluster)).await?,
    };
    // The API answers for a misspelt namespace as it does for a cluster that has gone.
    if found.is_empty() {
        let message = format!(
            "cannot tell whether {subject} exists: namespace {} has no cluster at all; check the target's `namespace`",
            client.namespace
        );
        return Err(Failure::new(Code::NotFound, message).into());
    }
    if let Some(failure) = found.into_iter().flatten().next() {
        return Err(failure.into());
    }
    let Some(cluster) = cluster.filter(|cluster| is_stuck(cluster)) else { return Ok(()) };
    let machines = Machines::of(client, cluster_name, pool_name).await?;
    if machines.deployment.as_ref().is_some_and(|deployment| !is_deleting(deployment)) {
        let state = format!("{subject} is no longer listed, but Rancher has not removed its machines");
        return Err(Failure::new(Code::InvalidState, machines.with_complaints(cluster, state)).into());
    }
    Ok(())
}

/// Rancher also shows a cluster by its id, such as `c-m-abc123`, and a pool by its `displayName`.
fn under_another_name(cluster: &Value, subject: &str, uid: Option<&str>) -> Option<Failure> {
    let (cluster_name, pool_name) = api::split(subject);
    let is_named = name(cluster) == cluster_name || cluster["status"]["clusterName"] == cluster_name;
    pools(cluster).iter().find_map(|pool| {
        let found = resource(cluster, text(&pool["name"]));
        if uid.is_some() && found.uid.as_deref() == uid {
            return Some(lives_on(found.id));
        }
        let is_meant = is_named && (pool["name"] == pool_name || pool["displayName"] == pool_name);
        is_meant.then(|| Failure::new(Code::NotFound, format_args!("jobs know {subject} as {}", found.id)))
    })
}
