//! Choosing a node on which a VM can start. Proxmox makes or moves a VM that is off without asking that.

use std::collections::{BTreeMap, BTreeSet};

use vmjobs_engine::{Fault, Needs, Placement};
use vmjobs_schemas::{Code, Failure, Size, VmSpec};

use super::{Cluster, deferred, kept, nodes::capacity};
use crate::proxmox::{
    client::{Node, Storage},
    fields::cpu,
    model::{Config, Space},
};

/// What a VM takes of a node.
pub struct Demand<'a> {
    /// What the job changes of `config`.
    pub spec: &'a VmSpec,
    pub config: &'a Config,
    /// The node that has `config` now.
    pub home: Option<&'a str>,
    /// The storages that it needs, each with the bytes that it will add.
    pub storages: BTreeMap<String, u64>,
}

impl Demand<'_> {
    fn memory(&self) -> Size {
        self.spec.memory.value().copied().unwrap_or(Size::from_mib(self.config.memory_mib()))
    }

    /// A storage that no node is seen to have rules out none: we may only lack the right to see it.
    fn check(&self, node: &Node, storages: &[Storage]) -> Result<(), Failure> {
        for name in self.storages.keys() {
            let mut holders = storages.iter().filter(|row| row.storage == *name).peekable();
            if holders.peek().is_some() && !holders.any(|row| row.node == node.node) {
                return Err(lacks(&node.node, "storage", name));
            }
        }
        let (spec, capacity) = (self.spec, capacity(node));
        let of_processors = match spec.cpu.value() {
            Some(cpu) if !cpu.cores.is_absent() => "spec.cpu.cores",
            Some(cpu) if !cpu.sockets.is_absent() => "spec.cpu.sockets",
            _ => "params.node",
        };
        capacity.check_processors(of_processors, cpu::processors(spec, self.config))?;
        capacity
            .check_memory(if spec.memory.is_absent() { "params.node" } else { "spec.memory" }, self.memory())
    }

    fn has_room_on(&self, node: &Node, storages: &[Storage]) -> bool {
        storages.iter().filter(|row| row.node == node.node).all(|row| {
            let space = Space::new(&row.plugintype, row.free());
            self.storages.get(&row.storage).is_none_or(|bytes| *bytes == 0 || space.holds(*bytes))
        })
    }

    /// The bridges of the NICs that the spec leaves where they are.
    fn kept_bridges(&self) -> BTreeSet<String> {
        kept::bridges(self.config, self.spec).into_iter().map(|(_, bridge)| bridge).collect()
    }
}

/// A bridge that a node lacks.
enum Lack {
    /// The check of the spec tells whether the credential only cannot see it.
    Named,
    Kept(String),
}

impl Cluster {
    /// Of the nodes that are allowed, are candidates and fit, the one with the most free memory.
    pub(super) async fn choose_node(
        &self,
        placement: Placement<'_>,
        demand: &Demand<'_>,
        storages: &[Storage],
        needs: &Needs<'_>,
        is_candidate: impl Fn(&str) -> bool,
    ) -> Result<String, Fault> {
        let mut nodes = self.directory.nodes.list(&self.client).await?;
        nodes.retain(|node| node.is_online() && placement.allows(&node.node) && is_candidate(&node.node));
        nodes.sort_by(|one, other| other.node.cmp(&one.node));
        let mut last_resort = None;
        nodes.retain(|node| demand.check(node, storages).map_err(|why| last_resort = Some(Err(why))).is_ok());
        // These figures lag, so a refusal for want of room is left to the node's own.
        if nodes.iter().any(|node| demand.has_room_on(node, storages)) {
            nodes.retain(|node| demand.has_room_on(node, storages));
        }
        // Bridges take a call for each node, so only the best is asked until one has them.
        loop {
            let node = match self.claim_best(placement, &nodes, demand.memory(), needs) {
                Ok(node) => node,
                Err(none_left) => return Ok(last_resort.unwrap_or(Err(none_left))?),
            };
            nodes.retain(|other| other.node != node);
            match self.lacking_bridge(&node, demand).await? {
                None => return Ok(node),
                Some(_) if matches!(last_resort, Some(Ok(_))) => {}
                Some(Lack::Named) => last_resort = Some(Ok(node)),
                Some(Lack::Kept(bridge)) => last_resort = Some(Err(lacks(&node, "bridge", &bridge))),
            }
        }
    }

    fn claim_best(
        &self,
        placement: Placement<'_>,
        nodes: &[Node],
        memory: Size,
        needs: &Needs<'_>,
    ) -> Result<String, Failure> {
        if nodes.is_empty() && placement.node.is_none() && placement.exclude.is_empty() {
            return Err(Failure::new(Code::NotFound, "no node that could take the VM is online"));
        }
        self.claims.make(needs, |others, own| {
            let claimed = |name: &str| {
                let here =
                    others.iter().filter_map(|claim| claim.memory.as_ref()).filter(|(node, _)| node == name);
                here.fold(0, |sum: u64, (_, bytes)| sum.saturating_add(*bytes))
            };
            // From the middle of the range, so that nodes still rank when all are overcommitted.
            let free = |free: u64, name| (u64::MAX / 2).saturating_add(free).saturating_sub(claimed(name));
            let ranked = nodes.iter().map(|node| (node.node.as_str(), free(node.free_memory(), &node.node)));
            let node = placement.choose(ranked)?.to_owned();
            own.memory = Some((node.clone(), memory.bytes()));
            Ok(node)
        })
    }

    async fn lacking_bridge(&self, node: &str, demand: &Demand<'_>) -> Result<Option<Lack>, Fault> {
        let named: Vec<_> =
            demand.spec.nics.values().filter_map(|nic| nic.value()?.network.as_ref()).collect();
        let home = demand.home.filter(|home| *home != node);
        let mut kept = home.map(|_| demand.kept_bridges()).unwrap_or_default();
        if named.is_empty() && kept.is_empty() {
            return Ok(None);
        }
        let Ok(listed) = deferred(self.client.bridges(node).await)? else { return Ok(None) };
        kept.retain(|bridge| !listed.contains(bridge));
        // One that the VM's own node does not list either may only be hidden from the credential.
        if let Some(home) = home.filter(|_| !kept.is_empty()) {
            let at_home = deferred(self.client.bridges(home).await)?.unwrap_or_default();
            if let Some(bridge) = kept.into_iter().find(|bridge| at_home.contains(bridge)) {
                return Ok(Some(Lack::Kept(bridge)));
            }
        }
        Ok(named.iter().any(|bridge| !listed.contains(bridge)).then_some(Lack::Named))
    }
}

fn lacks(node: &str, kind: &str, name: &str) -> Failure {
    Failure::new(Code::NotFound, format_args!("params.node: {node} has no {kind} {name}, which the VM needs"))
}
