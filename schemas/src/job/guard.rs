//! What the sender of a job knew beside it: the selector that found its VM, and the snapshots before it in its file.
//!
//! None of this is in the digest, so a job stays the same job whatever file or selector it comes from.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Job;
use crate::{FieldPath, Key, Name, limits};

/// Reasons not to run the job, which `vmjobs submit` fills in. Jobs that differ only in this are the same job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Guard {
    /// The labels by which the VM was selected, each with the values that it may have when the job runs. `null`
    /// allows it to be missing, and an empty list allows any value.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, Vec<Option<String>>>,
    /// The values that these labels must not have when the job runs, as with `label!=team=web`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub not_labels: BTreeMap<String, Vec<String>>,
    /// Snapshot and backup jobs that were sent before this one. If one of its VM has been rejected or has ended without
    /// success, a job that destroys is cancelled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub snapshots: Vec<EarlierSnapshot>,
    /// Whether the job is refused if it would detach the boot disk. `--previous` sets this, where a disk's line has gone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_boot_disk: bool,
    /// The only fields that a rollback or a restore may change. Workers fill this in for an owner's job, from its client's `fields`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<Vec<FieldPath>>,
}

/// A snapshot or backup job on the same target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EarlierSnapshot {
    /// Its key.
    pub key: Key,
    /// Its VM, as it spells that.
    pub vm: Name,
}

impl Guard {
    /// Tells each job that destroys of the snapshots before it that may be of its VM: those that spell it alike,
    /// and then the nearest that give an id where it gives a name, or a name where it gives an id.
    pub fn note_snapshots(jobs: &mut [Job]) {
        let (mut by_spelling, mut by_kind) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for job in jobs {
            // A job can name only its own owner's keys.
            let target = (job.target.clone(), job.owner.clone());
            let (Some(vm), is_id) = (job.vm.clone(), job.spells_an_id()) else {
                continue;
            };
            if job.takes_snapshot() {
                let snapshot = EarlierSnapshot { key: job.key.clone(), vm: vm.clone() };
                by_spelling.entry((target.clone(), vm)).or_default().push(snapshot.clone());
                by_kind.entry((target, is_id)).or_default().push(snapshot);
            } else if job.destroys_data() {
                let earlier = [by_spelling.get(&(target.clone(), vm)), by_kind.get(&(target, !is_id))];
                let nearest = earlier.into_iter().flatten().flat_map(|snapshots| snapshots.iter().rev());
                let room = limits::DEPENDENCIES.saturating_sub(job.guard.snapshots.len());
                job.guard.snapshots.extend(nearest.take(room).cloned());
            }
        }
    }

    /// The first of `labels` that a VM no longer matches, given the value that it has for each.
    pub fn unmatched_label<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> Option<&str> {
        let matches = |allowed: &[Option<String>], found: Option<&str>| match allowed {
            [] => found.is_some(),
            values => values.iter().any(|value| value.as_deref() == found),
        };
        let unmatched = self.labels.iter().find(|(name, allowed)| !matches(allowed, value_of(name)));
        let is_barred =
            |name: &str, barred: &[String]| barred.iter().any(|value| Some(&**value) == value_of(name));
        let barred =
            || self.not_labels.iter().find(|(name, barred)| is_barred(name, barred)).map(|(name, _)| name);
        unmatched.map(|(name, _)| name).or_else(barred).map(String::as_str)
    }
}
