//! Seeding and inspecting a cluster from a test. Nothing done here is logged as an effect.

use std::{collections::BTreeMap, sync::Arc};

use tokio_util::task::AbortOnDropHandle;

use super::{
    Backup, Firewall, Guest, Power, Sim, StorageKind, StorageSetup, TOKEN, lab,
    model::{
        access::PRIVILEGES,
        cluster::{Cluster, Node, VmRef},
        property::GIB,
        vm::Vm,
    },
};
use crate::{Controls, Server};

/// A running simulator. Methods that name a VM, node or account panic if there is no such thing.
pub struct Proxmox {
    /// Effects, requests, faults and held tasks.
    pub controls: Controls,
    /// The listener: its certificate, stopping and restarting, and further listeners.
    pub server: Server,
    pub(super) sim: Arc<Sim>,
    pub(super) _statistics: AbortOnDropHandle<()>,
}

/// A VM as it is at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct VmView {
    pub id: u32,
    pub node: String,
    pub power: Power,
    /// The values in force, `description` and `lock` among them.
    pub config: BTreeMap<String, String>,
    /// Values that wait for a restart.
    pub pending: BTreeMap<String, String>,
    /// Keys whose removal waits for a restart.
    pub pending_deletes: Vec<String>,
    /// Snapshot names, sorted.
    pub snapshots: Vec<String>,
    /// The whole configuration file.
    pub file: String,
    pub digest: String,
}

impl VmView {
    fn of(vm: &Vm) -> Self {
        Self {
            id: vm.id,
            node: vm.node.clone(),
            power: vm.power(),
            config: vm.config.current.clone(),
            pending: vm.config.pending.clone(),
            pending_deletes: vm.config.deletes.keys().cloned().collect(),
            snapshots: vm.config.snapshots.keys().cloned().collect(),
            file: vm.file.clone(),
            digest: vm.digest.clone(),
        }
    }

    /// The value in force for `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.config.get(key).map(String::as_str)
    }
}

/// Connecting and inspecting.
impl Proxmox {
    /// The server's URL, without `/api2/json`.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// A `[targets.<name>]` table for a worker's configuration. More settings may be appended.
    pub fn target_table(&self, name: &str) -> String {
        let pin = self.server.tls().map(|tls| format!("fingerprint = \"{}\"\n", tls.fingerprint()));
        let (url, pin) = (self.url(), pin.unwrap_or_default());
        let delay = if self.sim.options.cleanup_delay.is_zero() { "start_delay = \"0s\"\n" } else { "" };
        format!("[targets.{name}]\ndriver = \"proxmox\"\nurl = \"{url}\"\n{pin}token = \"{TOKEN}\"\n{delay}")
    }

    /// The VM with this id, on whichever node.
    pub fn vm(&self, id: u32) -> Option<VmView> {
        self.sim.cluster().vms.get(&id).map(VmView::of)
    }

    /// The first VM with this name.
    pub fn vm_named(&self, name: &str) -> Option<VmView> {
        self.sim.cluster().vms.values().find(|vm| vm.config.get("name") == Some(name)).map(VmView::of)
    }

    /// Every VM and template, by id.
    pub fn vms(&self) -> Vec<VmView> {
        self.sim.cluster().vms.values().map(VmView::of).collect()
    }

    /// The volumes that belong to this VM id, attached or not, with their real sizes in bytes.
    pub fn volumes(&self, id: u32) -> BTreeMap<String, u64> {
        self.sim.cluster().storages.owned_by(id).map(|volume| (volume.id.clone(), volume.size)).collect()
    }

    /// The files in a VM's guest, by path. Each character stands for one byte.
    pub fn guest_files(&self, id: u32) -> BTreeMap<String, String> {
        self.sim.cluster().vms[&id].files.contents.clone()
    }

    /// A VM's firewall.
    pub fn firewall(&self, id: u32) -> Firewall {
        self.sim.cluster().vms[&id].firewall.clone().unwrap_or_default()
    }

    /// Gives a VM another, as an administrator would.
    pub fn set_firewall(&self, id: u32, firewall: Firewall) {
        self.sim.cluster().vms.get_mut(&id).expect("the VM exists").firewall = Some(firewall);
    }

    /// Moves a container, as an administrator would.
    pub fn move_container(&self, name: &str, node: &str) {
        let mut cluster = self.sim.cluster();
        cluster.containers.values_mut().filter(|it| it.name == name).for_each(|it| it.node = node.into());
    }

    /// Switches the datacenter's firewall, which is off at first.
    pub fn set_cluster_firewall(&self, on: bool) {
        self.sim.cluster().filters = on;
    }

