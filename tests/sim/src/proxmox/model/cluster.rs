//! The whole cluster's state.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use tokio::sync::RwLock;

use super::{
    access::Access,
    backup::Backup,
    config::{Section, drives},
    devices::{BRIDGES, USUAL_MTU},
    dice::Dice,
    history::History,
    property::{GIB, MIB},
    storage::{self, StorageKind, Storages},
    vm::{Edit, Power, Process, Vm},
};
use crate::proxmox::{
    Release,
    error::{ApiError, Result, die},
};

const FIRST_ID: u32 = 100;
const STATISTICS_LIFE_S: i64 = 300;

/// A VM as a URL names it: by its id, on the node where the caller believes it to be.
#[derive(Clone)]
pub struct VmRef {
    pub node: String,
    pub id: u32,
}

impl VmRef {
    pub fn new(node: &str, id: u32) -> Self {
        Self { node: node.to_owned(), id }
    }

    fn missing(&self) -> ApiError {
        let Self { node, id } = self;
        ApiError::failure(format_args!(
            "Configuration file 'nodes/{node}/qemu-server/{id}.conf' does not exist"
        ))
    }
}

pub struct Node {
    pub online: bool,
    pub cpus: u64,
    /// Its bridges and SDN vnets, each with its MTU.
    pub bridges: BTreeMap<&'static str, u32>,
    pub memory: u64,
    pub own_memory: u64,
    /// What its VMs used when it last sent statistics.
    pub vm_memory: u64,
    pub history: History,
}

impl Node {
    pub fn new(memory: u64) -> Self {
        Self {
            online: true,
            cpus: 64,
            bridges: BRIDGES.map(|(name, _)| (name, USUAL_MTU)).into(),
            memory,
            own_memory: 4 * GIB,
            vm_memory: 0,
            history: History::default(),
        }
    }
}

pub struct Container {
    pub node: String,
    pub name: String,
}

/// What a node last reported about a VM id. It outlives the VM.
pub struct Statistics {
    pub name: String,
    pub running: bool,
    pub template: bool,
    pub cpus: u64,
    pub memory: u64,
    pub uptime_s: u64,
    sent: i64,
}

impl Statistics {
    pub fn of(vm: &Vm, now: i64) -> Self {
        Self {
            name: vm.name(),
            running: vm.is_running(),
            template: vm.is_template(),
            cpus: vm.config.cpus(),
            memory: vm.config.memory_mib() * MIB,
            uptime_s: vm.process.as_ref().map_or(0, |process| process.uptime().as_secs()),
            sent: now,
        }
    }

    pub fn status(&self) -> &'static str {
        if self.running { "running" } else { "stopped" }
    }
}

pub struct Cluster {
    pub release: Release,
    pub nodes: BTreeMap<String, Node>,
    pub vms: BTreeMap<u32, Vm>,
    pub containers: BTreeMap<u32, Container>,
    pub statistics: HashMap<u32, Statistics>,
    pub storages: Storages,
    pub backups: Vec<Backup>,
    /// Whether the datacenter's firewall is on.
    pub filters: bool,
    pub access: Access,
    /// Resource pools, with their comments.
    pub pools: BTreeMap<String, Option<String>>,
    /// The tags that take `Sys.Modify` to set or remove.
    pub registered_tags: BTreeSet<String>,
    /// The ids that are handed out, if not all are.
    pub id_range: Option<Range<u32>>,
    pub dice: Dice,
    pub quorate: bool,
    pub clock_offset_s: i64,
    pub next_warning: Option<String>,
    file_locks: HashMap<u32, Arc<RwLock<()>>>,
    /// No id below this is free.
    lowest_free: u32,
    last_pid: u32,
}

