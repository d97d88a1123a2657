//! What any node can say about the whole cluster.

use serde_json::{Value, json};

use super::{AUDIT, Call, VM_ID, put, storage};
use crate::proxmox::{
    Release,
    error::{ApiError, Result, die},
    model::{
        cluster::{Cluster, Node},
        devices::{BRIDGES, LOCAL_ZONE, USUAL_MTU, bridge_path},
        formats::{CPU_FLAGS, CPU_MODELS},
        property::{GIB, Kind},
        vm::Vm,
    },
};

pub fn version(call: &Call) -> Result<Value> {
    call.params.allow(&[])?;
    let (release, version) = call.sim.options.release.version();
    Ok(json!({"release": release, "version": version, "repoid": "51a51a51"}))
}

pub fn cpu_models(call: &Call) -> Result<Value> {
    call.params.allow(&[("arch", Kind::OneOf(&["x86_64", "aarch64"]))])?;
    Ok(CPU_MODELS.iter().map(|name| json!({"name": name, "vendor": "default", "custom": 0})).collect())
}

pub fn cpu_flags(call: &Call) -> Result<Value> {
    call.params.allow(&[("arch", Kind::OneOf(&["x86_64", "aarch64"]))])?;
    Ok(CPU_FLAGS.iter().map(|name| json!({"name": name})).collect())
}

/// Those that the caller may audit or use. Before version 8, anybody may use any, and only vnets are hidden.
pub fn bridges(call: &Call, node: &str) -> Result<Value> {
    call.params.allow(&[("type", Kind::OneOf(&["any_bridge"]))])?;
    let is_visible = |(name, zone): &(&str, &str)| match call.sim.options.release >= Release::V8 {
        true => call.caller.may(&bridge_path(name), &["SDN.Audit", "SDN.Use"]),
        false => *zone == LOCAL_ZONE || call.caller.may(&bridge_path(name), &["SDN.Audit"]),
    };
    let present = call.sim.cluster().node(node)?.bridges.clone();
    let row = |(name, zone): (&str, &str)| {
        let (mtu, is_own) = (*present.get(name)?, zone == LOCAL_ZONE);
        let mut row = json!({"iface": name, "type": if is_own { "bridge" } else { "vnet" }, "active": 1});
        put(&mut row, "mtu", (is_own && mtu != USUAL_MTU).then(|| mtu.to_string()));
        (is_own || call.params.get("type").is_some()).then_some(row)
    };
    Ok(BRIDGES.into_iter().filter(is_visible).filter_map(row).collect())
}

pub fn next_id(call: &Call) -> Result<Value> {
    call.params.allow(&[("vmid", VM_ID)])?;
    let mut cluster = call.sim.cluster();
    match call.params.number("vmid") {
        Some(id) if cluster.is_taken(id) => {
            Err(ApiError::parameter("vmid", format_args!("VM {id} already exists")))
        }
        Some(id) => Ok(id.to_string().into()),
        None => match cluster.id_range.clone() {
            None => Ok(cluster.next_id().to_string().into()),
            Some(range) => match range.clone().find(|id| !cluster.is_taken(*id)) {
                Some(id) => Ok(id.to_string().into()),
                None => die!("unable to get any free VMID in range [{}, {}]", range.start, range.end),
            },
        },
    }
}

pub fn cluster_status(call: &Call) -> Result<Value> {
    call.caller.require("/", &["Sys.Audit"])?;
    call.params.allow(&[])?;
    let cluster = call.sim.cluster();
    let count = cluster.nodes.len();
    let head = json!({"type": "cluster", "id": "cluster", "name": "lab", "nodes": count, "version": count, "quorate": u8::from(cluster.quorate)});
    let nodes = cluster.nodes.iter().zip(1..).map(|((name, node), number)| {
        json!({
            "type": "node", "id": format!("node/{name}"), "name": name, "nodeid": number, "level": "",
            "ip": format!("192.0.2.{number}"), "local": u8::from(number == 1), "online": u8::from(node.online),
        })
    });
    Ok(std::iter::once(head).chain(nodes).collect())
}

