//! Which cluster, host or project a target's settings lead to.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// What tells one installation of a platform from another. It is stored and logged, so it holds no secret.
///
/// Two are the same if they share an id. Where either has none, they are the same if they share an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Installation {
    /// What the platform says of itself: alike at each of its addresses, and unlike any other's. Empty if it will
    /// not tell this credential.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub ids: BTreeSet<String>,
    /// Where this worker finds it, with no login and no query.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub addresses: BTreeSet<String>,
}

impl Installation {
    /// From any collections.
    pub fn new(ids: impl IntoIterator<Item = String>, addresses: impl IntoIterator<Item = String>) -> Self {
        Self { ids: ids.into_iter().collect(), addresses: addresses.into_iter().collect() }
    }
}