    /// Every backup, oldest first.
    pub fn backups(&self) -> Vec<Backup> {
        self.sim.cluster().backups.clone()
    }

    /// Edits them, as an administrator would, or as time does.
    pub fn edit_backups(&self, edit: impl FnOnce(&mut Vec<Backup>)) {
        edit(&mut self.sim.cluster().backups);
    }

    /// The password that the guest agent last gave an account.
    pub fn guest_password(&self, id: u32, user: &str) -> Option<String> {
        self.sim.cluster().vms[&id].passwords.get(user).cloned()
    }

    /// Whether a failed hot-plug has left a NIC of the running VM on no bridge, which no call shows.
    pub fn is_disconnected(&self, id: u32, nic: &str) -> bool {
        self.sim.cluster().vms[&id].process.as_ref().is_some_and(|process| process.disconnected.contains(nic))
    }

    /// How many tasks are running, on all nodes.
    pub fn running_tasks(&self) -> usize {
        self.sim.cluster().nodes.values().map(|node| node.history.running().count()).sum()
    }

    /// How requests so far broke the schema given as [`Options::api_schema`](super::Options::api_schema).
    pub fn violations(&self) -> Vec<String> {
        self.sim.schema.as_ref().map(|schema| schema.violations()).unwrap_or_default()
    }
}

/// Seeding VMs. Cluster listings show these changes at once.
impl Proxmox {
    /// Adds or replaces a stopped VM, from the text of a configuration file. The volumes that it
    /// names come to exist, as large as their `size=` says.
    pub fn add_vm(&self, id: u32, node: &str, config: &str) {
        let mut cluster = self.sim.cluster();
        cluster.seed(&VmRef::new(node, id), config);
        cluster.report(id);
    }

    /// Adds a running VM like `web-1` under the lowest free id, which it returns.
    pub fn add_typical_vm(&self, node: &str, name: &str) -> u32 {
        let mut cluster = self.sim.cluster();
        let id = cluster.next_id();
        lab::add_typical_vm(&mut cluster, &VmRef::new(node, id), name);
        cluster.report(id);
        id
    }

    /// Removes a VM and its volumes.
    pub fn remove_vm(&self, id: u32) {
        self.change(id, |cluster, _| cluster.remove(id));
    }

    /// Sets or removes a value in force, as another administrator might: a `lock`, for example.
    pub fn set_config(&self, id: u32, key: &str, value: Option<&str>) {
        self.change(id, |cluster, at| {
            let mut vm = cluster.edit(at).expect("the VM was just found");
            match value {
                Some(value) => vm.config.set(key, value),
                None => vm.config.unset(key),
            }
            vm.adopt_volumes();
        });
    }

    /// Starts, pauses or stops a VM. Pending values stay pending.
    pub fn set_power(&self, id: u32, power: Power) {
        self.change(id, |cluster, at| cluster.force_power(at, power));
    }

    /// Sets how a VM's operating system behaves. Clones inherit it.
    pub fn set_guest(&self, id: u32, guest: Guest) {
        self.change_vm(id, |vm| vm.guest = guest);
    }

    /// Writes a file in a VM's guest, as one of its users might.
    pub fn set_guest_file(&self, id: u32, path: &str, content: &str) {
        self.change_vm(id, |vm| drop(vm.files.contents.insert(path.into(), content.into())));
    }

    /// Resizes a volume on its storage, which leaves the `size=` in the VM's configuration as it was.
    pub fn set_volume_size(&self, id: u32, volume: &str, bytes: u64) {
        self.change(id, |cluster, at| cluster.storages.adopt(&at.node, volume, bytes));
    }

    /// Puts a VM under the HA manager, or takes it out.
    pub fn set_ha(&self, id: u32, managed: bool) {
        self.change_vm(id, |vm| vm.ha_managed = managed);
    }

    /// Puts a VM in a resource pool.
    pub fn set_pool(&self, id: u32, pool: &str) {
        self.change_vm(id, |vm| vm.pool = Some(pool.to_owned()));
    }

    /// Moves a VM to another node, as HA recovery does. Local disks stay behind.
    pub fn move_vm(&self, id: u32, node: &str) {
        self.change_vm(id, |vm| vm.node = node.to_owned());
    }

    fn change_vm(&self, id: u32, change: impl FnOnce(&mut Vm)) {
        self.change(id, |cluster, at| change(cluster.vm_mut(at).expect("the VM was just found")));
    }

    fn change(&self, id: u32, change: impl FnOnce(&mut Cluster, &VmRef)) {
        let mut cluster = self.sim.cluster();
        let at = cluster.locate(id).unwrap_or_else(|| panic!("there is no VM {id}"));
        change(&mut cluster, &at);
        cluster.report(id);
    }
}

