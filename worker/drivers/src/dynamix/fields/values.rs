//! Conversions that several fields share.

use std::sync::LazyLock;

use serde::de::DeserializeOwned;
use serde_json::Value;
use vmjobs_schemas::{Failure, Name, Patch, VmSpec, spec::dynamix::DynamixSpec};

pub fn block(spec: &VmSpec) -> &DynamixSpec {
    static EMPTY: LazyLock<DynamixSpec> = LazyLock::new(DynamixSpec::default);
    spec.dynamix.as_ref().unwrap_or(&EMPTY)
}

/// The value that a field is to have, with null as its default. `None` leaves it alone.
pub fn or_default<T: Clone + Default>(field: &Patch<T>) -> Option<T> {
    (!field.is_absent()).then(|| field.value().cloned().unwrap_or_default())
}

/// `path` is the field's in the spec.
pub fn image_id(path: &str, image: &str) -> Result<u64, Failure> {
    image
        .parse()
        .map_err(|_| Failure::invalid(format_args!("spec.{path}"), "expected the numeric id of an image"))
}

/// The refusal of the field at `path` by a platform that lacks its wire name.
pub fn not_shown(path: &str, name: &str) -> Failure {
    Failure::unsupported(
        format_args!("spec.{path}"),
        format_args!("this platform shows no `{name}`, so it would not honour it; it needs platform 4"),
    )
}

/// Whether a spec could have this as a disk's or a label's name.
pub fn is_name(name: &str) -> bool {
    name.parse::<Name>().is_ok()
}

/// The value as a spec has it, or nothing if a spec could not.
pub fn typed<T: DeserializeOwned>(value: Value) -> Patch<T> {
    Patch::observed(serde_json::from_value(value).ok())
}

pub fn text(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}
