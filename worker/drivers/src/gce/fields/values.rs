//! Single values, from a spec into Google's records and back.

use std::sync::LazyLock;

use vmjobs_schemas::{Failure, Patch, VmSpec, spec::gce::GceSpec};

use crate::gce::{
    model::Link,
    place::{BY_ID, is_number},
};

/// The spec's `gce`, which is empty if it has none.
pub fn block(spec: &VmSpec) -> &GceSpec {
    static EMPTY: LazyLock<GceSpec> = LazyLock::new(GceSpec::default);
    spec.gce.as_ref().unwrap_or(&EMPTY)
}

/// Refuses a path that gives a project by its number, since it would never read back.
pub fn require_project_ids(spec: &VmSpec) -> Result<(), Failure> {
    let mut paths = vec![("image".to_owned(), spec.image.as_ref())];
    for (slot, disk) in &spec.disks {
        paths.push((format!("disks.{slot}.image"), disk.value().and_then(|disk| disk.image.as_ref())));
    }
    for (name, nic) in &spec.nics {
        paths.push((format!("nics.{name}.network"), nic.value().and_then(|nic| nic.network.as_ref())));
    }
    for (name, nic) in &block(spec).nics {
        let collection = nic.access_config.value().and_then(|config| config.ip_collection.as_ref());
        paths.push((format!("gce.nics.{name}.subnetwork"), nic.subnetwork.as_ref()));
        paths.push((format!("gce.nics.{name}.access_config.ip_collection"), collection));
    }
    let has_number = |given: &String| Link::from(given.clone()).project().is_some_and(is_number);
    let flawed = paths.into_iter().find(|(_, given)| given.is_some_and(has_number));
    flawed.map_or(Ok(()), |(path, _)| Err(Failure::invalid(format_args!("spec.{path}"), BY_ID)))
}

pub fn set<T, U: Clone + Into<T>>(held: &mut T, asked: Patch<&U>, default: impl Into<T>) {
    match asked {
        Patch::Absent => {}
        Patch::Null => *held = default.into(),
        Patch::Value(value) => *held = value.clone().into(),
    }
}

/// For a flag that Google may leave out while it is off.
pub fn switch(held: &mut Option<bool>, asked: Patch<bool>) {
    let wanted = asked.over(*held).unwrap_or_default();
    if wanted != held.unwrap_or_default() {
        *held = Some(wanted);
    }
}

/// The text, if it is set.
pub fn text(held: &str) -> Option<String> {
    (!held.is_empty()).then(|| held.into())
}

pub fn shown(held: &str) -> Patch<String> {
    Patch::observed(text(held))
}
