use std::fmt;

use serde::{
    Deserializer, Serialize,
    de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value, value::RawValue};

use crate::{Action, Key, Name, Owner, TargetName, job::digest::digest_of, limits, read};

/// What can still be read from a message that is not a valid job: enough to address a refusal.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Remains {
    /// The key, if there is one and it is well formed.
    pub key: Option<Key>,
    /// The owner, if it is well formed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// The target, if it is well formed.
    pub target: Option<TargetName>,
    /// The VM, if it is well formed.
    pub vm: Option<Name>,
    /// The pool, if it is well formed.
    pub pool: Option<Name>,
    /// The action, if it is a known one.
    pub action: Option<Action>,
    /// Whether it was meant as a dry run.
    pub dry_run: bool,
    /// The caller's own data, if it is within the limit.
    pub metadata: Map<String, Value>,
}

impl Remains {
    /// Nothing remains of a message that is no JSON object. One that is too large for a job may have been cut, so it
    /// is read as far as it goes.
    pub fn of(message: &[u8]) -> Self {
        let mut fields = Fields::default();
        let mut reader = serde_json::Deserializer::from_slice(read::without_bom(message));
        if let Err(error) = reader.deserialize_map(&mut fields).and_then(|()| reader.end())
            && !(error.is_eof() && message.len() > limits::JOB_BYTES)
        {
            fields = Fields::default();
        }
        let is_shallow = |metadata: &Value| limits::check_depth(metadata, limits::DEPTH - 1).is_ok();
        let metadata = fields.get::<Value>("metadata").filter(is_shallow);
        Self {
            key: fields.get("key"),
            owner: fields.get("owner"),
            target: fields.get("target"),
            vm: fields.get("vm"),
            pool: fields.get("pool"),
            action: fields.get("action"),
            dry_run: fields.get("dry_run").unwrap_or_default(),
            metadata: metadata.and_then(|metadata| metadata.as_object().cloned()).unwrap_or_default(),
        }
    }

    /// It covers only these fields, since a secret may be anywhere in the rest of the message.
    pub fn digest(&self) -> String {
        digest_of(2, &serde_json::json!(self))
    }
}

const WANTED: [&str; 8] = ["key", "owner", "target", "vm", "pool", "action", "dry_run", "metadata"];

/// The wanted fields, unparsed, so that a huge or deep message costs no memory. A doubled one is `None`.
#[derive(Default)]
struct Fields<'a>(std::collections::HashMap<String, Option<&'a RawValue>>);

impl Fields<'_> {
    fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let text = (*self.0.get(name)?)?.get();
        let value = (text.len() <= limits::METADATA_BYTES).then(|| serde_json::from_str(text))?.ok()?;
        read::from_value(&value).ok()
    }
}

impl<'de> Visitor<'de> for &mut Fields<'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a job")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        while let Some(name) = access.next_key::<String>()? {
            if WANTED.contains(&name.as_str()) {
                let value = access.next_value()?;
                self.0.entry(name).and_modify(|doubled| *doubled = None).or_insert(Some(value));
            } else {
                access.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}
