//! The two calls that show one VM.

use std::time::Duration;

use vmjobs_engine::Fault;
use vmjobs_schemas::Power;

use crate::proxmox::{
    client::{Client, Setting},
    model::{Config, Vm},
};

/// [`Fault::Stale`] means that it is not on this node.
pub async fn read_vm(client: &Client, node: &str, id: u32) -> Result<Vm, Fault> {
    let (settings, status) = tokio::join!(client.settings(node, id), client.status(node, id));
    let (settings, status) = (settings?, status?);
    let mut vm = configured(id, node, settings);
    vm.power = match (status.status.as_str(), status.qmpstatus.as_deref()) {
        ("stopped", _) => Power::Stopped,
        (_, Some("paused" | "suspended" | "prelaunch" | "io-error" | "internal-error")) => Power::Paused,
        _ => Power::Running,
    };
    vm.usage = vm.is_up().then(|| Box::new(status.usage()));
    vm.pid = status.pid.number();
    vm.uptime = status.uptime.number().map(Duration::from_secs);
    vm.ha = status.ha.managed.is_set().then(|| status.ha.state.0.unwrap_or_else(|| "managed".into()));
    Ok(vm)
}

/// The VM as its configuration alone shows it, which is as if it were stopped.
pub fn configured(id: u32, node: &str, settings: Vec<Setting>) -> Vm {
    let mut vm = Vm::stopped(id, node, Config::default());
    for setting in settings {
        if setting.is_staged() {
            vm.staged.insert(setting.key.clone());
        }
        let next = setting.pending.0.or(setting.value.0.clone()).filter(|_| !setting.delete.is_set());
        vm.config.put(&setting.key, next);
        vm.in_force.put(&setting.key, setting.value.0);
    }
    vm
}
