//! The difference between two JSON values. Unlike a merge patch, it can set a field to null.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Fields by their JSON pointers. A list counts as one field.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Patch {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub set: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remove: Vec<String>,
}

impl Patch {
    pub fn between(old: &Value, new: &Value) -> Self {
        let mut patch = Self::default();
        patch.add(String::new(), Some(old), new);
        patch
    }

    pub fn applied_to(&self, old: &Value) -> Value {
        let mut new = old.clone();
        for (path, value) in &self.set {
            *keys(path).fold(&mut new, |place, key| &mut place[key]) = value.clone();
        }
        for path in &self.remove {
            let parent =
                path.rsplit_once('/').and_then(|(parent, _)| new.pointer_mut(parent)?.as_object_mut());
            let removed = parent.zip(keys(path).last()).and_then(|(fields, key)| fields.remove(&key));
            assert!(removed.is_some(), "the patch removes `{path}`, which is not there");
        }
        new
    }

    fn add(&mut self, path: String, old: Option<&Value>, new: &Value) {
        let below = |key: &str| format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
        match (old, new) {
            (Some(Value::Object(old)), Value::Object(new)) => {
                self.remove.extend(old.keys().filter(|key| !new.contains_key(*key)).map(|key| below(key)));
                new.iter().for_each(|(key, value)| self.add(below(key), old.get(key), value));
            }
            _ if old == Some(new) => {}
            _ => self.set.extend([(path, new.clone())]),
        }
    }
}

fn keys(path: &str) -> impl Iterator<Item = String> {
    path.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~"))
}
