//! Where each VM was last seen, and under which name.

use std::collections::{BTreeSet, HashMap};

#[derive(Default)]
pub struct Hints {
    nodes: HashMap<u32, String>,
    /// Empty for a VM that has no name.
    names: HashMap<u32, String>,
    holders: HashMap<String, BTreeSet<u32>>,
}

impl Hints {
    pub fn node(&self, id: u32) -> Option<&str> {
        self.nodes.get(&id).map(String::as_str)
    }

    /// `None` if it was never learnt.
    pub fn name(&self, id: u32) -> Option<&str> {
        self.names.get(&id).map(String::as_str)
    }

    pub fn only_holder(&self, name: &str) -> Option<u32> {
        self.holders.get(name).filter(|ids| ids.len() == 1)?.first().copied()
    }

    /// With no `name`, the one that is known stays.
    pub fn saw(&mut self, id: u32, node: &str, name: Option<&str>) {
        if let Some(name) = name.filter(|name| self.name(id) != Some(name)) {
            self.forget(id);
            self.names.insert(id, name.to_owned());
            self.holders.entry(name.to_owned()).or_default().insert(id);
        }
        self.nodes.insert(id, node.to_owned());
    }

    pub fn forget(&mut self, id: u32) {
        self.nodes.remove(&id);
        if let Some(name) = self.names.remove(&id)
            && let Some(ids) = self.holders.get_mut(&name)
            && ids.remove(&id)
            && ids.is_empty()
        {
            self.holders.remove(&name);
        }
    }
}
