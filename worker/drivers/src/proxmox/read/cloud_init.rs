//! The cloud-init keys that a running guest has yet to get.
//!
//! Proxmox lists most of them, but neither a changed address nor a new password. Those are found in the logs of the
//! tasks that have configured the VM since it started, for as long as its node lists them.

use std::collections::BTreeMap;

use vmjobs_engine::{Fault, Needs};

use super::deferred;
use crate::proxmox::{
    client::{Client, Task, TaskFilter},
    model::{
        Config, Vm,
        keys::{index, is_cloud_init},
    },
};

/// Each costs a call.
const MOST_TASKS: usize = 10;
/// The request opens the log, and each line of a description in it takes one.
const LINES: u32 = 200;
/// The uptime and the node's time are read apart.
const LEEWAY_S: i64 = 10;
/// After one of these, the guest has booted with all that was written before.
const RESTARTS: [&str; 5] = ["qmstart", "qmshutdown", "qmstop", "qmreboot", "qmrollback"];
/// Stands for a value that is only known to have been another.
const UNKNOWN: &str = "?";

/// Each key that has changed since the guest started, with its value then.
pub async fn at_start(
    client: &Client,
    vm: &Vm,
    needs: &Needs<'_>,
) -> Result<BTreeMap<String, Option<String>>, Fault> {
    let given = needs.spec.map(|spec| &spec.vm().cloud_init).filter(|given| !given.is_absent());
    if !(needs.details || given.is_some()) || !vm.in_force.has_cloud_init_drive() {
        return Ok(BTreeMap::new());
    }
    let rows = client.cloud_init(&vm.node, vm.id).await?.into_iter();
    let staged = rows.filter(|row| row.is_staged() && is_cloud_init(&row.key));
    let mut at_start: BTreeMap<_, _> = staged.map(|row| (row.key, row.value.0)).collect();

    let names_unlisted = given
        .and_then(|given| given.value())
        .is_some_and(|it| it.password.value().is_some() || !it.addresses.is_empty());
    let matters = names_unlisted || (needs.details && needs.wait_for.is_none());
    if matters && vm.config.0.keys().any(|key| is_unlisted(key)) {
        for key in deferred(written_since_start(client, vm).await)?.unwrap_or_default() {
            at_start.entry(key).or_insert_with(|| Some(UNKNOWN.into()));
        }
    }
    Ok(at_start)
}

fn is_unlisted(key: &str) -> bool {
    key == "cipassword" || index(key, "ipconfig").is_some()
}

async fn written_since_start(client: &Client, vm: &Vm) -> Result<Vec<String>, Fault> {
    let history = client.history(&vm.node, TaskFilter::of_vm(vm.id)).await?;
    // Without `Sys.Audit`, the task that started it is not listed unless it was ours.
    let uptime = vm.uptime.and_then(|uptime| i64::try_from(uptime.as_secs()).ok());
    let started = history
        .now
        .zip(uptime)
        .map_or(0, |(now, uptime)| now.saturating_sub(uptime).saturating_sub(LEEWAY_S));
    let is_restart = |task: &Task| {
        RESTARTS.contains(&task.kind.as_str())
            && task.end.as_ref().is_some_and(|(_, exit)| Task::is_success(exit))
    };
    let since = history.tasks.iter().take_while(|task| !is_restart(task));
    let updates: Vec<_> = since.filter(|task| task.kind == "qmconfig" && task.started >= started).collect();
    let mut keys = Vec::new();
    for task in updates.into_iter().take(MOST_TASKS) {
        keys.extend(written_in(&client.task_log(task, LINES).await?.join(" "), &vm.config));
    }
    Ok(keys)
}

/// The log opens with `update VM 100: -key value …`, in the order of the keys. A description may quote anything, so an
/// address counts only with the value that it has now, and a password only before the description.
fn written_in(log: &str, config: &Config) -> Vec<String> {
    let log = format!("{log} ");
    let head = log.split(" -description ").next().unwrap_or_default();
    let is_written = |(key, value): &(&String, &String)| match key.as_str() {
        "cipassword" => head.contains(" -cipassword "),
        _ => is_unlisted(key) && log.contains(&format!(" -{key} {value} ")),
    };
    config.0.iter().filter(is_written).map(|(key, _)| key.clone()).collect()
}
