//! Reading a table of settings, in which any secret may come from a file or the environment.

use std::{fmt, path::PathBuf};

use secrecy::SecretString;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure, Problem};

/// Reads `table` as a `T`. A [`Secret`] field `token` is also filled by `token_file` or `token_env`.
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

/// A password, token or key.
#[derive(Clone)]
pub struct Secret(Source);

#[derive(Clone)]
enum Source {
    Fixed(SecretString),
    File(PathBuf),
}

impl Secret {
    /// The secret as it is now. A file is read each time, so that it can be rotated at any moment.
    pub fn get(&self) -> Result<SecretString, Fault> {
        match &self.0 {
            Source::Fixed(secret) => Ok(secret.clone()),
            Source::File(path) => {
                read(path).map_err(|cause| Fault::Down(Failure::new(Code::Unauthorized, cause)))
            }
        }
    }
}

fn read(path: &std::path::Path) -> Result<SecretString, String> {
    let unreadable = |cause: &dyn fmt::Display| format!("cannot read {}: {cause}", path.display());
    let bytes = std::fs::read(path).map_err(|error| unreadable(&error))?;
    match vmjobs_schemas::decode_text(&bytes).map_err(|problem| unreadable(&problem))?.trim() {
        "" => Err(unreadable(&"the file is empty")),
        text => Ok(text.into()),
    }
}

impl From<&str> for Secret {
    fn from(secret: &str) -> Self {
        Self(Source::Fixed(secret.into()))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(vmjobs_schemas::Sensitive::HIDDEN)
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        let source = match (written.as_str(), written["file"].as_str(), written["env"].as_str()) {
            (Some(secret), ..) => Ok(Source::Fixed(secret.into())),
            (_, Some(path), _) => read(path.as_ref()).map(|_| Source::File(path.into())),
            (.., Some(variable)) => std::env::var(variable)
                .map(|secret| Source::Fixed(secret.trim().into()))
                .map_err(|_| format!("the environment variable {variable} is not set")),
            _ => Err("expected text in quotes".to_owned()),
        };
        source.map(Self).map_err(serde::de::Error::custom)
    }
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
