//! A cluster's objects as JSON, from which another simulator can carry on.
//!
//! Samples of earlier releases hold this form, so a field may be added but never changed or required.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::object::{name, text};
use super::store::Store;
use super::{Cluster, World};
use crate::lock;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Saved {
    /// By kind, and then by `namespace/name`.
    objects: BTreeMap<String, BTreeMap<String, Value>>,
    revision: u64,
    contents: HashMap<String, Value>,
}

impl Cluster {
    /// The objects as they are now. Those of a real API server cannot be saved.
    pub async fn save(&self) -> anyhow::Result<Value> {
        let state = self.state.lock().await;
        let Store::Memory(memory) = &state.store else { bail!("a real API server cannot be saved") };
        let contents = state.platform.contents().map(|contents| lock(contents).clone()).unwrap_or_default();
        let mut saved = Saved { revision: memory.revision, contents, ..Saved::default() };
        for ((kind, namespace, name), object) in &memory.objects {
            let of_kind = saved.objects.entry(kind.name.to_owned()).or_default();
            of_kind.insert(format!("{namespace}/{name}"), object.clone());
        }
        Ok(json!(saved))
    }

    /// Replaces them with what [`save`](Self::save) gave. The controllers take up their tasks again after
    /// the next write, or when they are [unfrozen](Self::freeze).
    pub async fn restore(&self, saved: &Value) -> anyhow::Result<()> {
        let saved = Saved::deserialize(saved)?;
        let state = &mut *self.state.lock().await;
        let Store::Memory(memory) = &mut state.store else { bail!("a real API server cannot be restored") };
        (memory.objects, memory.revision) = (BTreeMap::new(), saved.revision);
        (state.world, state.underway) = (World::default(), Default::default());
        for (kind, objects) in saved.objects {
            let known = state.kinds.iter().find(|known| known.name == kind);
            let kind = *known.with_context(|| format!("there is no kind {kind}"))?;
            for object in objects.into_values() {
                let (namespace, name) = (text(&object["metadata"]["namespace"]), name(&object));
                state.world.set(kind, namespace, name, Some(object.clone()));
                memory.objects.insert((kind, namespace.to_owned(), name.to_owned()), object.clone());
            }
        }
        if let Some(contents) = state.platform.contents() {
            *lock(contents) = saved.contents;
        }
        Ok(())
    }
}
