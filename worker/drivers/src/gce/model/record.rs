//! What all of Google's records have in common.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

/// The label that says which job made a resource. A spec neither shows nor sets it.
pub const JOB_LABEL: &str = "vmjobs-job";
/// The label that ties a disk's snapshot, or a backup, to its instance.
pub const INSTANCE_LABEL: &str = "vmjobs-instance";
/// The label of a disk's snapshot that gives its instance's name, by which it is found once that is deleted.
pub const NAME_LABEL: &str = "vmjobs-name";
/// The label of a new disk that holds the id of the old one, if the job is to delete that afterwards.
pub const REPLACES_LABEL: &str = "vmjobs-replaces";

/// Declares records in Google's JSON. Google shows an unset field as missing or empty, and both are the type's
/// default here, which is left out when it is written.
macro_rules! records {
    ($($(#[$doc:meta])* pub struct $name:ident { $($(#[$attribute:meta])* pub $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $(
                $(#[$attribute])*
                #[serde(deserialize_with = "super::record::lenient")]
                #[serde(skip_serializing_if = "super::record::is_unset")]
                pub $field: $type,
            )*
            /// The fields that this release has no use for.
            #[serde(flatten)]
            pub rest: serde_json::Map<String, serde_json::Value>,
        }
    )*};
}
pub(super) use records;

records! {
    /// An instance, a disk, a snapshot or a machine image.
    pub struct Resource {
        pub name: String,
        pub status: String,
        pub labels: BTreeMap<String, String>,
        /// A disk has these once it has been attached.
        pub users: Vec<String>,
        pub last_attach_timestamp: String,
    }
}

pub fn parse<T: DeserializeOwned + Default>(reply: &Value) -> T {
    T::deserialize(reply).unwrap_or_default()
}

/// The fields in which `after` differs from `before`, with null for those that it lacks.
pub fn difference<T: Serialize>(before: &T, after: &T) -> Map<String, Value> {
    let [before, after] = [before, after].map(|record| parse::<Map<_, _>>(&json!(record)));
    let changed = before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key));
    changed.map(|key| (key.clone(), after.get(key).cloned().unwrap_or_default())).collect()
}

/// The object `base`, with a [`difference`] applied.
pub fn overlay(base: &Value, changes: &Map<String, Value>) -> Value {
    let mut fields: Map<_, _> = parse(base);
    fields.extend(changes.clone());
    fields.retain(|_, value| !value.is_null());
    fields.into()
}

/// Applies a [`difference`].
pub fn patch<T: Serialize + DeserializeOwned + Default>(record: &mut T, changes: &Map<String, Value>) {
    *record = parse(&overlay(&json!(record), changes));
}

pub(super) fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    field: D,
) -> Result<T, D::Error> {
    Value::deserialize(field).map(|value| parse(&value))
}

pub(super) fn is_unset<T: Default + PartialEq>(field: &T) -> bool {
    *field == T::default()
}
