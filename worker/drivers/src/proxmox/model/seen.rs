//! All that one read shows.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use vmjobs_schemas::{Code, Failure, Size};

use super::{config::Config, key_file::KeyFile, vm::Vm};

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
    /// By the name that the spec gives them.
    pub images: BTreeMap<String, Result<Image, Failure>>,
    pub missing: Missing,
    /// The formats that each storage offers for a new disk.
    pub formats: BTreeMap<String, Vec<String>>,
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
    /// How many processors the VM's node has, if that is known.
    pub node_processors: Option<u64>,
    /// Whether the VM has the spec's cloud-init password, if that is known.
    pub has_password: Option<bool>,
    /// A token never counts as root, not even root's.
    pub is_root: bool,
    /// What the guest agent reports.
    pub addresses: Vec<IpAddr>,
}

/// What the spec names, and the VM's node is known not to offer to the credential.
#[derive(Clone, Debug, Default)]
pub struct Missing {
    pub bridges: BTreeSet<String>,
    pub storages: BTreeSet<String>,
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
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub name: String,
    /// False while it is being made or removed, and after that has failed.
    pub is_whole: bool,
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

    /// The format to ask `storage` for: the one to be `kept`, or else qcow2, since a raw file takes no snapshots.
    pub fn format<'a>(&self, storage: &str, kept: Option<&'a str>) -> Option<&'a str> {
        let offered = self.formats.get(storage)?;
        kept.into_iter().chain(["qcow2"]).find(|format| offered.iter().any(|it| it == format))
    }

    pub fn image(&self, name: &str) -> Result<&Image, Failure> {
        found(name, self.images.get(name))
    }
}

fn found<'a, T>(what: &str, search: Option<&'a Result<T, Failure>>) -> Result<&'a T, Failure> {
    let unread = || Failure::new(Code::NotFound, format_args!("{what} was not looked for"));
    search.ok_or_else(unread)?.as_ref().map_err(Failure::clone)
}
