//! Reading a pool. Machines, configs and credentials are read only where the job depends on them,
//! so that scaling needs no right to them.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use vmjobs_engine::{Fault, Listed, Look, Purpose, Readiness, View};
use vmjobs_schemas::spec::pool::PoolSpec;
use vmjobs_schemas::{Action, Code, Failure, Job, Resource};

use super::api::{self, CLUSTER, POOLS};
use super::machines::Machines;
use super::{fields, safety};
use crate::kube::object::{get, given, items, name, named, text, typed, uid};
use crate::kube::{Client, SECRET};

/// What a plan is made from.
#[derive(Default)]
pub struct Observed {
    pub(super) cluster: Option<Value>,
    pub(super) name: String,
    /// The machines of the job's pool, and before a change to etcd, of every pool that runs it.
    pub(super) machines: BTreeMap<String, Machines>,
    /// The machine config that the job changes to, and the one before it.
    pub(super) new_config: Option<Value>,
    pub(super) old_config: Option<Value>,
    pub(super) credential_is_missing: bool,
    /// The job waits for this pool, and a later write has undone what it asked for.
    is_superseded: bool,
    /// The job has deleted this pool, and waits for its machines to go.
    awaits_removal: bool,
}

/// The cluster and the pool that a job names.
pub fn subject(job: &Job) -> (&str, &str) {
    job.subject().split_once('/').unwrap_or_default()
}

pub fn pools(cluster: &Value) -> &[Value] {
    items(get(cluster, &POOLS))
}

/// Whether the pool no longer holds what the job asked for.
pub fn is_superseded(pool: &Value, job: &Job) -> bool {
    fields::write(pool, job.pool_spec()) != *pool
}

impl Observed {
    pub(super) fn pool(&self) -> Option<&Value> {
        named(get(self.cluster.as_ref()?, &POOLS), &self.name)
    }

    /// The pool as the job leaves it, which is not at all after `delete`.
    pub(super) fn wanted(&self, job: &Job) -> Option<Value> {
        let pool = self.pool().cloned().unwrap_or_else(|| fields::blank(&self.name));
        (job.action != Action::Delete).then(|| fields::write(&pool, job.pool_spec()))
    }

    pub(super) fn view(&self) -> Option<View> {
        let (cluster, machines) = (self.cluster.as_ref()?, self.machines.get(&self.name));
        let mut resource = resource(cluster, &self.name);
        resource.details = machines.map(counts).unwrap_or_default();
        let Some(pool) = self.pool() else {
            let left =
                machines.filter(|it| self.awaits_removal && (it.deployment.is_some() || it.existing > 0))?;
            let reason = left.with_complaints(cluster, format!("machines still there: {}", left.existing));
            return Some(View {
                readiness: Readiness::Pending(reason),
                ..View::new(resource, PoolSpec::default())
            });
        };
        let readiness = match machines.and_then(|machines| machines.unsettled(cluster, pool)) {
            _ if self.is_superseded => Readiness::Failed(superseded()),
            Some(reason) => Readiness::Pending(reason),
            None => Readiness::Ready,
        };
        Some(View { readiness, ..View::new(resource, fields::read(pool)) })
    }
}

pub fn superseded() -> Failure {
    Failure::new(Code::PreconditionFailed, "somebody changed the pool again while the job waited for it")
}

/// A pool is no object and has no uid, so it goes by its cluster's.
fn resource(cluster: &Value, pool: &str) -> Resource {
    let (id, uid) = (format!("{}/{pool}", name(cluster)), format!("{}/{pool}", uid(cluster)));
    Resource { id, uid: Some(uid), name: Some(pool.to_owned()), ..Resource::default() }
}

fn counts(machines: &Machines) -> Map<String, Value> {
    let counts = [
        ("machines", machines.count("replicas")),
        ("ready", machines.count("readyReplicas")),
        ("up_to_date", machines.up_to_date()),
    ];
    counts.into_iter().map(|(name, count)| (name.to_owned(), count.into())).collect()
}

pub async fn observe(client: &Client, look: &Look<'_>) -> Result<Observed, Fault> {
    let (job, (cluster_name, pool_name)) = (look.job, subject(look.job));
    let cluster = client.get(&CLUSTER, cluster_name).await?;
    let mut observed = Observed { cluster, name: pool_name.to_owned(), ..Observed::default() };
    let Some(cluster) = &observed.cluster else { return Ok(observed) };
    let (old, new) = (observed.pool().cloned(), observed.wanted(job));
    let plans = look.purpose == Purpose::Plan && job.action != Action::Read;

    let mut watched = Vec::new();
    if plans && safety::takes_etcd_members(old.as_ref(), new.as_ref()) {
        watched.extend(
            pools(cluster).iter().filter(|pool| pool["etcdRole"] == true).map(|pool| text(&pool["name"])),
        );
    } else if job.params.wait_for.is_some() || job.action == Action::Read {
        watched.push(pool_name);
    }
    for pool in watched {
        observed.machines.insert(pool.to_owned(), Machines::of(client, cluster_name, pool).await?);
    }
    if !plans {
        observed.is_superseded =
            old.is_some_and(|pool| job.action == Action::Delete || is_superseded(&pool, job));
        observed.awaits_removal = job.action == Action::Delete && job.params.wait_for.is_some();
        return Ok(observed);
    }

    let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
    if !new["machineConfigRef"].is_null() && new["machineConfigRef"] != old["machineConfigRef"] {
        observed.new_config = config(client, &new["machineConfigRef"]).await?;
        if job.params.wait_for.is_some() && !old.is_null() {
            observed.old_config = config(client, &old["machineConfigRef"]).await?;
        }
    }
    let credential = |pool: &Value| given(&pool["cloudCredentialSecretName"]);
    if let Some(secret) = credential(&new).filter(|_| credential(&new) != credential(&old)) {
        let (namespace, secret) = secret.split_once(':').unwrap_or((&client.namespace, &secret));
        observed.credential_is_missing = !client.exists(namespace, &SECRET, secret).await?;
    }
    Ok(observed)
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
