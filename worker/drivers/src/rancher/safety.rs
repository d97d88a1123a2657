//! The changes that Rancher would store, and that would take a cluster down.

use std::collections::BTreeMap;

use serde_json::Value;
use vmjobs_schemas::spec::pool::Share;
use vmjobs_schemas::{Code, Failure};

use super::fields::{ROLES, has_role, pools, quantity, read_bound};
use super::machines::Machines;
use crate::kube::object::text;

/// One pool before and after, and the cluster that it is in.
pub struct Proposal<'a> {
    pub cluster: &'a Value,
    pub old: Option<&'a Value>,
    pub new: Option<&'a Value>,
    pub machines: &'a BTreeMap<String, Machines>,
    /// Whether machines are replaced, for another config or because a pause ends.
    pub replaces: bool,
    pub force: bool,
}

fn refuse(message: impl std::fmt::Display) -> Result<(), Failure> {
    Err(Failure::new(Code::UnsafeChange, message))
}

fn with_role(pool: Option<&Value>, role: &str) -> u64 {
    pool.filter(|pool| has_role(pool, role)).map_or(0, quantity).into()
}

fn quorum(members: u64) -> u64 {
    members / 2 + 1
}

/// Whether the change removes or replaces machines that run etcd.
pub fn takes_etcd_members(old: Option<&Value>, new: Option<&Value>, replaces: bool) -> bool {
    let members = with_role(old, "etcdRole");
    members > with_role(new, "etcdRole") || (members > 0 && replaces)
}

impl Proposal<'_> {
    /// How many machines of the whole cluster have a role, before and after.
    fn totals(&self, role: &str) -> (u64, u64) {
        let before: u64 = pools(self.cluster).iter().map(|pool| with_role(Some(pool), role)).sum();
        (before, before - with_role(self.old, role) + with_role(self.new, role))
    }

    pub fn check(&self) -> Result<(), Failure> {
        for (field, role) in ROLES {
            if let (1.., 0) = self.totals(role) {
                return refuse(format_args!(
                    "the change would leave the cluster with no machine that has `{field}`"
                ));
            }
        }
        self.check_rollout_width()?;
        if !takes_etcd_members(self.old, self.new, self.replaces) {
            return Ok(());
        }
        let (before, after) = self.totals("etcdRole");
        if before > after + 1 {
            return refuse(format_args!(
                "etcd would go from {before} members to {after}; take away one at a time"
            ));
        }
        if after < before && (after < 3 || after.is_multiple_of(2)) && !self.force {
            return refuse(format_args!(
                "etcd would be left with {after} members, which is not an odd number of at least 3; set params.force to go on"
            ));
        }
        self.check_etcd_is_well(before.min(after), before > after)
    }

    /// A rollout must leave a majority of etcd up.
    fn check_rollout_width(&self) -> Result<(), Failure> {
        let Some(new) = self.new.filter(|new| with_role(Some(new), "etcdRole") > 0) else { return Ok(()) };
        let is_changed = self.old.is_none_or(|old| old["rollingUpdate"] != new["rollingUpdate"]);
        let bound = |field: &str| read_bound::<Share>(&new["rollingUpdate"][field]);
        let (_, members) = self.totals("etcdRole");
        // With no surge, Cluster API takes one machine down even where the percentage rounds to none.
        let at_least = u64::from(matches!(bound("maxSurge"), Some(Share::Count(0) | Share::Percent(0))));
        let down = bound("maxUnavailable")
            .map_or(0, |share| share.of(quantity(new)))
            .clamp(at_least, quantity(new).into());
        if (is_changed || self.replaces) && members - down < quorum(members) {
            return refuse(format_args!(
                "rolling_update would let {down} of {members} etcd members be down at once, which loses the quorum"
            ));
        }
        Ok(())
    }

    /// Members go one at a time over all pools, and only while those that stay make a quorum.
    fn check_etcd_is_well(&self, members: u64, shrinks: bool) -> Result<(), Failure> {
        let mut ready = 0;
        for pool in pools(self.cluster).iter().filter(|pool| has_role(pool, "etcdRole")) {
            let name = text(&pool["name"]);
            let machines = self.machines.get(name).cloned().unwrap_or_default();
            let (is_ours, wanted) = (Some(pool) == self.old, u64::from(quantity(pool)));
            // A rollout of this very pool may be stuck on a bad config, which the job then replaces.
            let is_rolling =
                machines.count("replicas") > wanted || machines.up_to_date() < machines.count("replicas");
            if !machines.describe(pool) || machines.leaving > 0 || (is_rolling && (shrinks || !is_ours)) {
                return refuse(format_args!("an earlier change to the etcd pool `{name}` has not settled"));
            }
            // Cluster API removes a machine that is not ready before one that is.
            let staying = if is_ours { with_role(self.new, "etcdRole") } else { wanted };
            ready += machines.count("readyReplicas").min(staying);
        }
        if ready < quorum(members) {
            return refuse(format_args!(
                "only {ready} of {members} etcd members would be ready, which is no quorum"
            ));
        }
        Ok(())
    }
}
