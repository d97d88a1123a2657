//! What each host has, what its domains have been given, and what one of them uses.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use tokio::time::timeout;
use uuid::Uuid;
use vmjobs_engine::{Fault, Guest, Node, Storage};
use vmjobs_schemas::{Power, Usage};

use super::{hosts::available, inventory::definitions, site::kib};
use crate::libvirt::{
    client::{Command, Host, Target, field},
    model::{
        Source, Volume,
        xml::{self, Paths},
    },
};

const PATIENCE: Duration = Duration::from_secs(20);

/// One host's answers.
struct Account {
    node: Node,
    /// The domain that names each disk.
    users: BTreeMap<String, String>,
    volumes: Vec<Volume>,
}

pub async fn allocation(target: &Target, pools: Option<&BTreeSet<String>>) -> Vec<Node> {
    let ask = async |host: &Host| {
        let silent = || Account {
            node: Node { name: host.name.clone(), ..Node::default() },
            users: BTreeMap::new(),
            volumes: Vec::new(),
        };
        timeout(PATIENCE, host.account(pools)).await.ok().and_then(Result::ok).unwrap_or_else(silent)
    };
    let accounts = join_all(target.hosts.iter().map(ask)).await;
    let anywhere: BTreeMap<_, _> = accounts.iter().flat_map(|it| it.users.clone()).collect();
    let counted = |Account { mut node, users, volumes }| {
        for volume in volumes {
            let Some(storage) = node.storages.get_mut(&volume.pool) else { continue };
            let users = if storage.shared { &anywhere } else { &users };
            let user =
                users.get(&volume.path).or_else(|| users.get(&format!("{}/{}", volume.pool, volume.name)));
            // Only a disk can grow. An image or a backup takes what it has.
            let sum = storage.allocated.entry(user.cloned().unwrap_or_default()).or_default();
            *sum = sum.saturating_add(if user.is_some() { volume.capacity } else { volume.allocation });
        }
        node
    };
    accounts.into_iter().map(counted).collect()
}

impl Host {
    async fn account(&self, wanted: Option<&BTreeSet<String>>) -> Result<Account, Fault> {
        let [stats, info] = self.read_each([Command::new("nodememstats"), Command::new("nodeinfo")]).await?;
        let (stats, info, mut users) = (stats?, info?, BTreeMap::new());
        let mut node = Node {
            name: self.name.clone(),
            online: true,
            memory: kib(&stats, "total").map(|kib| kib.saturating_mul(1024)),
            free_memory: Some(available(&stats).saturating_mul(1024)),
            cpus: field(&info, "CPU(s)").and_then(|count| count.parse().ok()),
            ..Node::default()
        };
        for (definition, power) in definitions(self).await? {
            let id = definition.uuid().unwrap_or_default().to_string();
            users.extend(definition.disks().filter_map(|disk| Some((disk.source()?.name(), id.clone()))));
            let (name, memory, cpus) =
                (Some(definition.name()), definition.max_memory(), definition.cpus().into());
            node.guests.insert(
                id,
                Guest { name, memory, cpus, is_up: power != Power::Stopped, is_container: false },
            );
        }
        let mut pools = self.file_pools().await?;
        pools.retain(|pool| wanted.is_none_or(|wanted| wanted.contains(pool)));
        let dumps = self
            .read(pools.iter().map(|pool| Command::new("pool-dumpxml").with("pool", pool)).collect())
            .await?;
        for (name, dump) in pools.iter().zip(dumps) {
            let pool = xml::parse(&dump?)?;
            node.storages.insert(
                name.clone(),
                Storage {
                    shared: pool.attribute("type") == Some("netfs"),
                    size: pool.number("capacity"),
                    ..Storage::default()
                },
            );
        }
        let is_counted =
            |source: &Source| matches!(source, Source::Volume { pool, .. } if pools.contains(pool));
        let sources: Vec<_> = self.list_volumes().await?.into_keys().filter(is_counted).collect();
        Ok(Account { node, users, volumes: self.volumes(&sources).await?.into_iter().flatten().collect() })
    }

    pub async fn usage(&self, vm: Uuid) -> Result<Usage, Fault> {
        let stats = self
            .ask(Command::on("domstats", vm).flags(&["cpu-total", "balloon", "interface", "block"]))
            .await?;
        let sum = |group: &str, counter: &str| {
            let rows = stats.lines().filter_map(|line| line.trim().split_once('='));
            let counts = rows.filter(|(name, _)| name.starts_with(group) && name.ends_with(counter));
            counts.filter_map(|(_, count)| count.parse().ok()).reduce(u64::saturating_add)
        };
        Ok(Usage {
            cpu_percent: None,
            cpu_seconds: sum("cpu.time", "").map(|nanoseconds| nanoseconds / 1_000_000_000),
            memory_bytes: sum("balloon.rss", "").map(|kib| kib.saturating_mul(1024)),
            disk_read_bytes: sum("block.", ".rd.bytes"),
            disk_written_bytes: sum("block.", ".wr.bytes"),
            network_received_bytes: sum("net.", ".rx.bytes"),
            network_sent_bytes: sum("net.", ".tx.bytes"),
        })
    }
}