impl Cluster {
    pub fn new(release: Release) -> Self {
        Self {
            release,
            nodes: BTreeMap::new(),
            vms: BTreeMap::new(),
            containers: BTreeMap::new(),
            statistics: HashMap::new(),
            storages: Storages::default(),
            backups: Vec::new(),
            filters: false,
            access: Access::default(),
            pools: BTreeMap::new(),
            registered_tags: BTreeSet::new(),
            id_range: None,
            dice: Dice::default(),
            quorate: true,
            clock_offset_s: 0,
            next_warning: None,
            file_locks: HashMap::new(),
            lowest_free: FIRST_ID,
            last_pid: 2000,
        }
    }

    /// The nodes' time, in Unix seconds.
    pub fn now(&self) -> i64 {
        jiff::Timestamp::now().as_second() + self.clock_offset_s
    }

    pub fn check_quorum(&self) -> Result {
        if !self.quorate {
            die!("cluster not ready - no quorum?");
        }
        Ok(())
    }

    pub fn node(&self, name: &str) -> Result<&Node> {
        self.nodes.get(name).ok_or_else(|| ApiError::failure(format_args!("no such cluster node '{name}'")))
    }

    pub fn history(&mut self, node: &str) -> &mut History {
        &mut self.nodes.get_mut(node).expect("calls for unknown nodes are not routed").history
    }

    pub fn locate(&self, id: u32) -> Option<VmRef> {
        self.vms.get(&id).map(|vm| VmRef::new(&vm.node, id))
    }

    pub fn vm(&self, at: &VmRef) -> Result<&Vm> {
        self.vms.get(&at.id).filter(|vm| vm.node == at.node).ok_or_else(|| at.missing())
    }

    pub fn vm_mut(&mut self, at: &VmRef) -> Result<&mut Vm> {
        self.vms.get_mut(&at.id).filter(|vm| vm.node == at.node).ok_or_else(|| at.missing())
    }

    /// Like [`vm`](Self::vm), in the words of the calls that first look for the VM's process.
    pub fn vm_process(&self, at: &VmRef) -> Result<&Vm> {
        let VmRef { node, id } = at;
        self.vm(at).map_err(|_| {
            ApiError::failure(format_args!("unable to find configuration file for VM {id} on node '{node}'"))
        })
    }

