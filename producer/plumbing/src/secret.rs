//! Passwords, tokens and keys, which are written in place, in a file or in the environment, and never shown.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use secrecy::SecretString;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A password, token or key. [`read_settings`](crate::settings::read_settings) fills it from any of its sources.
#[derive(Clone)]
pub struct Secret(Source);

#[derive(Clone)]
enum Source {
    Fixed(SecretString),
    File(PathBuf),
}

/// A secret's file is missing, empty or not text. The message holds nothing of its contents.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot read {}: {reason}", path.display())]
pub struct UnreadableSecret {
    path: PathBuf,
    reason: String,
}

impl Secret {
    /// Whatever `path` holds when it is read.
    pub fn in_file(path: impl Into<PathBuf>) -> Self {
        Self(Source::File(path.into()))
    }

    /// The secret as it is now. A file is read each time, so that it can be rotated at any moment.
    pub fn read(&self) -> Result<SecretString, UnreadableSecret> {
        match &self.0 {
            Source::Fixed(secret) => Ok(secret.clone()),
            Source::File(path) => read_file(path),
        }
    }
}

/// The secret in a file, without the white space around it.
pub fn read_file(path: &Path) -> Result<SecretString, UnreadableSecret> {
    let unreadable =
        |reason: &dyn fmt::Display| UnreadableSecret { path: path.into(), reason: reason.to_string() };
    let bytes = std::fs::read(path).map_err(|error| unreadable(&error))?;
    match vmjobs_schemas::decode_text(&bytes).map_err(|problem| unreadable(&problem))?.trim() {
        "" => Err(unreadable(&"the file is empty")),
        text => Ok(text.into()),
    }
}

/// Whether a URL's login holds a character that ends the host. Part of the password would then be read as an
/// address, which errors do show.
pub fn has_unescaped_login(url: &str) -> bool {
    let login = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    login.is_some_and(|(login, _)| login.contains(['/', '?', '#']))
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
            (_, Some(path), _) => {
                read_file(path.as_ref()).map(|_| Source::File(path.into())).map_err(|error| error.to_string())
            }
            (.., Some(variable)) => std::env::var(variable)
                .map(|secret| Source::Fixed(secret.trim().into()))
                .map_err(|_| format!("the environment variable {variable} is not set")),
            _ => Err("expected text in quotes".to_owned()),
        };
        source.map(Self).map_err(serde::de::Error::custom)
    }
}
