//! JSON Schemas, generated from the types. `schemas/json` holds the committed copies.

use schemars::schema_for;
use serde_json::{Value, json};

use crate::{Event, Job};

/// The whole job format, `spec` and `params` included.
pub fn job_schema() -> Value {
    let mut schema = schema_for!(Job).to_value();
    let subject = |name: &str, spec: &str| {
        let spec = json!({"anyOf": [{"$ref": format!("#/$defs/{spec}")}, {"type": "null"}]});
        json!({"required": [name], "properties": {name: {"$ref": "#/$defs/Name"}, "spec": spec}})
    };
    schema["oneOf"] = json!([subject("vm", "VmSpec"), subject("pool", "PoolSpec")]);
    schema
}

/// The format of every event.
pub fn event_schema() -> Value {
    schema_for!(Event).to_value()
}
