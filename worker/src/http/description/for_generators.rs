//! Puts the OpenAPI document's schemas in the few forms from which generators make clients that work.
//! `job.schema.json` is the exact account of a job.

use schemars::{Schema, transform::transform_subschemas};
use serde_json::{Map, Value, json};
use vmjobs_schemas::forbid_null;

use crate::http::schemas::SCHEMAS;

/// Later releases add values to these, and a client must go on reading its results.
const GROWING_ENUMS: [&str; 2] = ["Code", "ThingKind"];

/// A generated client would send a default as if its caller had. It would also check the bounds on a VM's `state`,
/// which a platform is free to exceed.
const DROPPED_KEYWORDS: [&str; 5] = ["default", "minimum", "maximum", "maxItems", "pattern"];

pub fn adapt(schemas: Map<String, Value>) -> Value {
    let mut schemas = Value::Object(schemas);
    merge_specs(&mut schemas);
    narrow(&mut schemas);
    for value in schemas.as_object_mut().into_iter().flat_map(Map::values_mut) {
        simplify(value.try_into().expect("it is a schema"));
    }
    // With `anyOf`, `false` is taken for checks that have no fields.
    let verify = schemas["Verify"].as_object_mut().expect("a job has it");
    let choices = verify.remove("anyOf").expect("it is a choice");
    verify.insert("oneOf".into(), choices);
    for name in GROWING_ENUMS {
        let schema = schemas[name].as_object_mut().expect("an answer has it");
        let known = schema.remove("enum").expect("it is an enum");
        schema.insert("x-extensible-enum".into(), known);
    }
    schemas
}

/// Given a choice of two objects, a generated client takes the first that has no required field missing.
fn merge_specs(schemas: &mut Value) {
    let mut take = |name| schemas.as_object_mut().and_then(|all| all.remove(name)).expect("a job has a spec");
    let (mut spec, pool) = (take("VmSpec"), take("PoolSpec"));
    for (name, field) in pool["properties"].as_object().into_iter().flatten() {
        if spec["properties"].get(name).is_none() {
            spec["properties"][name] = field.clone();
            let description = field["description"].as_str().unwrap_or_default();
            spec["properties"][name]["description"] = format!("For a pool. {description}").into();
        }
    }
    spec["description"] = "A virtual machine, or a Rancher machine pool.".into();
    schemas["Spec"] = spec;
}

/// Says what the Rust types leave open.
fn narrow(schemas: &mut Value) {
    let named = |name: &str| json!({"$ref": format!("#{SCHEMAS}/{name}")});
    schemas["Report"]["properties"]["state"]["anyOf"] = json!([named("Spec"), {"type": "null"}]);
    schemas["JobView"]["properties"]["state"] = schemas["Report"]["properties"]["state"].clone();
    schemas["History"]["properties"]["state"]["anyOf"] = json!([named("Spec"), {"type": "null"}]);
    schemas["VmView"]["properties"]["state"]["$ref"] = named("Spec")["$ref"].take();
    schemas["VmView"]["properties"]["spec"]["$ref"] = named("Spec")["$ref"].take();
    schemas["ResultPage"]["properties"]["results"]["items"] = named("ResultEvent");
    // The last choice is anything at all, for the events of later releases.
    schemas["EventData"]["anyOf"].as_array_mut().expect("it is a choice").pop();
    schemas["EventData"]["description"] = "What an event says. Later releases may add other kinds.".into();
    for takes_a_number_as_text in ["Name", "Owner"] {
        schemas[takes_a_number_as_text]["type"] = "string".into();
    }
}

fn simplify(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, _| !DROPPED_KEYWORDS.contains(&keyword.as_str()));
    let is_unsigned = |format: &&mut Value| format.as_str().is_some_and(|name| name.starts_with("uint"));
    if let Some(format) = keywords.get_mut("format").filter(is_unsigned) {
        *format = "int64".into();
    }
    if let Some(only) = keywords.remove("const") {
        keywords.extend([("type".into(), "string".into()), ("enum".into(), json!([only]))]);
    }
    if let Some(Value::Array(variants)) = keywords.remove("oneOf") {
        list_variants(keywords, &variants);
    }
    // Only what a client sends refuses unknown fields.
    if keywords.get("additionalProperties") == Some(&false.into()) {
        let fields = keywords.get_mut("properties").and_then(Value::as_object_mut);
        for field in fields.into_iter().flat_map(Map::values_mut) {
            if <&mut Schema>::try_from(&mut *field).is_ok_and(forbid_null) {
                field["x-takes-null"] = true.into();
            }
        }
    }
    transform_subschemas(&mut simplify, schema);
}

/// Other spellings are left out: `TCP` and `tcp` would be one constant.
fn list_variants(keywords: &mut Map<String, Value>, variants: &[Value]) {
    let variants = || variants.iter().filter_map(|variant| Some((variant["const"].as_str()?, variant)));
    let meaning = |(name, variant): (&str, &Value)| {
        format!("\n- `{name}`: {}", variant["description"].as_str().unwrap_or_default().replace('\n', " "))
    };
    let whole = keywords.get("description").and_then(Value::as_str).unwrap_or_default();
    let description = format!("{whole}\n{}", variants().map(meaning).collect::<String>());
    keywords.insert("description".into(), description.into());
    keywords.insert("type".into(), "string".into());
    keywords.insert("enum".into(), variants().map(|(name, _)| name).collect());
}