/// The cluster around the VMs.
impl Proxmox {
    /// Adds a node with 256 GiB of memory.
    pub fn add_node(&self, name: &str) {
        self.sim.cluster().nodes.insert(name.to_owned(), Node::new(256 * GIB));
    }

    /// Sets a node's memory, and how much of it is used by things other than VMs, in bytes.
    pub fn set_node_memory(&self, name: &str, total: u64, used: u64) {
        self.change_node(name, |node| (node.memory, node.own_memory) = (total, used));
    }

    /// Sets how many processors a node has.
    pub fn set_node_cpus(&self, name: &str, cpus: u64) {
        self.change_node(name, |node| node.cpus = cpus);
    }

    /// Takes a bridge or vnet from one node.
    pub fn remove_bridge(&self, node: &str, bridge: &str) {
        self.change_node(node, |node| node.bridges.retain(|name, _| *name != bridge));
    }

    /// Gives one node a bridge with this MTU, in place of the usual 1500.
    pub fn set_bridge_mtu(&self, node: &str, bridge: &'static str, mtu: u32) {
        self.change_node(node, |node| node.bridges.extend([(bridge, mtu)]));
    }

    /// Calls for an offline node get a 595.
    pub fn set_node_online(&self, name: &str, online: bool) {
        self.change_node(name, |node| node.online = online);
    }

    /// Without quorum, nothing can be created, started, moved or configured.
    pub fn set_quorum(&self, quorate: bool) {
        self.sim.cluster().quorate = quorate;
    }

    /// Sets the nodes' clock ahead of ours, or behind it.
    pub fn set_clock_offset(&self, seconds: i64) {
        self.sim.cluster().clock_offset_s = seconds;
    }

    /// Adds a storage to every node.
    pub fn add_storage(&self, name: &str, kind: StorageKind) {
        self.sim.cluster().storages.add(name, kind);
    }

    /// Says how a storage is set up: how much it holds, for example.
    pub fn set_storage(&self, name: &str, setup: StorageSetup) {
        self.sim.cluster().storages.setups.insert(name.to_owned(), setup);
    }

    /// Removes a storage from every node.
    pub fn remove_storage(&self, name: &str) {
        self.sim.cluster().storages.kinds.remove(name);
    }

    /// Puts a volume, such as an image, on a node's storage, or with `None` removes it.
    pub fn set_volume(&self, node: &str, volume: &str, bytes: Option<u64>) {
        let storages = &mut self.sim.cluster().storages;
        match bytes {
            Some(bytes) => storages.adopt(node, volume, bytes),
            None => storages.free(node, volume).expect("the storage exists"),
        }
    }

    /// Brings names, states and memory figures in cluster listings up to date.
    pub fn send_statistics(&self) {
        self.sim.cluster().send_statistics();
    }

    /// Makes the next task that succeeds end with `WARNINGS: 1` and this line in its log.
    pub fn warn_in_next_task(&self, warning: &str) {
        self.sim.cluster().next_warning = Some(warning.to_owned());
    }

    /// Drops finished tasks from every node's list, as a busy node soon does.
    pub fn rotate_task_history(&self) {
        self.sim.cluster().nodes.values_mut().for_each(|node| node.history.rotate(0));
    }

    fn change_node(&self, name: &str, change: impl FnOnce(&mut Node)) {
        change(self.sim.cluster().nodes.get_mut(name).unwrap_or_else(|| panic!("there is no node {name}")));
    }
}

/// Accounts. An `account` is a user (`jobs@pve`) or a token's id (`jobs@pve!worker`).
impl Proxmox {
    /// Adds an account with every privilege, or gives an account a new secret and every privilege.
    pub fn add_account(&self, account: &str, secret: &str) {
        self.sim.cluster().access.add(account, secret, PRIVILEGES);
    }

    /// Sets the account's privileges on `path` and below, such as `/` or `/vms/101`. The deepest path counts.
    pub fn set_privileges(&self, account: &str, path: &str, privileges: &[&str]) {
        let privileges = privileges.iter().map(|name| name.to_string()).collect();
        self.sim.cluster().access.acl_mut(account).insert(path.to_owned(), privileges);
    }

    /// Takes one privilege from the account, on every path.
    pub fn revoke(&self, account: &str, privilege: &str) {
        for privileges in self.sim.cluster().access.acl_mut(account).values_mut() {
            privileges.remove(privilege);
        }
    }

    /// Makes every ticket issued so far invalid.
    pub fn expire_tickets(&self) {
        self.sim.cluster().access.expire_tickets();
    }
}