pub fn certificates(call: &Call) -> Result<Value> {
    call.params.allow(&[])?;
    let bytes = call.sim.authority.to_be_bytes().repeat(4);
    let fingerprint = bytes.iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":");
    Ok(json!([{"filename": "pve-root-ca.pem", "fingerprint": fingerprint}]))
}

pub fn nodes(call: &Call) -> Result<Value> {
    call.params.allow(&[])?;
    Ok(reported(call).nodes.iter().map(|(name, node)| node_row(call, name, node)).collect())
}

pub fn resources(call: &Call) -> Result<Value> {
    call.params.allow(&[("type", Kind::OneOf(&["vm", "storage", "node", "sdn"]))])?;
    let wanted = |kind| call.params.get("type").is_none_or(|asked| asked == kind);
    let visible = |id: u32| call.caller.may(&format!("/vms/{id}"), AUDIT);
    let mut cluster = reported(call);
    let mut rows = Vec::new();
    if wanted("vm") {
        rows.extend(cluster.vms.values().filter(|vm| visible(vm.id)).map(|vm| vm_row(&cluster, vm)));
        rows.extend(cluster.containers.iter().filter(|(id, _)| visible(**id)).map(|(id, container)| {
            json!({
                "id": format!("lxc/{id}"), "type": "lxc", "vmid": id, "node": container.node,
                "name": container.name, "status": "running", "template": 0, "maxcpu": 1, "maxmem": GIB,
            })
        }));
    }
    if wanted("node") {
        rows.extend(cluster.nodes.iter().map(|(name, node)| {
            let mut row = node_row(call, name, node);
            put(&mut row, "cgroup-mode", (cluster.release >= Release::V7).then_some(2));
            row
        }));
    }
    if wanted("storage") {
        rows.extend(storage::resource_rows(call, &mut cluster)?);
    }
    Ok(rows.into())
}

fn reported(call: &Call) -> std::sync::MutexGuard<'_, Cluster> {
    let mut cluster = call.sim.cluster();
    if call.sim.options.stats_interval.is_zero() {
        cluster.send_statistics();
    }
    cluster
}

fn node_row(call: &Call, name: &str, node: &Node) -> Value {
    let status = if node.online { "online" } else { "offline" };
    let mut row =
        json!({"id": format!("node/{name}"), "type": "node", "node": name, "status": status, "level": ""});
    if node.online && call.caller.may(&format!("/nodes/{name}"), &["Sys.Audit"]) {
        let used = node.memory.min(node.own_memory + node.vm_memory);
        let figures = [
            ("maxmem", node.memory),
            ("mem", used),
            ("maxcpu", node.cpus),
            ("maxdisk", 100 * GIB),
            ("disk", 8 * GIB),
            ("uptime", 86_400),
        ];
        figures.into_iter().for_each(|(name, value)| row[name] = value.into());
        row["cpu"] = json!(0.02);
    }
    row
}

/// The place, lock and tags are fresh; the rest is what the node last reported for this id.
pub fn vm_row(cluster: &Cluster, vm: &Vm) -> Value {
    let mut row = json!({"id": format!("qemu/{}", vm.id), "type": "qemu", "vmid": vm.id, "node": vm.node, "status": "unknown"});
    put(&mut row, "lock", vm.config.get("lock"));
    put(&mut row, "tags", vm.config.get("tags"));
    put(&mut row, "pool", vm.pool.as_deref());
    put(&mut row, "hastate", vm.ha_state());
    if let Some(statistics) = cluster.statistics.get(&vm.id) {
        put(
            &mut row,
            "status",
            cluster.node(&vm.node).is_ok_and(|node| node.online).then_some(statistics.status()),
        );
        row["name"] = json!(statistics.name);
        row["template"] = json!(u8::from(statistics.template));
        row["maxcpu"] = json!(statistics.cpus);
        row["maxmem"] = json!(statistics.memory);
        row["uptime"] = json!(statistics.uptime_s);
        row["mem"] = json!(if statistics.running { statistics.memory / 2 } else { 0 });
        (row["cpu"], row["disk"]) = (json!(0), json!(0));
    }
    row
}
