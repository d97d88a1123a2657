//! The libraries' generated files, and their versions.

use std::collections::BTreeMap;

use vmjobs_tests::{made::assert_current, needs::repository};

use super::rig::{command, tools};
use crate::api::rig::output_of;

#[tokio::test]
async fn the_types_and_the_blocking_client_are_current() {
    let Some(tools) = tools() else { return };
    let mut generate = command(tools.join("venv/bin/python"), &repository());
    let made = output_of(generate.arg("tests/libraries/generate.py")).await;
    let files: BTreeMap<String, String> = serde_json::from_str(&made).unwrap();
    assert_eq!(files.len(), 3);
    files.into_iter().for_each(|(path, text)| assert_current(&path, |_| text));
}

#[test]
fn the_packages_have_the_workers_version() {
    let read = |path| std::fs::read_to_string(repository().join("producer").join(path)).unwrap();
    let python: toml::Table = read("python/pyproject.toml").parse().unwrap();
    let typescript: serde_json::Value = serde_json::from_str(&read("typescript/package.json")).unwrap();
    let versions = [python["project"]["version"].as_str(), typescript["version"].as_str()];
    assert_eq!(versions, [Some(env!("CARGO_PKG_VERSION")); 2]);
}
