//! Where a type's JSON Schema has to say more than can be derived.

use schemars::Schema;
use serde_json::{Value, json};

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