    pub fn edit(&mut self, at: &VmRef) -> Result<Edit<'_>> {
        let vm = self.vms.get_mut(&at.id).filter(|vm| vm.node == at.node).ok_or_else(|| at.missing())?;
        Ok(Edit {
            before: vm.config.clone(),
            bridges: &self.nodes[&at.node].bridges,
            vm,
            storages: &mut self.storages,
            dice: &mut self.dice,
        })
    }

    /// Fails as a write to the VM's file does when the cluster file system is read-only.
    pub fn check_writable(&self, at: &VmRef) -> Result {
        if !self.quorate {
            let VmRef { node, id } = at;
            die!(
                "unable to open file '/etc/pve/nodes/{node}/qemu-server/{id}.conf.tmp.1234' - Permission denied"
            );
        }
        Ok(())
    }

    pub fn file_lock(&mut self, id: u32) -> Arc<RwLock<()>> {
        self.file_locks.entry(id).or_default().clone()
    }

    pub fn check_pool(&self, pool: Option<&str>) -> Result {
        match pool.filter(|pool| !self.pools.contains_key(*pool)) {
            Some(pool) => Err(ApiError::new(
                403,
                format_args!("Permission check failed (pool '{pool}' does not exist)"),
            )),
            None => Ok(()),
        }
    }

    /// A volume of a VM is imported only on that VM's node, whatever storage it is on.
    pub fn check_imports(&self, node: &str, values: &Section) -> Result {
        for (_, drive) in drives(values) {
            let owner = drive.option("import-from").and_then(storage::owner).and_then(|id| self.vms.get(&id));
            if let Some(owner) = owner.filter(|owner| owner.node != node) {
                die!("owner VM {} not on local node", owner.id);
            }
        }
        Ok(())
    }

    pub fn is_taken(&self, id: u32) -> bool {
        self.vms.contains_key(&id) || self.containers.contains_key(&id)
    }

    pub fn check_unused(&self, id: u32) -> Result {
        match (self.vms.get(&id), self.containers.get(&id)) {
            (Some(vm), _) => die!("VM {id} already exists on node '{}'", vm.node),
            (_, Some(container)) => die!("CT {id} already exists on node '{}'", container.node),
            _ => Ok(()),
        }
    }

    pub fn next_id(&mut self) -> u32 {
        while self.is_taken(self.lowest_free) {
            self.lowest_free += 1;
        }
        self.lowest_free
    }

    /// Writes a new VM's file.
    pub fn insert(&mut self, at: &VmRef, file: &str) {
        self.vms.insert(at.id, Vm::new(at.id, &at.node, file));
    }

    /// Like [`insert`](Self::insert), and makes the volumes that the file names.
    pub fn seed(&mut self, at: &VmRef, file: &str) {
        assert!(self.nodes.contains_key(&at.node), "there is no node {}", at.node);
        self.storages.free_all_of(at.id);
        self.insert(at, file);
        self.edit(at).expect("the VM was just added").adopt_volumes();
    }

    /// Removes a VM's file and every volume of its own.
    pub fn remove(&mut self, id: u32) {
        self.storages.free_all_of(id);
        self.remove_file(id);
    }

    pub fn remove_file(&mut self, id: u32) {
        self.vms.remove(&id);
        self.lowest_free = self.lowest_free.min(id.max(FIRST_ID));
    }

    /// Puts other VMs in place of all, as if the cluster had never known any but these.
    pub fn replace_vms(&mut self, vms: BTreeMap<u32, Vm>) {
        let pids = vms.values().filter_map(|vm| Some(vm.process.as_ref()?.pid));
        self.last_pid = pids.fold(self.last_pid, u32::max);
        (self.vms, self.lowest_free) = (vms, FIRST_ID);
        self.statistics.clear();
        self.send_statistics();
    }

    pub fn new_process(&mut self) -> Process {
        self.last_pid += 1;
        Process::new(self.last_pid, Duration::ZERO)
    }

    /// Sets a seeded VM's power. One that comes to run has been up for an hour.
    pub fn force_power(&mut self, at: &VmRef, power: Power) {
        let fresh = Process::new(self.new_process().pid, Duration::from_secs(3600));
        let vm = self.vm_mut(at).expect("only VMs that exist are seeded");
        if vm.process.is_none() && power != Power::Stopped {
            vm.files.boot(&vm.config);
        }
        match power {
            Power::Stopped => vm.process = None,
            _ => vm.process.get_or_insert(fresh).paused = power == Power::Paused,
        }
    }

    /// Brings one VM's statistics up to date.
    pub fn report(&mut self, id: u32) {
        let now = self.now();
        self.statistics.extend(self.vms.get(&id).map(|vm| (id, Statistics::of(vm, now))));
    }

    pub fn send_statistics(&mut self) {
        let now = self.now();
        self.nodes.values_mut().for_each(|node| node.vm_memory = 0);
        for vm in self.vms.values() {
            let Some(node) = self.nodes.get_mut(&vm.node).filter(|node| node.online) else { continue };
            let statistics = Statistics::of(vm, now);
            node.vm_memory += if statistics.running { statistics.memory } else { 0 };
            self.statistics.insert(vm.id, statistics);
        }
        self.statistics.retain(|_, statistics| now - statistics.sent <= STATISTICS_LIFE_S);
    }

    /// A storage's type, and what it takes.
    pub fn describe_storage(&self, name: &str, kind: StorageKind) -> (&'static str, &'static str) {
        let (plugin, content) = match kind {
            StorageKind::Rbd => ("rbd", "images,rootdir"),
            StorageKind::LvmThin => ("lvmthin", "images,rootdir"),
            StorageKind::Lvm => ("lvm", "images,rootdir"),
            StorageKind::Directory => ("dir", "backup,images,import,iso,snippets"),
            StorageKind::BackupServer => ("pbs", "backup"),
        };
        (plugin, self.storages.setup(name).content.unwrap_or(content))
    }
}
