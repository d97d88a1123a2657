//! The settings that workers should have alike, in the form in which they compare them.
//!
//! A profile is stored in Redis and quoted in logs. So it is made from a list of what may be in it, and holds no
//! secret and nothing derived from one: no token, and of a webhook's address only the origin.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub(super) type Values = BTreeMap<String, Value>;

/// Workers of other releases read this, so it is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub version: String,
    pub(super) settings: Values,
    pub(super) clients: Values,
    pub(super) webhooks: Values,
    pub(super) schedules: Values,
    pub(super) targets: BTreeMap<String, Values>,
    pub caution: Caution,
}

/// The settings of which the greater value is the safe one, and so holds on every worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Caution {
    pub retention_ms: u64,
    pub settle_ms: u64,
    pub has_clients: bool,
}

/// A setting that another worker has otherwise.
#[derive(Debug, PartialEq, Eq)]
pub struct Difference {
    /// Its dotted path.
    pub setting: String,
    pub ours: Value,
    pub theirs: Value,
}

impl Caution {
    pub fn with(self, other: Self) -> Self {
        Self {
            retention_ms: self.retention_ms.max(other.retention_ms),
            settle_ms: self.settle_ms.max(other.settle_ms),
            has_clients: self.has_clients || other.has_clients,
        }
    }
}

impl Profile {
    /// A target that only one of the two serves is no difference, nor is a setting that one's release lacks.
    pub fn differences(&self, other: &Self) -> Vec<Difference> {
        let mut found = compare("", &self.settings, &other.settings, false);
        found.extend(compare("clients.", &self.clients, &other.clients, true));
        found.extend(compare("webhooks.", &self.webhooks, &other.webhooks, true));
        found.extend(compare("schedules.", &self.schedules, &other.schedules, false));
        for (name, ours) in &self.targets {
            if let Some(theirs) = other.targets.get(name) {
                found.extend(compare(&format!("targets.{name}."), ours, theirs, false));
            }
        }
        found
    }

    pub fn target_names(&self) -> impl Iterator<Item = &String> {
        self.targets.keys()
    }

    /// Stands for all that is registered of a target.
    pub fn digest(&self, target: &str) -> Option<String> {
        let text = json!([self.targets.get(target)?, self.settings.get("max_age")]).to_string();
        Some(Sha256::digest(text).iter().take(8).map(|byte| format!("{byte:02x}")).collect())
    }
}

fn compare(prefix: &str, ours: &Values, theirs: &Values, absence_counts: bool) -> Vec<Difference> {
    let names: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
    let differing = names.into_iter().filter_map(|name| {
        let (ours, theirs) = (ours.get(name), theirs.get(name));
        let counts = ours != theirs && (absence_counts || ours.and(theirs).is_some());
        counts.then(|| Difference {
            setting: format!("{prefix}{name}"),
            ours: json!(ours),
            theirs: json!(theirs),
        })
    });
    differing.collect()
}

pub(super) fn values(object: Value) -> Values {
    serde_json::from_value(object).expect("it is an object")
}

/// A list whose order means nothing. `None` is every value.
pub(super) fn unordered(names: Option<Vec<String>>) -> Value {
    names.map_or(json!("*"), |names| json!(BTreeSet::from_iter(names)))
}
