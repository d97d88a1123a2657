//! Small types that the tables of the configuration use.

use std::{fmt::Display, num::NonZeroU32};

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;
use vmjobs_schemas::TargetName;

/// The name of a client's or a webhook's table, which follows the same rule as a target's.
pub type TableName = TargetName;

pub const fn count(number: u32) -> NonZeroU32 {
    NonZeroU32::new(number).expect("a default is not zero")
}

/// Who makes sure that Redis's data outlives its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RedisDurability {
    /// Redis does, with an append-only file or a replica, and a worker checks that as it starts.
    Checked,
    /// Something that a worker cannot see, such as a managed service's own log.
    External,
}

/// A list in which `*` stands for every value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope<T> {
    Every,
    Only(Vec<T>),
}

impl<T: Display> Scope<T> {
    pub(super) fn every() -> Self {
        Self::Every
    }

    pub(super) fn nothing() -> Self {
        Self::Only(Vec::new())
    }

    /// `None` is every value.
    pub fn names(&self) -> Option<Vec<String>> {
        match self {
            Self::Every => None,
            Self::Only(values) => Some(values.iter().map(ToString::to_string).collect()),
        }
    }

    pub fn includes(&self, name: &str) -> bool {
        match self {
            Self::Every => true,
            Self::Only(values) => values.iter().any(|value| value.to_string() == name),
        }
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Scope<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Vec::<String>::deserialize(deserializer)?;
        let named = written.iter().filter(|name| *name != "*");
        let values = named.map(|name| vmjobs_schemas::from_value(&Value::from(name.as_str())));
        let values: Vec<T> = values.collect::<Result<_, _>>().map_err(serde::de::Error::custom)?;
        Ok(if values.len() < written.len() { Self::Every } else { Self::Only(values) })
    }
}
