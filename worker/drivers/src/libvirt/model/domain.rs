//! A domain as libvirt has it, and the data behind its disks.

use std::{collections::BTreeMap, fmt::Display};

use jiff::Timestamp;
use uuid::Uuid;
use vmjobs_schemas::{Code, Failure, Power};

use super::{
    Filter, Interface,
    definition::Definition,
    devices::{Drive, Source},
    step::At,
    volume::{self, Volume},
    xml::Paths,
};

/// A domain on one host.
#[derive(Clone, Debug)]
pub struct Domain {
    pub at: At,
    /// What it next starts from, secrets included, so that defining it again loses none.
    pub next: Definition,
    /// Of `next`, as libvirt printed it.
    pub digest: String,
    /// What runs, if anything does.
    pub live: Option<Definition>,
    pub power: Power,
    /// What libvirt is in the middle of.
    pub busy: Option<String>,
    pub persistent: bool,
    pub autostart: bool,
    /// It is off, with its memory in a file that the next start restores.
    pub saved: bool,
    /// Oldest first.
    pub snapshots: Vec<String>,
    pub snapshot_times: BTreeMap<String, Timestamp>,
    pub current_snapshot: Option<String>,
}

/// A domain, with what lies outside its XML.
#[derive(Clone, Debug)]
pub struct Vm {
    pub domain: Domain,
    pub backings: BTreeMap<Source, Backing>,
    pub addresses: Vec<String>,
    /// Those of ours that its NICs name, and that exist.
    pub filters: BTreeMap<String, Filter>,
}

/// What is known of a disk's data. Of a file that is missing, nothing is.
#[derive(Clone, Debug, Default)]
pub struct Backing {
    pub capacity: Option<u64>,
    /// `None` outside any pool.
    pub volume: Option<Volume>,
}

impl Backing {
    pub fn is_at(&self, path: &str) -> bool {
        self.volume.as_ref().is_some_and(|volume| volume.path == path)
    }
}

impl From<Volume> for Backing {
    fn from(volume: Volume) -> Self {
        Self { capacity: Some(volume.capacity), volume: Some(volume) }
    }
}

impl Domain {
    /// One that is defined, and has nothing else to it.
    pub fn stopped(at: At, next: Definition, digest: String) -> Self {
        Self {
            at,
            next,
            digest,
            live: None,
            power: Power::Stopped,
            busy: None,
            persistent: true,
            autostart: false,
            saved: false,
            snapshots: Vec::new(),
            snapshot_times: BTreeMap::new(),
            current_snapshot: None,
        }
    }

    /// The one that runs, if any does, and the next.
    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.live.iter().chain([&self.next])
    }

    /// Whether a drive holds a file of this name or path, or is noted as having done so.
    pub fn mentions(&self, file: &str) -> bool {
        let held = self.definitions().flat_map(Definition::drives).flat_map(Drive::chain).map(|it| it.name());
        held.chain(self.next.notes().detached).any(|path| path == file || volume::file_name(&path) == file)
    }

    /// Whether it has UEFI variables in a raw file, which a snapshot cannot hold.
    pub fn has_raw_variables(&self) -> bool {
        let xml = &self.live.as_ref().unwrap_or(&self.next).0;
        xml.value("os/loader/@type").as_deref() == Some("pflash")
            && xml.value("os/nvram/@format").as_deref() != Some("qcow2")
    }

    /// The refusal of what cannot be done to it as it is.
    pub fn unfit(&self, why: impl Display) -> Failure {
        Failure::new(Code::InvalidState, format_args!("{} {why}", self.next.name()))
    }

    /// For what needs a definition that lasts, and that no saved memory depends on.
    pub fn require_settled(&self) -> Result<(), Failure> {
        match (self.persistent, self.saved) {
            (false, _) => {
                Err(self.unfit("is transient: it has no definition, and would vanish if it stopped"))
            }
            (_, true) => Err(self.unfit("has its memory saved to disk; start it first")),
            _ => Ok(()),
        }
    }
}

impl Vm {
    /// libvirt copies a volume in the format that it guesses. A guest can make its raw disk look like an image that
    /// is backed by any file of the host.
    pub fn require_copyable(&self, drive: Drive<'_>) -> Result<(), Failure> {
        let format = self.backing(drive).volume.map(|volume| volume.format).unwrap_or_default();
        if drive.is_raw() && !["", "none", "unknown", "raw", "iso"].contains(&format.as_str()) {
            let why =
                format_args!("has the raw disk `{}`, which libvirt would copy as {format}", drive.slot());
            return Err(self.domain.unfit(why));
        }
        Ok(())
    }

    pub fn backing(&self, drive: Drive<'_>) -> Backing {
        drive.source().and_then(|source| self.backings.get(&source).cloned()).unwrap_or_default()
    }

    pub fn filter(&self, nic: &Interface<'_>) -> Option<&Filter> {
        self.filters.get(&nic.link().filter?)
    }

    /// The paths of the volumes that jobs have detached, and that are still there.
    pub fn detached(&self) -> impl Iterator<Item = String> {
        let is_attached =
            |path: &String| self.domain.next.drives().any(|drive| self.backing(drive).is_at(path));
        let exists = |path: &String| {
            self.backings.get(&Source::Path(path.clone())).is_some_and(|it| it.volume.is_some())
        };
        self.domain.next.notes().detached.into_iter().filter(move |path| exists(path) && !is_attached(path))
    }

    /// The disks that the run with this marker has given new volumes.
    pub fn disks_made_by(&self, marker: Uuid) -> impl Iterator<Item = Drive<'_>> {
        let is_made = move |source| matches!(source, Source::Path(path) if volume::is_made_by(&path, marker));
        self.domain.next.disks().filter(move |disk| disk.source().is_some_and(is_made))
    }

    /// One of those whose volume is not there.
    pub fn unmade_disk(&self, marker: Uuid) -> Option<Drive<'_>> {
        self.disks_made_by(marker).find(|disk| self.backing(*disk).volume.is_none())
    }
}

/// From the output of `domstate --reason`.
pub fn power_of(state: &str) -> Power {
    match state.split('(').next().unwrap_or_default().trim() {
        _ if state.contains("starting up") => Power::Unknown,
        "running" | "idle" | "in shutdown" => Power::Running,
        "paused" | "pmsuspended" => Power::Paused,
        "shut off" => Power::Stopped,
        _ => Power::Unknown,
    }
}
