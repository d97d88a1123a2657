//! The edits (RFC 6902) that a clone makes to its copy before the cluster stores that.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A path is a JSON pointer.
#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum JsonPatch {
    /// Sets a field of an object, whether or not it is there, or inserts an item into a list.
    Add { path: String, value: Value },
    /// Replaces an item of a list.
    Replace { path: String, value: Value },
    /// Removes an item of a list.
    Remove { path: String },
    /// Fails the whole unless this is so.
    Test { path: String, value: String },
}

impl JsonPatch {
    /// The same edit as texts that a restore's webhook takes. That splits each at every `,` and wants one `:` in
    /// every piece. So a container is put in empty and then filled, and strings have both characters as escapes.
    pub fn texts(&self) -> Vec<String> {
        let mut texts = Vec::new();
        match self {
            Self::Add { path, value } => spell("add", path, value, &mut texts),
            Self::Replace { path, value } => spell("replace", path, value, &mut texts),
            Self::Remove { path } => {
                texts.push(format!(r#"{{"op":"remove","path":{}}}"#, escaped(&json!(path))))
            }
            Self::Test { path, value } => spell("test", path, &json!(value), &mut texts),
        }
        texts
    }

    /// `None` means that the path leads nowhere.
    pub fn apply(&self, object: &mut Value) -> Option<()> {
        match self {
            Self::Add { path, value } => {
                let (parent, key) = path.rsplit_once('/')?;
                let key = key.replace("~1", "/").replace("~0", "~");
                match object.pointer_mut(parent)? {
                    Value::Array(list) => {
                        let index = key.parse().ok().filter(|index| *index <= list.len())?;
                        list.insert(index, value.clone());
                    }
                    // Go reads a null as unset, and leaves it out.
                    Value::Object(fields) if value.is_null() => drop(fields.remove(&key)),
                    Value::Object(fields) => drop(fields.insert(key, value.clone())),
                    _ => return None,
                }
            }
            Self::Replace { path, value } => object.pointer_mut(path)?.clone_from(value),
            Self::Remove { path } => {
                object.pointer(path)?;
                let (parent, index) = path.rsplit_once('/')?;
                object.pointer_mut(parent)?.as_array_mut()?.remove(index.parse().ok()?);
            }
            Self::Test { .. } => {}
        }
        Some(())
    }
}

fn spell(op: &str, path: &str, value: &Value, texts: &mut Vec<String>) {
    let (bare, parts): (_, Vec<(String, &Value)>) = match value {
        Value::Object(fields) => {
            let token = |key: &str| key.replace('~', "~0").replace('/', "~1");
            (json!({}), fields.iter().map(|(key, field)| (token(key), field)).collect())
        }
        Value::Array(list) => {
            (json!([]), list.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect())
        }
        scalar => (scalar.clone(), Vec::new()),
    };
    texts.push(format!(r#"{{"op":"{op}","path":{},"value":{}}}"#, escaped(&json!(path)), escaped(&bare)));
    for (token, part) in parts {
        spell("add", &format!("{path}/{token}"), part, texts);
    }
}

/// Only for a scalar or an empty container, where neither character can be syntax.
fn escaped(bare: &Value) -> String {
    bare.to_string().replace(':', "\\u003a").replace(',', "\\u002c")
}
