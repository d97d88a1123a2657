//! What a running worker cannot change.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};
use vmjobs_schemas::Problem;

use super::Config;

/// The top-level settings as they were written, which may be secrets.
#[derive(Debug, Default)]
pub(super) struct Fixed(BTreeMap<String, SecretString>);

impl Fixed {
    pub fn of(settings: &Map<String, Value>) -> Self {
        let fixed = settings.iter().filter(|(name, _)| *name != "schedules");
        Self(fixed.map(|(name, value)| (name.clone(), value.to_string().into())).collect())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(ExposeSecret::expose_secret)
    }
}

impl Config {
    /// Whether a worker that has the `earlier` settings can take these up as it runs.
    pub fn check_may_follow(&self, earlier: &Self) -> Result<(), Problem> {
        let (ours, theirs) = (&self.fixed, &earlier.fixed);
        if let Some(name) =
            ours.0.keys().chain(theirs.0.keys()).find(|name| ours.get(name) != theirs.get(name))
        {
            return Err(Problem::new("a change to this takes a restart").within(name));
        }
        // A file that was cut short must not open the worker to everybody.
        if self.clients.is_empty() && !earlier.clients.is_empty() {
            return Err(Problem::at("clients", "removing every client takes a restart"));
        }
        Ok(())
    }
}
