//! What a running worker cannot change.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};
use vmjobs_schemas::Problem;

/// The top-level settings as they were written, which may be secrets.
#[derive(Debug, Default)]
pub(super) struct Fixed(BTreeMap<String, SecretString>);

impl Fixed {
    pub fn of(settings: &Map<String, Value>) -> Self {
        let fixed = settings.iter().filter(|(name, _)| *name != "schedules");
        Self(fixed.map(|(name, value)| (name.clone(), value.to_string().into())).collect())
    }

    pub fn check_same_as(&self, other: &Self) -> Result<(), Problem> {
        match self.0.keys().chain(other.0.keys()).find(|name| self.get(name) != other.get(name)) {
            Some(name) => Err(Problem::new("a change to this takes a restart").within(name)),
            None => Ok(()),
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(ExposeSecret::expose_secret)
    }
}
