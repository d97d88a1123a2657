//! Live migration. It is an object that the job names, so a second request for it is refused rather than run.

use vmjobs_engine::{Placement, Plan, Planned};
use vmjobs_schemas::spec::kubevirt::names;
use vmjobs_schemas::{Code, Failure};

use crate::kube::{Marker, Write};
use crate::kubevirt::api::{MIGRATION, NODE_LABEL, operation_name};
use crate::kubevirt::fields::invalid;
use crate::kubevirt::model::{Instance, LIVE_MIGRATABLE, Migration, Node};
use crate::kubevirt::operation::Course;
use crate::kubevirt::seen::Seen;
use crate::kubevirt::step::{Step, Until};
use crate::kubevirt::vm::Vm;

pub fn migrate(
    vm: &Vm,
    placement: Placement<'_>,
    seen: &Seen,
    marker: &Marker,
) -> Result<Plan<Step>, Failure> {
    match &seen.operation {
        Some(own) if matches!(own.course, Course::Succeeded) => return Ok(Plan::default()),
        Some(own) => return Ok(Planned::new(Step::abandon(MIGRATION, own), "give up the migration").into()),
        None => {}
    }
    let Some(boot) = vm.boot().filter(|_| vm.is_up()) else {
        let message = format!("cannot migrate {}, which is {}", vm.name(), vm.power());
        return Err(Failure::new(Code::InvalidState, message));
    };
    let node =
        placement.node.zip(seen.nodes.as_deref()).map(|(name, nodes)| the_node(name, nodes)).transpose()?;
    if node.map(|node| node.metadata.name.as_str()).or(placement.node) == Some(&boot.status.node) {
        return Ok(Plan::default());
    }
    if let Some(obstacle) = boot.status.conditions.failing(LIVE_MIGRATABLE) {
        let why = obstacle.explanation().unwrap_or("the VM cannot migrate".into());
        return Err(Failure::new(Code::InvalidState, why));
    }
    if placement.node.is_none() && placement.exclude.iter().any(|excluded| *excluded != boot.status.node) {
        let why = "the scheduler avoids only the node that the VM is on; cordon the others, or name a `node`";
        return Err(Failure::unsupported("params.exclude_nodes", why));
    }
    let metadata = vm.child(operation_name(&MIGRATION, vm.name(), marker));
    let mut migration = Migration { metadata, ..Migration::default() };
    migration.spec.instance = vm.name().to_owned();
    if let Some(name) = placement.node {
        migration.spec.node_selector.insert(NODE_LABEL.to_owned(), hostname(name, node, boot)?);
    }
    Ok(Planned::new(Step::write(Write::create(MIGRATION, &migration), Until::Ended), "migrate").into())
}

fn the_node<'a>(name: &str, nodes: &'a [Node]) -> Result<&'a Node, Failure> {
    match nodes {
        [node] => Ok(node),
        [] => Err(Failure::new(Code::NotFound, format_args!("params.node: there is no node `{name}`"))),
        [one, other, ..] => {
            let (one, other) = (&one.metadata.name, &other.metadata.name);
            let why =
                format_args!("`{name}` is the name or the hostname label of both `{one}` and `{other}`");
            Err(Failure::invalid("params.node", why))
        }
    }
}

/// The label that selects the node. Where that cannot be looked up, the job's word for the node has to be it.
fn hostname(name: &str, node: Option<&Node>, boot: &Instance) -> Result<String, Failure> {
    let refuse = |why: String| Err(Failure::new(Code::InvalidState, format_args!("params.node: {why}")));
    let label = node.and_then(|node| node.metadata.labels.get(NODE_LABEL)).map_or(name, String::as_str);
    names::value(label).map_err(invalid("params.node"))?;
    // The VM's own selector wins over the migration's.
    let rules_out = |(key, value): &(&String, &String)| match node {
        Some(node) => node.metadata.labels.get(*key) != Some(*value),
        None => *key == NODE_LABEL && *value != label,
    };
    match boot.spec.node_selector.iter().find(rules_out) {
        Some((key, value)) => refuse(format!("the VM runs only on nodes with the label {key}={value}")),
        None if node.is_some_and(|node| node.spec.unschedulable) => refuse(format!("`{name}` is cordoned")),
        None => Ok(label.to_owned()),
    }
}
