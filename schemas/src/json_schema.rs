//! JSON Schemas, generated from the types. `schemas/json` holds the committed copies.

use schemars::schema_for;
use serde_json::{Map, Value, json};

use crate::{Action, Event, Job, SpecUse};

/// The whole job format, `spec` and `params` included.
pub fn job_schema() -> Value {
    let mut schema = schema_for!(Job).to_value();
    let subject = |name: &str, spec: &str| {
        let spec = json!({"anyOf": [{"$ref": format!("#/$defs/{spec}")}, {"type": "null"}]});
        json!({"required": [name], "properties": {name: {"$ref": "#/$defs/Name"}, "spec": spec}})
    };
    schema["oneOf"] = json!([subject("vm", "VmSpec"), subject("pool", "PoolSpec")]);
    schema["allOf"] = Action::ALL.iter().copied().map(rule_for).collect();
    schema
}

/// What a job with this action may and must hold.
fn rule_for(action: Action) -> Value {
    let taken: Map<_, _> = action.params().into_iter().map(|name| (name.to_owned(), true.into())).collect();
    // A param at its default counts as left out, as it does in `Params::given`.
    let mut params = json!({"properties": taken, "additionalProperties": {"enum": [null, false, []]}});
    let mut required = Vec::new();
    if !action.needs_one_of().is_empty() {
        let given =
            |name: &&str| json!({"required": [name], "properties": {(*name): {"not": {"type": "null"}}}});
        params["type"] = "object".into();
        params["oneOf"] = action.needs_one_of().iter().map(given).collect();
        required.push("params");
    }
    let spec = match action.spec_use() {
        SpecUse::Refused => json!({"type": "null"}),
        SpecUse::Optional => json!(true),
        SpecUse::Required => {
            required.push("spec");
            json!({"type": "object"})
        }
    };
    json!({
        "if": {"required": ["action"], "properties": {"action": {"const": action}}},
        "then": {"required": required, "properties": {"params": params, "spec": spec}},
    })
}

/// The format of every event.
pub fn event_schema() -> Value {
    schema_for!(Event).to_value()
}
