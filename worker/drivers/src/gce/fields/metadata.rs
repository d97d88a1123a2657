//! `gce.metadata`, `gce.partner_metadata`, and `cloud_init`, which is the keys `ssh-keys` and `user-data`.
//!
//! Their values are read, and so are compared like any other. But they are secrets: a state shows none, and a
//! result says only which keys have changed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use vmjobs_engine::change;
use vmjobs_schemas::{Change, Failure, Patch, Sensitive, VmSpec};

use super::{login, values::block};
use crate::gce::{
    model::{Instance, difference},
    seen::Related,
};

const MOST_BYTES: usize = 512_000;

pub fn hidden_changes(held: &Instance, wanted: &Instance) -> Vec<Change> {
    hidden("metadata", &json!(held.metadata.entries()), &json!(wanted.metadata.entries()))
}

pub fn hidden_partner_changes(held: &Instance, wanted: &Instance) -> Vec<Change> {
    hidden("partner_metadata", &json!(held.partner_metadata), &json!(wanted.partner_metadata))
}

fn hidden(field: &str, held: &Value, wanted: &Value) -> Vec<Change> {
    let side = |entries: &Value, key: &str| entries.get(key).map(|_| Sensitive::HIDDEN);
    let changed = |key: &String| change(format!("gce.{field}.{key}"), side(held, key), side(wanted, key));
    difference(held, wanted).keys().map(changed).collect()
}

pub fn apply(spec: &VmSpec, related: &Related, instance: &mut Instance) -> Result<(), Failure> {
    for (namespace, entries) in &block(spec).partner_metadata {
        match entries.value() {
            Some(entries) => instance
                .partner_metadata
                .insert(namespace.clone(), json!({"entries": without_nulls(entries)})),
            None => instance.partner_metadata.remove(namespace),
        };
    }

    let held = instance.metadata.entries();
    let exposed = |value: Patch<&Sensitive>| value.map(|value| value.expose().to_owned());
    let mut asked: BTreeMap<_, _> =
        block(spec).metadata.iter().map(|(key, value)| (key.as_str(), exposed(value.as_ref()))).collect();
    let user_data = exposed(spec.cloud_init.field(|init| &init.user_data));
    for (key, value) in [("ssh-keys", ssh_keys(spec, held.get("ssh-keys"))?), ("user-data", user_data)] {
        if !value.is_absent() && asked.insert(key, value).is_some() {
            return Err(Failure::invalid(
                format_args!("spec.gce.metadata.{key}"),
                "`cloud_init` sets this too",
            ));
        }
    }
    let mut wanted = held.clone();
    for (key, value) in asked {
        match value {
            Patch::Value(value) => wanted.insert(key.into(), value),
            _ => wanted.remove(key),
        };
    }
    if wanted != held {
        login::require_keys_count(spec, &held, &wanted, &related.project_metadata)?;
        if wanted.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MOST_BYTES {
            return Err(Failure::invalid(
                "spec.gce.metadata",
                "an instance's metadata has at most 512 kB in all",
            ));
        }
        instance.metadata = wanted.into();
    }
    Ok(())
}

/// Other users' lines stay.
fn ssh_keys(spec: &VmSpec, held: Option<&String>) -> Result<Patch<String>, Failure> {
    let init = &spec.cloud_init;
    let (prefix, keys) = match (init.field(|init| &init.user), init.field(|init| &init.ssh_keys)) {
        (Patch::Absent, Patch::Absent) => return Ok(Patch::Absent),
        (Patch::Absent | Patch::Null, Patch::Null) => return Ok(Patch::Null),
        (Patch::Value(user), Patch::Null) => (format!("{user}:"), &[][..]),
        (Patch::Value(user), Patch::Value(keys)) => (format!("{user}:"), &keys[..]),
        _ => return Err(Failure::invalid("spec.cloud_init", "on GCE, `user` and `ssh_keys` go together")),
    };
    let held: Vec<_> = held.into_iter().flat_map(|keys| keys.lines()).map(String::from).collect();
    let others = held.iter().filter(|line| !line.starts_with(&prefix)).cloned();
    let lines: Vec<_> = others.chain(keys.iter().map(|key| format!("{prefix}{}", key.trim()))).collect();
    Ok(match lines.iter().collect::<BTreeSet<_>>() {
        same if same == held.iter().collect() => Patch::Absent,
        none if none.is_empty() => Patch::Null,
        _ => Patch::Value(lines.join("\n")),
    })
}

/// A merge patch cannot store a null.
fn without_nulls(fields: &Map<String, Value>) -> Value {
    let inner = |value: &Value| value.as_object().map_or_else(|| value.clone(), without_nulls);
    fields
        .iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.clone(), inner(value)))
        .collect()
}
