//! A platform's own record of a VM, in a form that can be compared.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use vmjobs_schemas::{Power, ThingKind};

/// Values by dotted path.
pub type Leaves = BTreeMap<String, Value>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Raw {
    pub exists: bool,
    /// `None` for a pool, and for a VM that does not exist.
    pub power: Option<Power>,
    pub node: Option<String>,
    /// Whether a stored value waits for a restart.
    pub staged: bool,
    /// Everything that is stored, as of the next start. What a spec can say is at its path in a spec, with
    /// sizes in MiB. All the rest is under `raw`, or under a device's `raw`, as in `nics.net0.raw.firewall`.
    /// What `rebuild` replaces is under `disks.<name>.raw.volume`.
    pub facts: Leaves,
    /// The snapshots, as jobs name them.
    pub snapshots: BTreeSet<String>,
    /// What a job could destroy, whoever it belongs to.
    pub things: Vec<Known>,
}

/// Something on the platform, with every name that a result may call it by. The first is its identity.
#[derive(Clone, Debug, PartialEq)]
pub struct Known {
    pub kind: ThingKind,
    pub names: Vec<String>,
}

impl Raw {
    /// Notes each leaf of `value`, under `path`.
    pub fn note(&mut self, path: impl AsRef<str>, value: impl Into<Value>) {
        collect(path.as_ref(), &value.into(), &mut self.facts);
    }

    pub fn note_thing<const N: usize>(&mut self, kind: ThingKind, names: [&str; N]) {
        self.things.push(Known { kind, names: names.map(String::from).into() });
    }

    /// The size at `path`.
    pub fn mib(&self, path: &str) -> Option<u64> {
        self.facts.get(path)?.as_str()?.strip_suffix("MiB")?.parse().ok()
    }

    pub fn has(&self, group: &str) -> bool {
        self.facts.keys().any(|path| is_within(path, group))
    }
}

/// A size as [`Raw::facts`] spells it.
pub fn mib(size: u64) -> Value {
    format!("{size}MiB").into()
}

/// Takes the value at a JSON pointer out of a record, so that what is left is what no spec names.
pub fn take(record: &mut Value, pointer: &str) -> Value {
    record.pointer_mut(pointer).map(Value::take).unwrap_or_default()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The values in a tree of maps. Null and an empty list are no values.
pub fn leaves(tree: &Value) -> Leaves {
    let mut found = Leaves::new();
    collect("", tree, &mut found);
    found
}

fn collect(path: &str, value: &Value, found: &mut Leaves) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                collect(format!("{path}.{name}").trim_start_matches('.'), field, found);
            }
        }
        Value::Null => {}
        Value::Array(items) if items.is_empty() => {}
        leaf => drop(found.insert(path.into(), leaf.clone())),
    }
}

/// The paths whose values differ, with both values.
pub fn differences(before: &Leaves, after: &Leaves) -> BTreeMap<String, (Value, Value)> {
    let value = |leaves: &Leaves, path| leaves.get(path).cloned().unwrap_or_default();
    let paths = before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path));
    paths.map(|path| (path.clone(), (value(before, path), value(after, path)))).collect()
}

/// Whether `path` is `group`, or below it.
pub fn is_within(path: &str, group: &str) -> bool {
    path.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
