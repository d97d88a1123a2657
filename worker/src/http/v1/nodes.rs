//! A target's nodes: what they hold, cordoning them, and what it takes to empty one.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroU32,
};

use axum::Json;
use serde_json::json;
use vmjobs_engine::{Move, Node, Overcommit, plan_drain};
use vmjobs_schemas::{
    Key,
    api::{Allocation, Cordon, DrainPlan, NodeList, NodeView},
};

use super::{
    request::ApiRequest,
    targets::target,
    vms::{VmPath, failed, inventory, target_and_vm, within_limits},
};
use crate::{
    http::{
        guard::Need,
        input::Named,
        problem::{Kind, Refusal},
        route::Route,
    },
    store::Operation,
};

/// Migrations share the node's network, and each slows its guest.
const USUAL_PARALLEL: u32 = 2;

pub fn routes() -> Vec<Route> {
    let routes = [
        Route::get("/v1/targets/{name}/nodes", list)
            .is("list_nodes", Need::Client, "A target's nodes, with their capacity and what is allocated")
            .gives::<NodeList>("The nodes."),
        Route::post("/v1/targets/{name}/nodes/{node}/cordon", async |request, path| {
            cordon(request, path, true).await
        })
        .is("cordon_node", Need::Operator, "Let no more VMs come to a node")
        .gives::<Cordon>("The cordon afterwards."),
        Route::post("/v1/targets/{name}/nodes/{node}/uncordon", async |request, path| {
            cordon(request, path, false).await
        })
        .is("uncordon_node", Need::Operator, "Let VMs come to a node again")
        .gives::<Cordon>("The cordon afterwards."),
        Route::get("/v1/targets/{name}/nodes/{node}/drain", drain)
            .is("plan_drain", Need::Operator, "The jobs that would empty a node; it submits none")
            .query(
                "max_parallel",
                json!({"type": "integer", "minimum": 1, "maximum": u32::MAX}),
                "For their batch. By default 2.",
            )
            .gives::<DrainPlan>("The jobs, and the guests that cannot move."),
    ];
    routes
        .map(|route| route.may_refuse(&[Kind::NotServedHere, Kind::PlatformError, Kind::InvalidState]))
        .into()
}

/// A target's nodes, with what running jobs have reserved.
struct Fleet {
    nodes: Vec<Node>,
    cordoned: BTreeMap<String, String>,
    overcommit: Option<Overcommit>,
}

impl Fleet {
    async fn read(request: &ApiRequest, name: &str) -> Result<Self, Refusal> {
        let platform = &inventory(request, name).await?.platform;
        if !platform.support().has_nodes {
            return Err(Refusal::new(
                Kind::InvalidState,
                format_args!("the platform of {name} places its VMs itself"),
            ));
        }
        let bookings = request.api.store.bookings(name, None, None).await?;
        let mut nodes = within_limits(request, name, platform.nodes(None))
            .await?
            .map_err(|fault| failed(request, name, Some(fault)))?;
        for booking in bookings.reservations.iter().filter(|booking| !booking.is_over) {
            nodes.iter_mut().for_each(|node| node.book(&booking.reservation));
        }
        Ok(Self {
            nodes,
            cordoned: bookings.cordoned,
            overcommit: request.api.inventories.config.rules(name).overcommit,
        })
    }

    fn node(&self, name: &str) -> Result<&Node, Refusal> {
        let found = self.nodes.iter().find(|node| node.name == name);
        found.ok_or_else(|| Refusal::new(Kind::NotFound, format_args!("there is no node {name}")))
    }

    fn view(&self, node: &Node) -> NodeView {
        let allocation = |capacity: Option<u64>, allocated, ratio: fn(Overcommit) -> f64| {
            let limit = capacity
                .zip(self.overcommit)
                .map(|(total, overcommit)| Overcommit::limit(total, ratio(overcommit)));
            Allocation { capacity, allocated, limit }
        };
        let storages = node
            .storages
            .iter()
            .map(|(name, it)| (name.clone(), allocation(it.size, it.allocated_bytes(), |it| it.storage)));
        NodeView {
            name: node.name.clone(),
            online: node.online,
            cordoned_by: self.cordoned.get(&node.name).cloned(),
            guests: node.guests.len() as u64,
            memory: allocation(node.memory, node.allocated_memory(), |it| it.memory),
            free_memory: node.free_memory,
            cpus: allocation(node.cpus, node.allocated_cpus(), |it| it.cpu),
            storages: storages.collect(),
        }
    }
}

async fn list(request: ApiRequest, Named(name): Named) -> Result<Json<NodeList>, Refusal> {
    let fleet = Fleet::read(&request, &name).await?;
    Ok(Json(NodeList { nodes: fleet.nodes.iter().map(|node| fleet.view(node)).collect() }))
}

async fn cordon(request: ApiRequest, path: VmPath, on: bool) -> Result<Json<Cordon>, Refusal> {
    let (name, node) = target_and_vm(path)?;
    let cordoned_by = async || {
        Ok::<_, Refusal>(request.api.store.bookings(&name, None, None).await?.cordoned.remove(node.as_str()))
    };
    target(&request, &name).await?;
    // A misspelt name must not pass for a cordon. One that is cordoned may have left its cluster since.
    if cordoned_by().await?.is_none() {
        Fleet::read(&request, &name).await?.node(&node)?;
    }
    request.operate(Operation::Cordon { name: &name, node: &node, on }).await?;
    Ok(Json(Cordon { cordoned_by: cordoned_by().await? }))
}

async fn drain(request: ApiRequest, path: VmPath) -> Result<Json<DrainPlan>, Refusal> {
    let (name, node) = target_and_vm(path)?;
    let max_parallel =
        request.query.one::<NonZeroU32>("max_parallel")?.map_or(USUAL_PARALLEL, NonZeroU32::get);
    let fleet = Fleet::read(&request, &name).await?;
    let node = fleet.node(&node)?;
    if !node.online {
        return Err(Refusal::new(
            Kind::InvalidState,
            format_args!("{} does not answer, so nothing can move off it", node.name),
        ));
    }
    let others = fleet
        .nodes
        .iter()
        .filter(|it| it.online && it.name != node.name && !fleet.cordoned.contains_key(&it.name));
    let mut holders = HashMap::<_, usize>::new();
    fleet
        .nodes
        .iter()
        .flat_map(|it| it.guests.values())
        .for_each(|guest| *holders.entry(&guest.name).or_default() += 1);
    let batch = format!("drain-{}-{}", node.name, &Key::random()[..8]);
    let mut plan = DrainPlan { jobs: Vec::new(), staying: BTreeMap::new() };
    for Move { id, to } in plan_drain(node, others.cloned().collect(), fleet.overcommit) {
        let known_as = &node.guests[&id].name;
        let vm = known_as
            .as_ref()
            .filter(|it| holders[known_as] == 1 && it.parse::<u64>().is_err())
            .unwrap_or(&id);
        match to {
            Ok(to) => plan.jobs.push(json!({
                "key": format!("{batch}/{id}"), "target": name, "vm": vm, "action": "migrate", "params": {"node": to},
                "expect": {"node": node.name}, "batch": {"id": batch, "max_parallel": max_parallel},
            })),
            Err(why) => drop(plan.staying.insert(vm.clone(), why)),
        }
    }
    Ok(Json(plan))
}
