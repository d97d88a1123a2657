//! What each node has, and what its guests have been given.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use futures::future::{join_all, try_join_all};
use tokio::time::timeout;
use vmjobs_engine::{Fault, Guest, Node, Storage};

use super::{Cluster, directory::NODE_PATIENCE};
use crate::proxmox::client;

impl Cluster {
    pub async fn allocation(&self, wanted: Option<&BTreeSet<String>>) -> Result<Vec<Node>, Fault> {
        let client = &self.client;
        let (rows, listing, mut storages) = tokio::try_join!(
            self.directory.nodes.list(client),
            self.directory.listing(client, Instant::now()),
            client.storages()
        )?;
        let mut nodes = join_all(rows.iter().map(|row| self.node(row))).await;
        for (id, row) in listing.iter() {
            let is_missing =
                |node: &&mut Node| node.name == row.node && (!node.online || row.r#type != "qemu");
            nodes
                .iter_mut()
                .filter(is_missing)
                .for_each(|node| node.guests.extend(guest(row).map(|it| (id.to_string(), it))));
        }
        storages.retain(|row| {
            let is_online = nodes.iter().any(|node| node.name == row.node && node.online);
            is_online && row.takes("images") && wanted.is_none_or(|wanted| wanted.contains(&row.storage))
        });
        // One node can list a shared storage for all.
        let place =
            |row: &client::Storage| (row.storage.clone(), (!row.shared.is_set()).then(|| row.node.clone()));
        let asked: BTreeMap<_, _> = storages.iter().map(|row| (place(row), row)).collect();
        let listed = try_join_all(asked.values().map(|row| client.volumes(&row.node, &row.storage))).await?;
        let listed: BTreeMap<_, _> = asked.into_keys().zip(listed).collect();
        for row in &storages {
            let mut storage = Storage { shared: row.shared.is_set(), size: row.size(), ..Storage::default() };
            for volume in
                listed[&place(row)].iter().filter(|volume| matches!(&*volume.content, "images" | "rootdir"))
            {
                let sum = storage.allocated.entry(volume.vmid.0.clone().unwrap_or_default()).or_default();
                *sum = sum.saturating_add(volume.size.number().unwrap_or(0));
            }
            nodes
                .iter_mut()
                .filter(|node| node.name == row.node)
                .for_each(|node| drop(node.storages.insert(row.storage.clone(), storage.clone())));
        }
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    }

    /// Its VMs are as it lists them itself. The cluster's figures are statistics, and lack a VM that is new.
    async fn node(&self, row: &client::Node) -> Node {
        let listed = if row.is_online() {
            timeout(NODE_PATIENCE, self.client.node_vms(&row.node)).await.ok().and_then(Result::ok)
        } else {
            None
        };
        Node {
            name: row.node.clone(),
            online: listed.is_some(),
            memory: row.memory(),
            free_memory: row.memory().map(|_| row.free_memory()),
            cpus: row.processors(),
            guests: listed
                .iter()
                .flatten()
                .filter_map(|row| Some((row.vmid.0.clone()?, guest(row)?)))
                .collect(),
            storages: BTreeMap::new(),
        }
    }
}

fn guest(row: &client::Guest) -> Option<Guest> {
    (!row.template.is_set()).then(|| Guest {
        name: row.name.0.clone().filter(|name| !name.contains(' ')),
        memory: row.maxmem.number().unwrap_or(0),
        cpus: row.cpus.number::<f64>().map_or(0, |count| count.ceil() as u64),
        is_up: row.status.text() != Some("stopped"),
        is_container: row.r#type == "lxc",
    })
}
