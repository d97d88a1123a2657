//! Single values, from a spec into Google's records and back.

use std::sync::LazyLock;

use vmjobs_schemas::{Patch, VmSpec, spec::gce::GceSpec};

/// The spec's `gce`, which is empty if it has none.
pub fn block(spec: &VmSpec) -> &GceSpec {
    static EMPTY: LazyLock<GceSpec> = LazyLock::new(GceSpec::default);
    spec.gce.as_ref().unwrap_or(&EMPTY)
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
