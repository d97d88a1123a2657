//! Resource pools, and the options that hold for the whole cluster.

use serde_json::{Value, json};

use super::{Call, listings, put};
use crate::proxmox::{
    error::{ApiError, Result, die},
    model::property::{self, Kind},
};

/// One pool is shown to anybody, and the list only to those who may audit each.
pub fn pools(call: &Call) -> Result<Value> {
    call.params.allow(&[("poolid", Kind::ANY), ("type", Kind::OneOf(&["qemu", "lxc", "storage"]))])?;
    let cluster = call.sim.cluster();
    let row = |(name, comment): (&String, &Option<String>)| {
        let mut row = json!({"poolid": name});
        put(&mut row, "comment", comment.as_deref());
        row
    };
    let Some(name) = call.params.get("poolid") else {
        let audited = cluster
            .pools
            .iter()
            .filter(|(name, _)| call.caller.may(&format!("/pool/{name}"), &["Pool.Audit"]));
        return Ok(audited.map(row).collect());
    };
    let Some(mut pool) = cluster.pools.get_key_value(name).map(row) else {
        die!("pool '{name}' does not exist")
    };
    let wants_vms = call.params.get("type").is_none_or(|kind| kind == "qemu");
    let members = cluster.vms.values().filter(|vm| wants_vms && vm.pool.as_deref() == Some(name));
    let member = |vm| {
        let mut row = listings::vm_row(&cluster, vm);
        row.as_object_mut().map(|fields| fields.remove("pool"));
        row
    };
    pool["members"] = members.map(member).collect();
    Ok(json!([pool]))
}

pub fn create_pool(call: &Call) -> Result<Value> {
    call.params.allow(&[("poolid", Kind::ANY), ("comment", Kind::ANY)])?;
    let name: String = call.params.required("poolid")?;
    call.caller.require(&format!("/pool/{name}"), &["Pool.Allocate"])?;
    let mut cluster = call.sim.cluster();
    if cluster.pools.contains_key(&name) {
        die!("create pool failed: pool '{name}' already exists");
    }
    cluster.pools.insert(name, call.params.get("comment").map(String::from));
    Ok(Value::Null)
}

/// Only the two options that bear on a new VM.
pub fn set_options(call: &Call) -> Result<Value> {
    call.caller.require("/", &["Sys.Modify"])?;
    call.params.allow(&[("registered-tags", Kind::ANY), ("next-id", Kind::ANY), ("delete", Kind::ANY)])?;
    let mut cluster = call.sim.cluster();
    if let Some(tags) = call.params.get("registered-tags") {
        cluster.registered_tags = property::list(tags).map(String::from).collect();
    }
    if let Some(range) = call.params.get("next-id") {
        let bound = |name, default| property::lookup(range, "", name).map_or(Ok(default), |id| id.parse());
        let (Ok(lower), Ok(upper)) = (bound("lower", 100), bound("upper", 1_000_000)) else {
            return Err(ApiError::parameter("next-id", "invalid format"));
        };
        cluster.id_range = Some(lower..upper);
    }
    for option in property::list(call.params.get("delete").unwrap_or_default()) {
        match option {
            "registered-tags" => cluster.registered_tags.clear(),
            "next-id" => cluster.id_range = None,
            _ => {}
        }
    }
    Ok(Value::Null)
}
