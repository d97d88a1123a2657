//! The nodes, and the scheduler.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{NODES, guest_memory, topology};

const HOSTNAME: &str = "kubernetes.io/hostname";
const NODE_CPUS: u64 = 64;
const NODE_MEMORY: f64 = (256u64 << 30) as f64;

/// A node's name and its hostname differ on most clouds.
fn hostname(node: &str) -> &str {
    if node == "node-2" { "host-2" } else { node }
}

pub fn list(query: &BTreeMap<String, String>) -> Value {
    let allows = |option: &str, term: String| query.get(option).is_none_or(|selector| *selector == term);
    let selected = NODES.into_iter().filter(|node| {
        allows("fieldSelector", format!("metadata.name={node}"))
            && allows("labelSelector", format!("{HOSTNAME}={}", hostname(node)))
    });
    let nodes =
        selected.map(|node| json!({"metadata": {"name": node, "labels": {HOSTNAME: hostname(node)}}}));
    json!({"kind": "NodeList", "items": Vec::from_iter(nodes)})
}

/// A node that fits the VMI and `selector`, that its volumes are `tied` to, and that is not called `except`.
pub fn place(spec: &Value, selector: &Value, tied: &[&str], except: &str) -> Result<&'static str, String> {
    let cpus: u64 =
        topology(spec).as_object().into_iter().flat_map(|it| it.values()).filter_map(Value::as_u64).product();
    // The VMI's own selector wins.
    let terms = [selector, &spec["nodeSelector"]].into_iter().filter_map(Value::as_object).flatten();
    let terms = BTreeMap::from_iter(terms);
    let is_selected = |node: &&str| {
        *node != except && terms.iter().all(|(key, value)| *key == HOSTNAME && *value == hostname(node))
    };
    let selected = Vec::from_iter(NODES.into_iter().filter(is_selected));
    let why = match selected.iter().find(|node| tied.iter().all(|tie| tie == *node)) {
        _ if cpus > NODE_CPUS => "Insufficient cpu",
        _ if guest_memory(spec) > Some(NODE_MEMORY) => "Insufficient memory",
        Some(node) => return Ok(node),
        None if selected.is_empty() => "node(s) didn't match Pod's node affinity/selector",
        None => "node(s) had volume node affinity conflict",
    };
    Err(format!("0/3 nodes are available: 3 {why}."))
}
