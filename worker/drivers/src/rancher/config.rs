//! Machine configs: whether a pool can change to one, and whether that replaces its machines.
//!
//! Rancher notes its node driver's schema in a pool once, and drops each field of a config that this schema lacks.
//! A pool of another Cluster API provider has no schema: it names that provider's machine template.

use serde_json::{Map, Value};
use vmjobs_schemas::{Code, Failure};

use super::api;
use crate::kube::object::{is_deleting, items, name, text};

const PATH: &str = "spec.machine_config";

/// The config that a pool has and the one that a job names, as far as they were read.
#[derive(Clone, Copy)]
pub struct Configs<'a> {
    pub old: Option<&'a Value>,
    pub new: Option<&'a Value>,
}

/// Whether the new config gives `pool` other machines than it has.
pub fn replaces_machines(configs: Configs<'_>, pool: &Value) -> bool {
    let (Some(old), Some(new)) = (configs.old, configs.new) else { return configs.new.is_some() };
    let schema = schema(pool);
    let used = |config| Vec::from_iter(content(config).filter(|(field, _)| has(schema.as_ref(), field)));
    let (before, after) = (used(old), used(new));
    api::is_external(&pool["machineConfigRef"])
        || before.len() != after.len()
        || before.iter().any(|field| !after.contains(field))
}

/// Rancher stores a reference to a config that it cannot use, and then generates nothing for any pool.
pub fn check(configs: Configs<'_>, cluster: &Value, old: &Value, new: &Value) -> Result<(), Failure> {
    let reference = &new["machineConfigRef"];
    if old["machineConfigRef"] == *reference {
        return Ok(());
    }
    let (schema, is_external) = (schema(old), api::is_external(reference));
    if !old.is_null()
        && old["machineConfigRef"]["kind"] != reference["kind"]
        && (schema.is_some() || is_external)
    {
        let why = "a pool keeps its provider; add a pool of the new kind, and delete this one";
        return Err(Failure::unsupported(format_args!("{PATH}.kind"), why));
    }
    let config = format!("{} {}", text(&reference["kind"]), text(&reference["name"]));
    let Some(found) = configs.new.filter(|found| !is_deleting(found)) else {
        let hint =
            if is_external { "" } else { "; Rancher deletes one that no cluster has used for an hour" };
        return Err(Failure::new(Code::NotFound, format_args!("{PATH}: {config} does not exist{hint}")));
    };
    let is_foreign = |owner: &&Value| match text(&owner["kind"]) {
        "Cluster" => owner["name"] != name(cluster),
        _ => owner["controller"] == true,
    };
    if let Some(owner) = items(&found["metadata"]["ownerReferences"]).iter().find(is_foreign)
        && !is_external
    {
        let (kind, owner) = (text(&owner["kind"]).to_lowercase(), text(&owner["name"]));
        return Err(Failure::invalid(PATH, format_args!("{config} belongs to the {kind} {owner}")));
    }
    // A field that both configs have alike is a default of the newer driver.
    let is_lost = |(field, value): &(&String, &Value)| {
        !has(schema.as_ref(), field) && configs.old.is_some_and(|old| old[*field] != **value)
    };
    match content(found).find(is_lost) {
        Some((field, _)) => Err(Failure::unsupported(
            PATH,
            format_args!(
                "Rancher would ignore `{field}` of {config}, since the pool is older than that field; add a new pool"
            ),
        )),
        None => Ok(()),
    }
}

/// The fields that Rancher keeps of the pool's configs, once it has noted them.
fn schema(pool: &Value) -> Option<Map<String, Value>> {
    let schema: Value = serde_json::from_str(text(&pool["dynamicSchemaSpec"])).ok()?;
    schema["resourceFields"].as_object().filter(|fields| !fields.is_empty()).cloned()
}

fn has(schema: Option<&Map<String, Value>>, field: &str) -> bool {
    schema.is_none_or(|fields| fields.contains_key(field))
}

/// The fields that say anything about a machine. To Rancher, an empty one is not there.
fn content(config: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let is_empty =
        |value: &Value| value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty);
    let fields = config.as_object().into_iter().flatten();
    fields.filter(move |(field, value)| {
        !["apiVersion", "kind", "metadata"].contains(&field.as_str()) && !is_empty(value)
    })
}
