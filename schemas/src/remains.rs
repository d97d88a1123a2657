use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value, value::RawValue};

use crate::{Action, Key, Name, TargetName, job::digest::digest_of, limits, read};

/// What can still be read from a message that is not a valid job: enough to address a refusal.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Remains {
    /// The key, without which there is nobody to answer.
    pub key: Key,
    /// A digest of the message's bytes.
    pub digest: String,
    /// The target, if it is well formed.
    pub target: Option<TargetName>,
    /// The VM, if it is well formed.
    pub vm: Option<Name>,
    /// The pool, if it is well formed.
    pub pool: Option<Name>,
    /// The action, if it is a known one.
    pub action: Option<Action>,
    /// The caller's own data, if it is within the limit.
    pub metadata: Map<String, Value>,
}

impl Remains {
    /// `None` unless the message is a JSON object with one well-formed `key`.
    pub fn of(message: &[u8]) -> Option<Self> {
        let fields: Fields<'_> = serde_json::from_slice(read::without_bom(message)).ok()?;
        let is_shallow = |metadata: &Value| limits::check_depth(metadata, limits::DEPTH - 1).is_ok();
        let metadata = fields.get::<Value>("metadata").filter(is_shallow);
        Some(Self {
            key: fields.get("key")?,
            digest: digest_of(message),
            target: fields.get("target"),
            vm: fields.get("vm"),
            pool: fields.get("pool"),
            action: fields.get("action"),
            metadata: metadata.and_then(|metadata| metadata.as_object().cloned()).unwrap_or_default(),
        })
    }
}

const WANTED: [&str; 6] = ["key", "target", "vm", "pool", "action", "metadata"];

/// The wanted fields, unparsed, so that a huge or deep message costs no memory. A doubled one is `None`.
struct Fields<'a>(std::collections::HashMap<String, Option<&'a RawValue>>);

impl Fields<'_> {
    fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let text = (*self.0.get(name)?)?.get();
        let value = (text.len() <= limits::METADATA_BYTES).then(|| serde_json::from_str(text))?.ok()?;
        read::from_value(&value).ok()
    }
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Default::default()))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a job")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Self, A::Error> {
        while let Some(name) = access.next_key::<String>()? {
            if WANTED.contains(&name.as_str()) {
                let value = access.next_value()?;
                self.0.entry(name).and_modify(|doubled| *doubled = None).or_insert(Some(value));
            } else {
                access.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}
