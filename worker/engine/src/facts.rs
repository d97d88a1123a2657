//! A VM at one moment. A result's `changes` are the difference between two of these.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use vmjobs_schemas::{Action, Change, Job, Power, Size};

use crate::{
    changes::{change, differences},
    driver::View,
    secrets::without_secrets,
};

/// It is journaled, and holds no secret. The default is that there is no VM.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    BTreeMap => #[serde(skip_serializing_if = "BTreeMap::is_empty")],
    BTreeSet => #[serde(skip_serializing_if = "BTreeSet::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Facts {
    /// Without `power`, which a state cannot give for a paused VM.
    pub state: Value,
    pub defaults: BTreeSet<String>,
    pub noted_sizes: BTreeMap<String, Option<Size>>,
    pub in_force: Option<Value>,
    pub staged: BTreeSet<String>,
    pub power: Option<Power>,
    pub node: Option<String>,
    pub snapshots: BTreeSet<String>,
    pub backups: BTreeSet<String>,
}

/// Whether the job's reads list the VM's snapshots.
pub(crate) fn lists_snapshots(job: &Job) -> bool {
    matches!(job.action, Action::Snapshot | Action::DeleteSnapshot | Action::Rollback)
}

impl Facts {
    pub fn of(job: &Job, view: Option<&View>) -> Self {
        let Some(view) = view else { return Self::default() };
        let fields = |state| {
            let mut state = without_secrets(state);
            state.as_object_mut().and_then(|fields| fields.remove("power"));
            state
        };
        let backups =
            view.backups.iter().filter(|_| matches!(job.action, Action::Backup | Action::DeleteBackup));
        let snapshots = view.snapshots.iter().filter(|_| lists_snapshots(job));
        Self {
            state: fields(&view.state),
            defaults: view.defaults.iter().map(ToString::to_string).collect(),
            noted_sizes: view.noted_sizes.clone(),
            in_force: view.in_force.as_ref().filter(|_| !view.staged.is_empty()).map(fields),
            staged: view.staged.clone(),
            power: view.resource.power,
            node: view.resource.node.clone(),
            snapshots: snapshots.map(|snapshot| snapshot.name.clone()).collect(),
            backups: backups.map(|backup| backup.info.name.clone()).collect(),
        }
    }

    pub fn changes_to(&self, after: &Self) -> Vec<Change> {
        let power = (self.power != after.power).then(|| change("power", self.power, after.power));
        // Of a VM that is gone, `destroys` says the rest.
        if after.state.is_null() {
            return power.into_iter().collect();
        }
        let mut found = differences(&self.state, &after.state);
        found.extend(power);
        // Some platforms give a stopped VM no node, and starting one is no move.
        let nodes = self.node.as_ref().zip(after.node.as_ref());
        found.extend(nodes.filter(|(from, to)| from != to).map(|(from, to)| change("node", from, to)));
        for (group, had, has) in
            [("snapshots", &self.snapshots, &after.snapshots), ("backups", &self.backups, &after.backups)]
        {
            found.extend(had.symmetric_difference(has).map(|name| {
                change(
                    format!("{group}.{name}"),
                    had.contains(name).then_some(true),
                    has.contains(name).then_some(true),
                )
            }));
        }
        found
    }
}
