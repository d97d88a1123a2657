//! What every Kubernetes object has.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use vmjobs_schemas::{Size, spec::kubevirt::Cpus};

use super::record::record;
use crate::kube::quantity::{read_cpus, read_size, write_cpus, write_size};

/// Labels or annotations.
pub type Texts = BTreeMap<String, String>;

/// A group of which only the presence matters to the driver.
pub type Opaque = Map<String, Value>;

record! {
    pub struct Metadata {
        name: String,
        namespace: String,
        uid: String,
        version: String as "resourceVersion",
        generation: u64,
        created: String as "creationTimestamp",
        deleted: Option<String> as "deletionTimestamp",
        labels: Texts,
        annotations: Texts,
        owners: Vec<Owner> as "ownerReferences",
        finalizers: Vec<String>,
    }

    pub struct Owner {
        api_version: String as "apiVersion",
        kind: String,
        name: String,
        uid: String,
        controller: bool,
    }

    pub struct Reference {
        name: String,
    }

    pub struct Condition {
        kind: String as "type",
        status: String,
        reason: String,
        message: String,
        changed: String as "lastTransitionTime",
        probed: String as "lastProbeTime",
    }
}

impl Metadata {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn is_deleting(&self) -> bool {
        self.deleted.is_some()
    }

    /// Whether the garbage collector deletes the object when the one with this uid goes.
    pub fn goes_with(&self, uid: &str) -> bool {
        !self.owners.is_empty() && self.owners.iter().all(|owner| owner.uid == uid)
    }
}

impl Reference {
    pub fn to(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

impl Condition {
    /// What it has to say.
    pub fn explanation(&self) -> Option<String> {
        given(&self.message).or_else(|| given(&self.reason))
    }

    pub fn since(&self) -> Option<Timestamp> {
        self.changed.parse().or_else(|_| self.probed.parse()).ok()
    }
}

/// Something that the cluster has run into, and will keep retrying.
#[derive(Clone)]
pub struct Trouble {
    pub why: String,
    /// When it began, if the cluster says.
    pub since: Option<Timestamp>,
}

impl From<String> for Trouble {
    fn from(why: String) -> Self {
        Self { why, since: None }
    }
}

impl From<&Condition> for Trouble {
    fn from(condition: &Condition) -> Self {
        Self { why: condition.explanation().unwrap_or(condition.kind.clone()), since: condition.since() }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn holding(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind && condition.status == "True")
    }

    pub fn failing(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind && condition.status == "False")
    }

    pub fn hold(&self, kind: &str) -> bool {
        self.holding(kind).is_some()
    }

    pub fn set(&mut self, kind: &str, holds: bool) {
        self.0.retain(|condition| condition.kind != kind);
        let condition = Condition { kind: kind.to_owned(), status: "True".to_owned(), ..Default::default() };
        self.0.extend(holds.then_some(condition));
    }
}

/// An amount in the cluster's own spelling, such as `2Gi` or `500m`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Quantity(Value);

impl Quantity {
    pub fn of_size(size: &Size) -> Self {
        Self(write_size(size))
    }

    pub fn of_cpus(cpus: &Cpus) -> Self {
        Self(write_cpus(cpus))
    }

    pub fn size(&self) -> Option<Size> {
        read_size(&self.0)
    }

    pub fn cpus(&self) -> Option<Cpus> {
        read_cpus(&self.0)
    }
}

pub fn size_of(quantity: &Option<Quantity>) -> Option<Size> {
    quantity.as_ref()?.size()
}

/// Text that is empty is unset, as it is to Go.
pub fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

/// An item of a list that is keyed by name.
pub trait Named {
    fn name(&self) -> &str;
}

pub fn find<'a, T: Named>(list: &'a [T], name: &str) -> Option<&'a T> {
    list.iter().find(|item| item.name() == name)
}

/// Replaces the item of this name, or appends `item`, or with `None` removes it. The others stay where they are.
pub fn put<T: Named>(list: &mut Vec<T>, name: &str, item: Option<T>) {
    match (list.iter().position(|item| item.name() == name), item) {
        (Some(position), Some(item)) => list[position] = item,
        (Some(position), None) => drop(list.remove(position)),
        (None, item) => list.extend(item),
    }
}
