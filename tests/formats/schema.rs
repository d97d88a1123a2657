//! `job.schema.json` and the product agree on every field's names, on its words, and on whether it takes `null`.

use std::{collections::BTreeSet, sync::LazyLock};

use serde_json::{Value, json};
use vmjobs_schemas::{Job, Problem, job_schema};

static ROOT: LazyLock<Value> = LazyLock::new(job_schema);

/// No name is near enough to be suggested, so the refusal lists them all.
const NONSENSE: &str = "!";

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The schema, or its first choice.
fn resolved(schema: &'static Value) -> &'static Value {
    let referred = schema["$ref"].as_str().map(|reference| ROOT.pointer(&reference[1..]).unwrap());
    referred.or(list(&schema["anyOf"]).next()).map_or(schema, resolved)
}

fn words(schema: &Value) -> Vec<&str> {
    let spellings =
        list(&schema["oneOf"]).flat_map(|variant| list(&variant["enum"]).chain([&variant["const"]]));
    spellings.filter_map(Value::as_str).collect()
}

/// The least that has the right type.
fn sample(schema: &'static Value) -> Value {
    let schema = resolved(schema);
    let field =
        |name: &Value| name.as_str().map(|name| (name.to_owned(), sample(&schema["properties"][name])));
    match list(&schema["type"]).next().unwrap_or(&schema["type"]).as_str() {
        Some("object") => list(&schema["required"]).filter_map(field).collect(),
        Some("array") => json!([]),
        Some("integer") => json!(1),
        _ => words(schema).first().copied().unwrap_or("x").into(),
    }
}

/// Holds the product against the schema at one place in a job, and at each below it. `refusal` reads a job that has
/// its argument in that place.
fn compare(
    schema: &'static Value,
    path: &str,
    refusal: &dyn Fn(Value) -> Option<Problem>,
    faults: &mut Vec<String>,
) {
    let schema = resolved(schema);
    let mut expect = |nonsense: Value, in_schema: BTreeSet<&str>| {
        let message = refusal(nonsense).map(|problem| problem.message).unwrap_or_default();
        let taken: BTreeSet<_> = message.rsplit("expected one of: ").next().unwrap().split(", ").collect();
        if taken != in_schema {
            faults.push(format!("{path}: the product takes {taken:?}, and the schema {in_schema:?}"));
        }
    };
    if !words(schema).is_empty() {
        expect(NONSENSE.into(), words(schema).into_iter().collect());
    }
    if let Some(fields) = schema["properties"].as_object() {
        expect(json!({NONSENSE: 1}), fields.keys().map(String::as_str).collect());
    }
    if let Some(item) = schema.get("items") {
        compare(item, &format!("{path}.0"), &|value| refusal(json!([value])), faults);
    }
    let named =
        schema["properties"].as_object().into_iter().flatten().map(|(name, field)| (name.as_str(), field));
    let entry =
        schema.get("additionalProperties").filter(|entry| entry.is_object()).map(|entry| ("x", entry));
    // The test gives these itself.
    for (name, field) in
        named.chain(entry).filter(|(name, _)| !path.is_empty() || !["vm", "spec"].contains(name))
    {
        let path = format!("{path}.{name}");
        let refusal = |value| {
            let mut group = sample(schema);
            group[name] = value;
            refusal(group)
        };
        let is_refused = refusal(Value::Null).is_some_and(|problem| {
            format!(".{}", problem.path.join(".")) == path && !problem.message.contains("required")
        });
        let takes_null = list(&field["type"]).any(|kind| kind == "null")
            || list(&field["anyOf"]).any(|choice| choice["type"] == "null");
        if is_refused == takes_null {
            faults.push(format!(
                "{path}: null is {} by the product alone",
                if takes_null { "refused" } else { "taken" }
            ));
        }
        compare(field, &path, &refusal, faults);
    }
}

#[test]
fn the_schema_takes_the_names_words_and_nulls_that_the_product_takes() {
    let mut faults = Vec::new();
    let whole = |mut job: Value| {
        job["vm"] = "web-1".into();
        Job::from_value(job).err()
    };
    compare(&ROOT, "", &whole, &mut faults);
    for (subject, spec) in [("vm", "VmSpec"), ("pool", "PoolSpec")] {
        let job =
            |spec| json!({"key": "k", "target": "lab", subject: "a/b", "action": "update", "spec": spec});
        compare(&ROOT["$defs"][spec], ".spec", &|spec| Job::from_value(job(spec)).err(), &mut faults);
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
