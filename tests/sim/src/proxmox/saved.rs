//! A cluster's VMs, volumes and tasks as JSON, from which another simulator can carry on.
//!
//! Samples of earlier releases hold this form, so a field may be added but never changed or required.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Proxmox,
    model::{
        history::{History, Record},
        vm::{Process, Vm},
    },
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Saved {
    /// The nodes' time, in Unix seconds.
    now: i64,
    seed: u64,
    vms: BTreeMap<u32, SavedVm>,
    /// Sizes by node and volume id. The node of a shared storage is blank.
    volumes: BTreeMap<String, BTreeMap<String, u64>>,
    /// By node and pid.
    tasks: BTreeMap<String, BTreeMap<u32, Record>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct SavedVm {
    node: String,
    file: String,
    pid: Option<u32>,
    uptime_s: u64,
    paused: bool,
    ha_managed: bool,
    pool: Option<String>,
}

impl SavedVm {
    fn of(vm: &Vm) -> Self {
        let process = vm.process.as_ref();
        Self {
            node: vm.node.clone(),
            file: vm.file.clone(),
            pid: process.map(|process| process.pid),
            uptime_s: process.map_or(0, |process| process.uptime().as_secs()),
            paused: process.is_some_and(|process| process.paused),
            ha_managed: vm.ha_managed,
            pool: vm.pool.clone(),
        }
    }

    fn into_vm(self, id: u32) -> Vm {
        let mut process = self.pid.map(|pid| Process::new(pid, Duration::from_secs(self.uptime_s)));
        process.iter_mut().for_each(|process| process.paused = self.paused);
        Vm { process, ha_managed: self.ha_managed, pool: self.pool, ..Vm::new(id, &self.node, &self.file) }
    }
}

impl Proxmox {
    /// The VMs, volumes and tasks as they are now.
    pub fn save(&self) -> Value {
        let cluster = self.sim.cluster();
        let mut saved = Saved { now: cluster.now(), seed: cluster.dice.0.get_seed(), ..Saved::default() };
        saved.vms.extend(cluster.vms.iter().map(|(id, vm)| (*id, SavedVm::of(vm))));
        for (node, volume) in cluster.storages.volumes() {
            saved.volumes.entry(node.to_owned()).or_default().insert(volume.id.clone(), volume.size);
        }
        for (name, node) in &cluster.nodes {
            let tasks = node.history.running().chain(node.history.archived());
            saved.tasks.insert(name.clone(), tasks.map(|task| (task.pid, task.clone())).collect());
        }
        json!(saved)
    }

    /// Replaces them with what [`save`](Self::save) gave, and sets the nodes' clock back to that moment.
    /// A task that was running stays so until the next restore.
    pub fn restore(&self, saved: &Value) -> anyhow::Result<()> {
        let mut saved = Saved::deserialize(saved)?;
        let mut cluster = self.sim.cluster();
        cluster.clock_offset_s += saved.now - cluster.now();
        cluster.dice.0.seed(saved.seed);
        cluster.replace_vms(saved.vms.into_iter().map(|(id, vm)| (id, vm.into_vm(id))).collect());
        cluster.storages.free_everything();
        for (node, volumes) in &saved.volumes {
            volumes.iter().for_each(|(id, size)| cluster.storages.adopt(node, id, *size));
        }
        for (name, node) in &mut cluster.nodes {
            node.history = History::of(saved.tasks.remove(name).unwrap_or_default().into_values());
        }
        Ok(())
    }
}
