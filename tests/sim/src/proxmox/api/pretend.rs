//! The answer to a write that is to have no effect: the task that the call would start, which only ends well.

use serde_json::{Value, json};

use super::{Call, reach};
use crate::proxmox::{Release, error::Result, model::cluster::VmRef};

/// Returns the whole body of the answer.
pub fn pretend(call: &Call, method: &str, path: &[&str]) -> Result<Value> {
    let (node, id, kind) = match path {
        ["nodes", node, "vzdump"] => (node, call.params.number("vmid"), Some("vzdump")),
        ["nodes", node, "storage", _, "content", ..] if method == "DELETE" => (node, Some(0), Some("imgdel")),
        ["nodes", node, "qemu"] if call.params.get("archive").is_some() => {
            (node, call.params.number("vmid"), Some("qmrestore"))
        }
        ["nodes", node, "qemu"] => (node, call.params.number("vmid"), Some("qmcreate")),
        ["nodes", node, "qemu", id, rest @ ..] => (node, id.parse().ok(), task_kind(call, method, rest)),
        _ => return Ok(json!({"data": null})),
    };
    reach(&call.sim, node)?;
    let start = |(kind, id)| call.fork(kind, &VmRef::new(node, id), |task| async move { task.work().await });
    Ok(json!({"data": kind.zip(id).map(start).transpose()?}))
}

fn task_kind(call: &Call, method: &str, path: &[&str]) -> Option<&'static str> {
    Some(match (method, path) {
        ("DELETE", []) => "qmdestroy",
        ("POST", ["config"]) => "qmconfig",
        ("PUT", ["resize"]) if call.sim.options.release >= Release::V8 => "resize",
        ("POST", ["clone"]) => "qmclone",
        ("POST", ["move_disk"]) => "qmmove",
        ("POST", ["template"]) => "qmtemplate",
        ("POST", ["migrate"]) => "qmigrate",
        ("POST", ["status", "start"]) => "qmstart",
        ("POST", ["status", "stop"]) => "qmstop",
        ("POST", ["status", "shutdown"]) => "qmshutdown",
        ("POST", ["status", "reboot"]) => "qmreboot",
        ("POST", ["status", "reset"]) => "qmreset",
        ("POST", ["status", "suspend"]) => "qmpause",
        ("POST", ["status", "resume"]) => "qmresume",
        ("POST", ["snapshot"]) => "qmsnapshot",
        ("DELETE", ["snapshot", _]) => "qmdelsnapshot",
        ("POST", ["snapshot", _, "rollback"]) => "qmrollback",
        _ => return None,
    })
}
