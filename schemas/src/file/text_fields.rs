//! Which fields of a job take text. The job's JSON Schema says, so a new field needs nothing here.

use std::sync::LazyLock;

use serde_json::Value;

static JOB: LazyLock<Value> = LazyLock::new(crate::job_schema);

/// Whether the field at `path` takes text. An unknown field does not, and nor does a free-form one.
pub(super) fn is_text_field(path: &[String]) -> bool {
    takes_text(&JOB, path)
}

fn takes_text(schema: &Value, path: &[String]) -> bool {
    let directly = match path.split_first() {
        Some((part, rest)) => inner(schema, part).is_some_and(|inner| takes_text(inner, rest)),
        None => schema["type"] == "string" || list(&schema["type"]).any(|kind| kind == "string"),
    };
    directly || alternatives(schema).any(|other| takes_text(other, path))
}

/// The schema of a struct's field, a map's entry or a list's item.
fn inner<'a>(schema: &'a Value, part: &str) -> Option<&'a Value> {
    schema["properties"]
        .get(part)
        .or_else(|| schema.get("additionalProperties"))
        .or_else(|| schema.get("items"))
}

fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    let referred = schema["$ref"].as_str().and_then(|reference| JOB.pointer(reference.strip_prefix('#')?));
    referred.into_iter().chain(list(&schema["anyOf"])).chain(list(&schema["oneOf"]))
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
