//! Reading and editing objects, which the simulator keeps as plain JSON.

use serde_json::{Value, json};

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

/// Applies a JSON merge patch (RFC 7386).
pub fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return *target = patch.clone() };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        if value.is_null() {
            remove(target, key);
        } else {
            merge(&mut target[key], value);
        }
    }
}

pub fn remove(object: &mut Value, key: &str) -> Option<Value> {
    object.as_object_mut()?.remove(key)
}

pub fn has_condition(object: &Value, kind: &str) -> bool {
    items(&object["status"]["conditions"]).iter().any(|it| it["type"] == kind && it["status"] == "True")
}

pub fn set_condition(object: &mut Value, kind: &str, holds: bool, reason: &str, message: &str) {
    let status = if holds { "True" } else { "False" };
    let mut conditions = items(&object["status"]["conditions"]).to_vec();
    let condition = json!({
        "type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": now(),
    });
    match conditions.iter_mut().find(|it| it["type"] == kind) {
        Some(it) if it["status"] == status && text(&it["message"]) == message => return,
        Some(it) => *it = condition,
        None => conditions.push(condition),
    }
    object["status"]["conditions"] = conditions.into();
}

pub fn remove_condition(object: &mut Value, kind: &str) {
    if let Some(Value::Array(conditions)) = object.pointer_mut("/status/conditions") {
        conditions.retain(|it| it["type"] != kind);
    }
}

const BINARY_UNITS: [&str; 5] = ["Ki", "Mi", "Gi", "Ti", "Pi"];

/// The value of a quantity such as `2Gi` or `500m`.
pub fn quantity(value: &Value) -> Option<f64> {
    let Some(written) = value.as_str() else { return value.as_f64() };
    let (number, unit) = written.split_at(written.find(char::is_alphabetic).unwrap_or(written.len()));
    let power = |units: &[&str]| units.iter().zip(1..).find(|(it, _)| **it == unit).map(|(_, power)| power);
    let factor = match unit {
        "" => 1.0,
        "m" => 1e-3,
        _ => match power(&BINARY_UNITS) {
            Some(power) => 1024f64.powi(power),
            None => 1000f64.powi(power(&["k", "M", "G", "T", "P"])?),
        },
    };
    Some(number.parse::<f64>().ok()? * factor)
}

/// Rewrites a quantity as Go does when it stores one again: `1024Mi` as `1Gi`, `2000m` as `2`.
pub fn canonicalize(value: &mut Value) {
    let Some(amount) = quantity(value).filter(|amount| amount.fract() == 0.0) else { return };
    let whole = amount as u64;
    if text(value).ends_with('i') {
        let fits = BINARY_UNITS.iter().zip(1..6).rfind(|(_, power)| whole.is_multiple_of(1 << (10 * power)));
        if let Some((unit, power)) = fits {
            *value = format!("{}{unit}", whole >> (10 * power)).into();
        }
    } else if text(value).ends_with('m') {
        *value = whole.to_string().into();
    }
}
