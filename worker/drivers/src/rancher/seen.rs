//! What is known of a pool, and the same in portable terms.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value};
use vmjobs_engine::{Readiness, View};
use vmjobs_schemas::spec::pool::PoolSpec;
use vmjobs_schemas::{Code, Failure, Resource};

use super::api::{self, POOLS};
use super::machines::{Machines, is_stuck};
use super::{config, fields};
use crate::kube::object::{get, given, name, named, set, uid};

/// A pool's cluster, and what else was needed of its namespace.
#[derive(Clone, Default)]
pub struct Seen {
    pub(super) cluster: Option<Value>,
    /// The pool's own name.
    pub(super) name: String,
    /// The machines of the pool, and before a change to etcd, of every pool that runs it.
    pub(super) machines: BTreeMap<String, Machines>,
    /// The machine config that the pool is to change to, and the one before it.
    pub(super) new_config: Option<Value>,
    pub(super) old_config: Option<Value>,
    pub(super) credential_is_missing: bool,
    /// If the job waits for the pool, how long Rancher gets to take a change up.
    pub(super) take_up_time: Option<Duration>,
    /// The pool is not as it is wanted. After the write, that means that somebody has undone it.
    pub(super) differs: bool,
    /// The job waits for the machines of a deleted pool to go.
    pub(super) awaits_removal: bool,
    /// The uid by which the job knows the pool, which a deleted one no longer shows.
    pub(super) known_uid: Option<String>,
}

impl Seen {
    pub(super) fn pool(&self) -> Option<&Value> {
        named(get(self.cluster.as_ref()?, &POOLS), &self.name)
    }

    /// The pool's entry with `spec` applied.
    pub(super) fn pool_with(&self, spec: &PoolSpec) -> Value {
        if let Some(pool) = self.pool() {
            return fields::write(pool, spec);
        }
        // A job gives only a config's kind. Where that is another provider's, the cluster's pools know its API.
        let mut pool = fields::write(&fields::blank(&self.name), spec);
        let mut references =
            self.cluster.iter().flat_map(fields::pools).map(|pool| &pool["machineConfigRef"]);
        if let Some(like) =
            references.find(|it| api::is_external(it) && it["kind"] == pool["machineConfigRef"]["kind"])
        {
            set(&mut pool, &["machineConfigRef", "apiVersion"], like["apiVersion"].clone());
        }
        pool
    }

    /// The machines of the pool itself, if they were read.
    pub(super) fn own_machines(&self) -> Option<&Machines> {
        self.machines.get(&self.name)
    }

    pub(super) fn configs(&self) -> config::Configs<'_> {
        config::Configs { old: self.old_config.as_ref(), new: self.new_config.as_ref() }
    }

    /// Whether the job changes to a config that replaces the pool's machines.
    pub(super) fn config_differs(&self) -> bool {
        self.pool().is_some_and(|pool| config::replaces_machines(self.configs(), pool))
    }

    /// Whether `new` lets a rollout go that a pause has held. Where Rancher is behind, one may be on its way.
    pub(super) fn resumes_rollout(&self, new: &Value) -> bool {
        let Some((old, machines)) = self.pool().zip(self.own_machines()) else { return false };
        let is_behind = !machines.show(old) || self.cluster.as_ref().is_some_and(is_stuck);
        fields::unpauses(old, new)
            && !machines.staying.is_empty()
            && (is_behind || machines.up_to_date() < machines.count("replicas"))
    }

    pub(super) fn view(&self) -> Option<View> {
        let (cluster, machines) = (self.cluster.as_ref()?, self.own_machines());
        let mut resource = resource(cluster, &self.name);
        resource.details = machines.map(counts).unwrap_or_default();
        let Some(pool) = self.pool() else {
            let left = machines
                .filter(|it| self.awaits_removal && (it.deployment.is_some() || it.existing() > 0))?;
            resource.uid = self.known_uid.clone().or(resource.uid);
            let reason = left.with_complaints(cluster, format!("machines still there: {}", left.existing()));
            return Some(View {
                readiness: left.readiness(cluster, reason, left.existing()),
                ..View::new(resource, PoolSpec::default())
            });
        };
        let readiness = match machines.and_then(|it| Some((it, it.unsettled(cluster, pool)?))) {
            _ if self.differs => Readiness::Failed(superseded()),
            Some((machines, reason)) => machines.readiness(cluster, reason, machines.finished()),
            None => Readiness::Ready,
        };
        Some(View { readiness, ..View::new(resource, fields::read(pool)) })
    }
}

pub fn superseded() -> Failure {
    Failure::new(Code::PreconditionFailed, "somebody changed the pool again while the job waited for it")
}

/// A pool is no object and has no uid, so it goes by its cluster's, and by its origin if it has one.
pub fn resource(cluster: &Value, pool: &str) -> Resource {
    let origin = named(get(cluster, &POOLS), pool).and_then(|pool| given(get(pool, &fields::ORIGIN)));
    let origin = origin.map(|origin| format!("/{origin}")).unwrap_or_default();
    let (id, uid) = (format!("{}/{pool}", name(cluster)), format!("{}/{pool}{origin}", uid(cluster)));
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
