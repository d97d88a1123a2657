//! Which storages the nodes share.

use std::collections::BTreeSet;

use crate::proxmox::client::Storage;

pub fn shared(storages: &[Storage]) -> BTreeSet<String> {
    storages.iter().filter(|row| row.shared.is_set()).map(|row| row.storage.clone()).collect()
}

/// Whether each node is known to have its own storage of this name.
pub fn is_local(storages: &[Storage], name: &str) -> bool {
    storages.iter().any(|row| row.storage == name && !row.shared.is_set())
}
