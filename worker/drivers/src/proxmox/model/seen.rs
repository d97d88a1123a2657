//! All that one read shows.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use vmjobs_schemas::{Code, Failure, Size};

use super::{
    Archive, Firewall,
    config::Config,
    drive::Drive,
    key_file::KeyFile,
    offer::{Capacity, DiskStorage},
    vm::Vm,
};

/// Beyond `vm`, a field is filled only for the ops that need it. What could not be found is kept as the failure
/// that it causes, because it may no longer matter by the time that an op asks.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub vm: Option<Vm>,
    /// Where and from what to make the VM, if there is none.
    pub placed: Option<Result<Placed, Failure>>,
    /// The node to move it to.
    pub destination: Option<Result<String, Failure>>,
    /// The storages that all nodes share, whose volumes a move leaves in place.
    pub shared_storages: BTreeSet<String>,
    /// Oldest first.
    pub snapshots: Vec<Snapshot>,
    /// Oldest first.
    pub backups: Vec<Archive>,
    /// The uid of a VM that is deleted, and has left those.
    pub deleted: Option<String>,
    /// Where a new one goes.
    pub backup_storage: Option<Result<String, Failure>>,
    /// The one to go back to, with the configuration in it.
    pub restored: Option<Result<(Archive, Config), Failure>>,
    /// The VM's, or that of the source of a clone which is yet to be made.
    pub firewall: Firewall,
    /// Whether the datacenter's firewall is on, or why the credential cannot tell.
    pub cluster_filters: Option<Result<bool, Failure>>,
    /// By the name that the spec gives them.
    pub images: BTreeMap<String, Result<Image, Failure>>,
    pub missing: Missing,
    /// Of the node's bridges, where that is known and matters to the spec.
    pub bridge_mtus: BTreeMap<String, u32>,
    /// Why the VM would not start again, if the job is to stop it only for a while.
    pub restart_refusal: Option<Failure>,
    /// Those that take disks, on the node where the VM is or is going.
    pub storages: BTreeMap<String, DiskStorage>,
    /// What the credential holds on any path. It is read for a job that must not fail halfway.
    pub privileges: Option<BTreeSet<String>>,
    /// The CPU model for a new VM whose spec names none, if the node has it.
    pub usual_model: Option<String>,
    /// Whether a disk is known to be on a storage, or in a format, that takes no snapshots.
    pub cannot_snapshot: bool,
    /// The VM's own volumes that another VM needs, or may, each with the reason.
    pub needed_elsewhere: BTreeMap<String, String>,
    /// Whether the VM is a clone in the making, and known to be that of a template.
    pub is_from_template: bool,
    /// The guest's files that may hold the SSH keys which the spec removes, or why the guest cannot be asked.
    pub key_files: Option<Result<Vec<KeyFile>, Failure>>,
    /// Whether the credential is known to lack the privilege to ask the guest agent for addresses.
    pub is_agent_barred: bool,
    /// Another VM that has the name which the spec asks for.
    pub name_holder: Option<u32>,
    /// Of the VM's node.
    pub capacity: Capacity,
    /// Whether the VM has the spec's cloud-init password, if that is known.
    pub has_password: Option<bool>,
    /// A token never counts as root, not even root's.
    pub is_root: bool,
    /// What the guest agent reports.
    pub addresses: Vec<IpAddr>,
    /// Whether the guest agent answered, if it was asked.
    pub agent: Option<bool>,
}

/// What the spec names, and the VM's node is known not to offer to the credential.
#[derive(Clone, Debug, Default)]
pub struct Missing {
    pub bridges: BTreeSet<String>,
    pub storages: BTreeSet<String>,
    /// CD images.
    pub media: BTreeSet<String>,
    pub cpu_model: Option<String>,
    /// Without their signs.
    pub cpu_flags: BTreeSet<String>,
    pub pool: Option<String>,
}

/// The id and node of a VM that is yet to be made.
#[derive(Clone, Debug)]
pub struct Placed {
    pub id: u32,
    pub node: String,
    pub original: Option<Original>,
}

/// What a clone is made from.
#[derive(Clone, Debug)]
pub struct Original {
    pub id: u32,
    pub node: String,
    pub config: Config,
    pub is_template: bool,
    pub full: bool,
    /// Whether the copy can be made straight onto another node. Otherwise it is made here and moved.
    pub is_shared: bool,
    /// The backup that it is taken from. `node` and `is_shared` are then about that.
    pub archive: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub name: String,
    /// False while it is being made or removed, and after that has failed.
    pub is_whole: bool,
    pub taken_at: Option<jiff::Timestamp>,
    /// The VM's configuration when it was taken, if an op needs that.
    pub config: Option<Config>,
}

/// A volume that a new disk can be copied from.
#[derive(Clone, Debug)]
pub struct Image {
    pub volume: String,
    /// The size of the copy, if the storage tells.
    pub size: Option<Size>,
}

impl Seen {
    pub fn placed(&self) -> Result<&Placed, Failure> {
        found("a place for the VM", self.placed.as_ref())
    }

    pub fn destination(&self) -> Result<&str, Failure> {
        found("a node for the VM", self.destination.as_ref()).map(String::as_str)
    }

    pub fn backup_storage(&self) -> Result<&str, Failure> {
        found("a storage for the backup", self.backup_storage.as_ref()).map(String::as_str)
    }

    pub fn restored(&self) -> Result<&(Archive, Config), Failure> {
        found("the backup", self.restored.as_ref())
    }

    /// The format to ask `storage` for: the one to be `kept`, or else qcow2, since a raw file takes no snapshots.
    pub fn format<'a>(&self, storage: &str, kept: Option<&'a str>) -> Option<&'a str> {
        let offered = &self.storages.get(storage)?.formats;
        kept.into_iter().chain(["qcow2"]).find(|format| offered.iter().any(|it| it == format))
    }

    /// The VM's configuration, or that of the source of a clone which is yet to be made.
    pub fn config(&self) -> Option<&Config> {
        let original = || Some(&self.placed().ok()?.original.as_ref()?.config);
        self.vm.as_ref().map(|vm| &vm.config).or_else(original)
    }

    /// The size of the disk that a write asks for, where that is known.
    pub fn requested_size(&self, drive: &Drive) -> Option<Size> {
        let Some(source) = drive.imported_from() else { return drive.size() };
        self.images.values().flatten().find(|image| image.volume == source)?.size
    }

    pub fn image(&self, name: &str) -> Result<&Image, Failure> {
        found(name, self.images.get(name))
    }
}

fn found<'a, T>(what: &str, search: Option<&'a Result<T, Failure>>) -> Result<&'a T, Failure> {
    let unread = || Failure::new(Code::NotFound, format_args!("{what} was not looked for"));
    search.ok_or_else(unread)?.as_ref().map_err(Failure::clone)
}
