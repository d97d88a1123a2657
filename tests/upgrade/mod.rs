//! What earlier releases stored, sent and were given must work with today's code. `v1/` holds samples of the
//! formats of version 1. They are never edited: a new version gets a folder of its own.

mod beside_release_1;
mod documents;
mod migration;
mod record;
mod resume;
mod rolling;
mod snapshot;

use std::path::PathBuf;

fn samples(version: u32) -> PathBuf {
    vmjobs_tests::needs::repository().join(format!("tests/upgrade/v{version}"))
}

/// The values in a sample of version 1, one a line.
fn lines<T: serde::de::DeserializeOwned>(name: &str) -> Vec<T> {
    let text = std::fs::read_to_string(samples(1).join(name)).unwrap();
    let values: Vec<_> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!values.is_empty(), "{name} is empty");
    values
}
