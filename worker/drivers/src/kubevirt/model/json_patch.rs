//! The edits (RFC 6902) that a clone makes to its copy before the cluster stores that.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A path is a JSON pointer with nothing in it that needs escaping.
#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum JsonPatch {
    /// Sets a field of an object, whether or not it is there.
    Add { path: String, value: Value },
    /// Replaces an item of a list.
    Replace { path: String, value: Value },
    /// Removes an item of a list.
    Remove { path: String },
    /// Fails the whole unless this is so.
    Test { path: String, value: Value },
}

impl JsonPatch {
    /// `None` means that the path leads nowhere.
    pub fn apply(&self, object: &mut Value) -> Option<()> {
        match self {
            Self::Add { path, value } => {
                let (parent, key) = path.rsplit_once('/')?;
                let fields = object.pointer_mut(parent)?.as_object_mut()?;
                match value {
                    // Go reads a null as unset, and leaves it out.
                    Value::Null => fields.remove(key),
                    value => fields.insert(key.to_owned(), value.clone()),
                };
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
