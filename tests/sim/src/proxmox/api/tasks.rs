//! Finding, following and aborting tasks.

use serde_json::{Value, json};

use super::{Call, VM_ID, put};
use crate::proxmox::{
    error::{ApiError, Result},
    model::{
        cluster::Cluster,
        history::Record,
        property::{self, Kind, fits},
    },
};

const PAGE: usize = 50;
const RECENT_PER_NODE: usize = 25;

pub fn list(call: &Call, node: &str) -> Result<Value> {
    let params = &call.params;
    params.allow_with(|name| match name {
        "source" => Some(Kind::OneOf(&["archive", "active", "all"])),
        "start" | "limit" => Some(Kind::COUNT),
        "since" | "until" => Some(Kind::Integer(i64::MIN, i64::MAX)),
        "typefilter" | "userfilter" | "statusfilter" => Some(Kind::ANY),
        "errors" => Some(Kind::Flag),
        "vmid" => Some(VM_ID),
        _ => None,
    })?;
    let auditor = call.caller.may(&format!("/nodes/{node}"), &["Sys.Audit"]);
    let wanted = |task: &&Record| {
        let source = if task.end.is_some() { "archive" } else { "active" };
        (auditor || call.caller.owns(&task.user))
            && [source, "all"].contains(&params.get("source").unwrap_or("archive"))
            && params.get("typefilter").is_none_or(|kind| kind == task.kind)
            && params
                .get("userfilter")
                .is_none_or(|part| listed_user(task).to_lowercase().contains(&part.to_lowercase()))
            && params.number("since").is_none_or(|since: i64| task.started >= since)
            && params.number("until").is_none_or(|until: i64| task.started <= until)
            && params
                .get("statusfilter")
                .is_none_or(|classes| property::list(classes).any(|class| class == class_of(task)))
            && !(params.flag("errors") && class_of(task) == "ok")
    };
    let mut cluster = call.sim.cluster();
    let history = cluster.history(node);
    let found: Vec<_> = match params.number("vmid") {
        Some(id) => history.of_vm(id).filter(wanted).collect(),
        None => history.running().chain(history.archived()).filter(wanted).collect(),
    };
    let rows = page(call, &found).map(|(_, task)| {
        let mut row = row(node, task, listed_user(task));
        row["status"] = json!(task.end.as_ref().map_or("RUNNING", |(_, status)| status));
        put(&mut row, "endtime", task.end.as_ref().map(|(time, _)| *time));
        row
    });
    let mut body = json!({"data": rows.collect::<Value>()});
    put(&mut body, "total", Some(found.len()).filter(|total| *total > 0));
    Ok(body)
}

/// `/cluster/tasks`, where a token does not even count as the owner of its own tasks.
pub fn recent(call: &Call) -> Result<Value> {
    call.params.allow(&[])?;
    let auditor = call.caller.may("/", &["Sys.Audit"]);
    let cluster = call.sim.cluster();
    let tasks = cluster.nodes.iter().flat_map(|(name, node)| {
        node.history
            .running()
            .chain(node.history.archived().take(RECENT_PER_NODE))
            .map(move |task| (name, task))
    });
    let rows = tasks.filter(|(_, task)| auditor || plain_user(task) == call.caller.id).map(|(node, task)| {
        let mut row = row(node, task, plain_user(task));
        put(&mut row, "endtime", task.end.as_ref().map(|(time, _)| *time));
        put(&mut row, "status", task.end.as_ref().map(|(_, status)| status.as_str()));
        row
    });
    Ok(rows.collect())
}

pub fn status(call: &Call, node: &str, upid: &str) -> Result<Value> {
    call.params.allow(&[])?;
    let mut cluster = call.sim.cluster();
    let task = find(call, &mut cluster, node, upid, "Sys.Audit")?;
    let mut row = row(node, task, plain_user(task));
    row["status"] = json!(if task.end.is_some() { "stopped" } else { "running" });
    put(&mut row, "exitstatus", task.end.as_ref().map(|(_, status)| status.as_str()));
    Ok(row)
}

pub fn log(call: &Call, node: &str, upid: &str) -> Result<Value> {
    call.params.allow(&[("start", Kind::COUNT), ("limit", Kind::COUNT)])?;
    let mut cluster = call.sim.cluster();
    let task = find(call, &mut cluster, node, upid, "Sys.Audit")?;
    let placeholder = ["no content".to_owned()];
    let log = if task.log.is_empty() { &placeholder } else { task.log.as_slice() };
    let lines: Value = page(call, log).map(|(index, line)| json!({"n": index + 1, "t": line})).collect();
    Ok(json!({"data": lines, "total": log.len()}))
}

pub fn abort(call: &Call, node: &str, upid: &str) -> Result<Value> {
    call.params.allow(&[])?;
    find(call, &mut call.sim.cluster(), node, upid, "Sys.Modify")?.abort.cancel();
    Ok(Value::Null)
}

fn find<'a>(
    call: &Call,
    cluster: &'a mut Cluster,
    node: &str,
    upid: &str,
    privilege: &str,
) -> Result<&'a Record> {
    let task = cluster.history(node).find(upid).ok_or_else(|| {
        let well_formed = fits!(upid, "UPID:[a-zA-Z0-9-]+(:[0-9A-Fa-f]{8,9}){3}(:[!-9;-~]*){3}:");
        ApiError::parameter("upid", if well_formed { "no such task" } else { "unable to parse worker upid" })
    })?;
    if !call.caller.owns(&task.user) {
        call.caller.require(&format!("/nodes/{node}"), &[privilege])?;
    }
    Ok(task)
}

fn page<'a, T>(call: &Call, items: &'a [T]) -> impl Iterator<Item = (usize, &'a T)> {
    let limit = match call.params.number("limit") {
        Some(0) => usize::MAX,
        limit => limit.unwrap_or(PAGE),
    };
    items.iter().enumerate().skip(call.params.number("start").unwrap_or(0)).take(limit)
}

fn row(node: &str, task: &Record, user: &str) -> Value {
    let mut row = json!({
        "upid": task.upid, "node": node, "pid": task.pid, "pstart": task.pstart(), "starttime": task.started,
        "type": task.kind, "id": task.upid.split(':').nth(6), "user": user,
    });
    put(&mut row, "tokenid", task.user[user.len()..].strip_prefix('!'));
    row
}

fn plain_user(task: &Record) -> &str {
    task.user.split_once('!').map_or(&task.user, |(user, _)| user)
}

/// Only finished tasks have their token split off.
fn listed_user(task: &Record) -> &str {
    if task.end.is_some() { plain_user(task) } else { &task.user }
}

fn class_of(task: &Record) -> &'static str {
    match task.end.as_ref().map(|(_, status)| status.as_str()) {
        Some("OK") => "ok",
        Some(status) if status.starts_with("WARNINGS: ") => "warning",
        None | Some(crate::proxmox::KILLED) => "unknown",
        Some(_) => "error",
    }
}
