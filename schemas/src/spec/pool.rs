//! A Rancher machine pool.
//!
//! Rancher stores nearly any value, and one bad pool then freezes all the cluster's pools. So
//! everything that can be checked without the cluster is checked here.

use std::{borrow::Cow, collections::BTreeSet, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kubevirt::names::{self, Entries};
use crate::{Patch, Period, Problem, schema_transforms::not_resettable};

/// A Rancher machine pool.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PoolSpec {
    /// How many machines it has, from 0. By default 1.
    pub quantity: Patch<u32>,
    /// What its machines are made from. Another config replaces every machine.
    pub machine_config: Option<MachineConfig>,
    /// The cloud credential, as `cattle-global-data:cc-abc12` or a Secret's name. By default the cluster's.
    pub cloud_credential_secret_name: Patch<String>,
    /// Whether its machines run the control plane. Roles are fixed once the pool exists.
    pub control_plane_role: Patch<bool>,
    /// Whether its machines run etcd.
    pub etcd_role: Patch<bool>,
    /// Whether its machines run workloads.
    pub worker_role: Patch<bool>,
    /// Whether a node is drained before its machine is deleted. By default it is.
    pub drain_before_delete: Patch<bool>,
    /// How long draining may take. By default there is no limit.
    pub drain_before_delete_timeout: Patch<Period>,
    /// Whether rollouts wait. A pool that has machines can still be scaled.
    pub paused: Patch<bool>,
    /// How machines are replaced.
    pub rolling_update: Patch<RollingUpdate>,
    /// The nodes' taints. The list is replaced as a whole.
    pub taints: Patch<Vec<Taint>>,
    /// How long a node may be unhealthy before its machine is replaced. By default none is replaced.
    pub unhealthy_node_timeout: Patch<Period>,
    /// How long a machine has to join the cluster. It needs `unhealthy_node_timeout`.
    pub node_startup_timeout: Patch<Period>,
    /// None is replaced while more than this many are unhealthy. It needs `unhealthy_node_timeout`.
    pub max_unhealthy: Patch<Share>,
    /// None is replaced unless so many are unhealthy, as `[1-3]`. It needs `unhealthy_node_timeout`.
    pub unhealthy_range: Patch<String>,
    /// Labels for the machines and their nodes. A null label is removed.
    pub machine_labels: Patch<Entries>,
    /// Labels for the MachineDeployment. A null label is removed.
    pub labels: Patch<Entries>,
    /// Annotations for the MachineDeployment. A null annotation is removed.
    pub annotations: Patch<Entries>,
}

/// A machine config in the cluster's namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MachineConfig {
    /// Its kind, such as `VmwarevsphereConfig`.
    pub kind: String,
    /// Its name.
    pub name: String,
}

/// How a pool's machines are replaced.
#[serde_with::apply(Patch => #[serde(skip_serializing_if = "Patch::is_absent")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RollingUpdate {
    /// How many machines may be missing meanwhile. By default 0.
    pub max_unavailable: Patch<Share>,
    /// How many machines there may be above `quantity` meanwhile. By default 1.
    pub max_surge: Patch<Share>,
}

/// A taint on a pool's nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    /// Its key.
    pub key: String,
    /// Its value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// What it does to pods that do not tolerate it.
    #[serde(default)]
    pub effect: TaintEffect,
}

/// What a taint does to pods that do not tolerate it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum TaintEffect {
    /// They are not placed on the node.
    #[default]
    NoSchedule,
    /// They are placed elsewhere if they can be.
    PreferNoSchedule,
    /// They are evicted too.
    NoExecute,
}

/// A number of machines, or a percentage of the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Share {
    /// So many machines.
    Count(u16),
    /// So many in a hundred.
    Percent(u16),
}

impl Share {
    /// How many of `total` machines it is, rounded down.
    pub fn of(self, total: u32) -> u64 {
        match self {
            Self::Count(count) => count.into(),
            Self::Percent(percent) => u64::from(total) * u64::from(percent) / 100,
        }
    }
}

impl TryFrom<Value> for Share {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
        let share = match text.strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().map(Self::Percent),
            None => text.parse().or_else(|_| crate::from_value(&value)).ok().map(Self::Count),
        };
        share.ok_or("expected a number of machines such as 2, or a percentage such as 25%")
    }
}

impl From<Share> for Value {
    fn from(share: Share) -> Self {
        match share {
            Share::Count(count) => count.into(),
            Share::Percent(_) => share.to_string().into(),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl JsonSchema for Share {
    fn schema_name() -> Cow<'static, str> {
        "Share".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A number of machines such as `2`, or a percentage such as `25%`.",
            "type": ["integer", "string"],
        })
    }
}

impl PoolSpec {
    pub(crate) fn read(written: &Value) -> Result<Box<Self>, Problem> {
        // Terraform's name for it, whose nearest spelling is another timeout.
        if written.get("node_drain_timeout").is_some() {
            let advice = "unknown field; did you mean `drain_before_delete_timeout`?";
            return Err(Problem::at("node_drain_timeout", advice));
        }
        crate::read::from_value(written)
    }

    pub(crate) fn validate(&self) -> Result<(), Problem> {
        check("quantity", self.quantity.value(), |quantity| {
            i32::try_from(*quantity).map(drop).map_err(|_| Problem::new("is too large"))
        })?;
        check("machine_config", self.machine_config.as_ref(), MachineConfig::validate)?;
        check("cloud_credential_secret_name", self.cloud_credential_secret_name.value(), |secret| {
            secret.splitn(2, ':').try_for_each(names::object_name)
        })?;
        check("taints", self.taints.value(), |taints| validate_taints(taints))?;
        check("unhealthy_range", self.unhealthy_range.value(), |range| validate_range(range))?;
        check("machine_labels", self.machine_labels.value(), names::labels)?;
        check("labels", self.labels.value(), names::labels)?;
        check("annotations", self.annotations.value(), names::annotations)
    }
}

fn check<T>(field: &str, value: Option<&T>, rule: impl Fn(&T) -> Result<(), Problem>) -> Result<(), Problem> {
    value.map_or(Ok(()), rule).map_err(|problem| problem.within(field))
}

impl MachineConfig {
    fn validate(&self) -> Result<(), Problem> {
        let is_kind = self.kind.starts_with(|c: char| c.is_ascii_uppercase())
            && self.kind.chars().all(|c| c.is_ascii_alphanumeric());
        if !is_kind {
            return Err(Problem::at("kind", "expected a kind such as VmwarevsphereConfig"));
        }
        names::object_name(&self.name).map_err(|problem| problem.within("name"))
    }
}

fn validate_taints(taints: &[Taint]) -> Result<(), Problem> {
    let mut seen = BTreeSet::new();
    for (position, taint) in taints.iter().enumerate() {
        names::key(&taint.key).map_err(|problem| problem.within("key").within(position))?;
        names::value(&taint.value).map_err(|problem| problem.within("value").within(position))?;
        if !seen.insert((&taint.key, taint.effect)) {
            return Err(Problem::new("repeats the key and effect of an earlier taint").within(position));
        }
    }
    Ok(())
}

fn validate_range(range: &str) -> Result<(), Problem> {
    let number = |text: &str| text.parse::<u16>().ok().filter(|_| !text.starts_with('+'));
    let bounds = range.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')?.split_once('-'));
    match bounds.map(|(low, high)| (number(low), number(high))) {
        Some((Some(low), Some(high))) if low <= high => Ok(()),
        _ => Err(Problem::new("expected a range such as \"[1-3]\", with its brackets and quotes")),
    }
}
