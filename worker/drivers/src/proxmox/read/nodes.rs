//! The cluster's nodes. Their processors are remembered, so that checking a VM against them costs no call.

use std::collections::HashMap;

use parking_lot::Mutex;
use vmjobs_engine::Fault;

use crate::proxmox::client::{Client, Node};

#[derive(Default)]
pub struct Nodes {
    /// `None` until the nodes have been listed.
    processors: Mutex<Option<HashMap<String, u64>>>,
}

impl Nodes {
    pub async fn list(&self, client: &Client) -> Result<Vec<Node>, Fault> {
        let nodes = client.nodes().await?;
        let known = nodes.iter().filter_map(|node| Some((node.node.clone(), node.processors()?)));
        *self.processors.lock() = Some(known.collect());
        Ok(nodes)
    }

    /// Lists them unless that has been done. A failure only leaves their processors unknown.
    pub async fn learn(&self, client: &Client) {
        if self.processors.lock().is_none() {
            let _tried_again_later = self.list(client).await;
        }
    }

    /// A node may have been upgraded, so fewer than are `wanted` is never answered from memory.
    pub async fn processors(&self, client: &Client, node: &str, wanted: u64) -> Result<Option<u64>, Fault> {
        let remembered = || self.processors.lock().as_ref()?.get(node).copied();
        if remembered().is_some_and(|count| count < wanted) {
            self.list(client).await?;
        }
        Ok(remembered())
    }
}
