//! JSON Schemas, generated from the types. `schemas/json` holds the committed copies.

use schemars::{Schema, schema_for};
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

/// Takes `null` out of what a field's schema allows, and says whether it was there.
pub fn forbid_null(schema: &mut Schema) -> bool {
    let Some(keywords) = schema.as_object_mut() else { return false };
    let keyword = if keywords.contains_key("anyOf") { "anyOf" } else { "type" };
    let Some(Value::Array(choices)) = keywords.get_mut(keyword) else { return false };
    let Some(null) = choices.iter().position(|choice| choice == "null" || choice["type"] == "null") else {
        return false;
    };
    choices.remove(null);
    match choices.as_slice() {
        [Value::Object(only)] => {
            let only = only.clone();
            keywords.remove(keyword);
            keywords.extend(only);
        }
        [only] => keywords[keyword] = only.clone(),
        _ => {}
    }
    true
}

/// For an `Option` in a spec, which may be left out and has no default for `null` to restore.
pub(crate) fn not_resettable(schema: &mut Schema) {
    forbid_null(schema);
}

/// Adds an enum's `#[serde(alias)]`es, which schemars leaves out.
pub(crate) fn also_spelled(aliases: &'static [&'static str]) -> impl Fn(&mut Schema) {
    move |schema| {
        let variants =
            schema.get_mut("oneOf").and_then(Value::as_array_mut).expect("its variants are described");
        variants.push(json!({"description": "Another spelling.", "type": "string", "enum": aliases}));
    }
}

/// Adds a field's `#[serde(alias)]`, likewise.
pub(crate) fn also_named(field: &'static str, alias: &'static str) -> impl Fn(&mut Schema) {
    move |schema| {
        let fields = schema.get_mut("properties").expect("it is a struct");
        fields[alias] = fields[field].clone();
        fields[alias]["description"] = format!("Another name for `{field}`.").into();
    }
}
