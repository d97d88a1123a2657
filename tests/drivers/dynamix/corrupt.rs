//! Odd input for the parsers of specs and replies. The GCE tests use it too.

use fastrand::Rng;
use serde_json::{Value, json};

/// Puts something odd in place of one value, at any depth.
pub fn corrupt(value: &mut Value, rng: &mut Rng) {
    let children: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    match rng.choice(children).filter(|_| rng.u8(..8) > 0) {
        Some(child) => corrupt(child, rng),
        None => {
            *value = rng
                .choice([
                    json!(null),
                    json!(-1),
                    json!(0),
                    json!(u64::MAX),
                    json!(""),
                    json!("ü/.."),
                    json!([[]]),
                    json!({}),
                ])
                .unwrap()
        }
    }
}
