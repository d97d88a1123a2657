//! Reading a table of settings, in which any secret may come from a file or the environment.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use vmjobs_schemas::Problem;

/// Reads `table` as a `T`. A [`Secret`](crate::secret::Secret) field `token` is also filled by `token_file` or `token_env`.
/// Names that end in `ca_file` are plain paths.
pub fn read_settings<T: DeserializeOwned>(table: &Value) -> Result<T, Problem> {
    let Some(table) = table.as_object() else { return Err(Problem::new("expected a table")) };
    let mut folded = Map::new();
    for (name, value) in table {
        let (field, value) = match name.rsplit_once('_') {
            Some((field, source @ ("file" | "env"))) if !name.ends_with("ca_file") => {
                (field, json!({source: value}))
            }
            _ => (name.as_str(), value.clone()),
        };
        if folded.insert(field.to_owned(), value).is_some() {
            let message = format!("give only one of `{field}`, `{field}_file` and `{field}_env`");
            return Err(Problem::new(message).within(name));
        }
    }
    vmjobs_schemas::from_value(&folded.into())
}

/// A setting that is one value, or a list of at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> From<T> for OneOrMany<T> {
    fn from(one: T) -> Self {
        Self(vec![one])
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match Value::deserialize(deserializer)? {
            Value::Array(values) if values.is_empty() => Err(Problem::new("the list is empty")),
            list @ Value::Array(_) => vmjobs_schemas::from_value(&list),
            one => vmjobs_schemas::from_value(&one).map(|one| vec![one]),
        };
        values.map(Self).map_err(serde::de::Error::custom)
    }
}
