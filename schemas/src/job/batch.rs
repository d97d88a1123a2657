//! A rollout's settings.

use std::{borrow::Cow, num::NonZeroU32};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, Error as _},
};
use serde_json::Value;

use crate::{BatchId, Name, read};

/// A rollout. Every job of one batch gives the same settings.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Batch {
    /// Names the batch.
    pub id: BatchId,
    /// How many of its jobs may run at once.
    pub max_parallel: Option<NonZeroU32>,
    /// The batch pauses once this many jobs have failed or are in doubt. By default 3 if any of its jobs
    /// interrupts or destroys, and otherwise `none`.
    pub max_failures: Option<Limit<NonZeroU32>>,
    /// On how many VMs all of its jobs must succeed before the rest start. It pauses if one of them fails. By
    /// default 1 if any of its jobs interrupts or destroys, and otherwise `none`.
    pub canary: Option<Limit<u32>>,
    /// A label. Two VMs that have the same value of it are never changed at once.
    pub one_per_label: Option<Name>,
}

impl Batch {
    /// A batch with the default limits.
    pub fn new(id: BatchId) -> Self {
        Self { id, max_parallel: None, max_failures: None, canary: None, one_per_label: None }
    }
}

/// A number, or the word `none`. Unlike `null`, that word switches a default off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit<T> {
    /// `none`.
    Off,
    /// This many.
    At(T),
}

const OFF: &str = "none";

impl<T: Serialize> Serialize for Limit<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Off => serializer.serialize_str(OFF),
            Self::At(number) => number.serialize(serializer),
        }
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Limit<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        if value == OFF {
            return Ok(Self::Off);
        }
        let refuse = |problem| D::Error::custom(format_args!("{problem}; for no limit, write `{OFF}`"));
        read::from_value(&value).map(Self::At).map_err(refuse)
    }
}

impl<T: JsonSchema> JsonSchema for Limit<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Limit_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<T>(), {"const": OFF}]})
    }
}
