//! The cluster's nodes. Their capacity is remembered, so that checking a VM against it costs no call.

use std::collections::HashMap;

use parking_lot::Mutex;
use vmjobs_engine::Fault;
use vmjobs_schemas::Size;

use crate::proxmox::{
    client::{Client, Node},
    model::Capacity,
};

#[derive(Default)]
pub struct Nodes {
    /// `None` until the nodes have been listed.
    capacities: Mutex<Option<HashMap<String, Capacity>>>,
}

impl Nodes {
    pub async fn list(&self, client: &Client) -> Result<Vec<Node>, Fault> {
        let nodes = client.nodes().await?;
        *self.capacities.lock() =
            Some(nodes.iter().map(|node| (node.node.clone(), capacity(node))).collect());
        Ok(nodes)
    }

    /// Lists them unless that has been done. A failure only leaves their capacity unknown.
    pub async fn learn(&self, client: &Client) {
        if self.capacities.lock().is_none() {
            let _tried_again_later = self.list(client).await;
        }
    }

    /// A node may have been upgraded, so less than is wanted is never answered from memory.
    pub async fn capacity(
        &self,
        client: &Client,
        node: &str,
        processors: u64,
        memory: Size,
    ) -> Result<Capacity, Fault> {
        let remembered =
            || self.capacities.lock().as_ref().and_then(|all| all.get(node).copied()).unwrap_or_default();
        let known = remembered();
        if known.processors.is_some_and(|most| most < processors)
            || known.memory.is_some_and(|most| most < memory)
        {
            self.list(client).await?;
        }
        Ok(remembered())
    }
}

pub fn capacity(node: &Node) -> Capacity {
    Capacity { processors: node.processors(), memory: node.memory().map(Size::from_bytes) }
}
