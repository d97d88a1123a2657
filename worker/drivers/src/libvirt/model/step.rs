//! The writes. They are a stored format: a later release finishes the steps that this one journals.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vmjobs_engine::Planned;
use vmjobs_schemas::Period;

use super::{Filter, Format, Limits, devices::Device, seed::Seed, volume::Volume};

/// Where a domain is, or will be.
#[derive(Clone, Debug)]
pub struct At {
    pub node: String,
    pub vm: Uuid,
}

impl At {
    pub fn step(&self, write: Write) -> Step {
        Step { node: self.node.clone(), vm: self.vm, write }
    }

    pub fn plan(&self, write: Write, summary: impl Into<String>) -> Planned<Step> {
        Planned::new(self.step(write), summary)
    }

    /// Defines a filter, which goes again if the job fails and the domain is not there.
    pub fn plan_filter(&self, name: &str, filter: &Filter, summary: String) -> Planned<Step> {
        let undo = Some(self.step(Write::RemoveFilter { name: name.into(), unless_used: true }));
        Planned {
            undo,
            ..self.plan(Write::DefineFilter { name: name.into(), xml: filter.to_xml(name) }, summary)
        }
    }

    /// Makes a volume, which goes again if the job fails before the domain has it. `from` is the path of one to copy.
    pub fn plan_volume(
        &self,
        volume: &Volume,
        format: Format,
        from: Option<String>,
        summary: String,
    ) -> Planned<Step> {
        let Volume { pool, name, capacity, .. } = volume.clone();
        let undo = Some(self.step(Write::Discard { pool: pool.clone(), name: name.clone() }));
        Planned { undo, ..self.plan(Write::CreateVolume { pool, name, format, capacity, from }, summary) }
    }
}

/// One write to one domain, or to a volume of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub node: String,
    pub vm: Uuid,
    pub write: Write,
}

/// Sizes are in bytes. An `Option` that planning leaves empty is filled just before the write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Write {
    /// `replaces` is the digest of the definition that `xml` was made from, if there is one.
    Define {
        xml: String,
        stamp: String,
        replaces: Option<String>,
        /// The path of the boot disk that it takes out of use, to be cleaned up.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        old_disk: Option<String>,
        /// Likewise, of the disks that a restore or a move replaces.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        replaced: Vec<String>,
        /// Likewise, of the seed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        old_seed: Option<String>,
    },
    Undefine {
        /// Whether the file of UEFI variables stays.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keep_nvram: bool,
    },
    SetLabels {
        labels: BTreeMap<String, String>,
        live: bool,
    },
    SetDescription {
        text: String,
        live: bool,
    },
    SetAutostart {
        on: bool,
    },

    /// `from` is the path of the volume to copy.
    CreateVolume {
        pool: String,
        name: String,
        format: Format,
        capacity: u64,
        from: Option<String>,
    },
    FillSeed {
        path: String,
        seed: Seed,
    },
    /// From the seed at `from` on `node`.
    CopySeed {
        node: String,
        from: String,
        path: String,
    },
    GrowVolume {
        path: String,
        size: u64,
    },
    DeleteVolume {
        path: String,
    },
    /// Deletes a volume that this job made, unless the domain has come to use it.
    Discard {
        pool: String,
        name: String,
    },
    /// Deletes a volume that the domain has left behind, unless anything has come to use it.
    DeleteMoved {
        path: String,
    },

    GrowDisk {
        slot: String,
        size: u64,
    },
    SetMemory {
        size: u64,
    },
    SetOnlineCpus {
        count: u32,
    },
    Plug {
        device: Device,
        xml: Option<String>,
    },
    Relink {
        /// Whether the NIC gets another filter by it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        refilters: bool,
        mac: String,
        xml: Option<String>,
    },
    Unplug {
        device: Device,
        xml: Option<String>,
    },

    Start,
    /// With `force`, running out of time is no failure: a `PowerOff` follows.
    Shutdown {
        timeout: Period,
        force: bool,
        run: Option<u32>,
    },
    PowerOff {
        run: Option<u32>,
    },
    Reset,
    Pause,
    Resume,

    Snapshot {
        name: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        description: Option<String>,
    },
    Rollback {
        name: String,
        was_current: bool,
    },
    DeleteSnapshot {
        name: String,
    },
    Migrate {
        to: String,
        live: bool,
        /// The new path of each file that goes along, by its old one.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        moved: BTreeMap<String, String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        arrival: Option<Arrival>,
    },
    DefineFilter {
        name: String,
        xml: String,
    },
    /// With `unless_used`, it stays if the domain is on this host.
    RemoveFilter {
        name: String,
        unless_used: bool,
    },
    /// Of the running guest. A limit that is `None` stays, and 0 is none.
    SetLimits {
        slot: String,
        limits: Limits,
    },
    ChangeMedium {
        slot: String,
        xml: Option<String>,
    },
    SetPassword {
        user: String,
    },
    FillManifest {
        path: String,
        text: String,
    },
    /// Has QEMU write these disks, as they are at one moment, to the volumes at these paths.
    Backup {
        targets: BTreeMap<String, String>,
        freeze: bool,
        /// When the first of those was last written before.
        modified: Option<(u64, u32)>,
    },
    /// Has QEMU copy a disk to the volume at `path`, and keep that up to date.
    Mirror {
        slot: String,
        path: String,
        format: Format,
    },
    /// Switches the guest and its definition to that copy. `old` is the path of the volume to clean up.
    Pivot {
        slot: String,
        path: String,
        old: Option<String>,
    },
    StopMirror {
        slot: String,
        path: String,
    },
}

impl Write {
    /// Whether it is to a volume or a filter, which can be there without the domain.
    pub fn needs_no_domain(&self) -> bool {
        use Write::*;
        matches!(
            self,
            CreateVolume { .. } | FillSeed { .. } | CopySeed { .. } | GrowVolume { .. } | FillManifest { .. }
        ) || matches!(self, DeleteVolume { .. } | Discard { .. } | DeleteMoved { .. })
            || matches!(self, DefineFilter { .. } | RemoveFilter { .. })
    }
}

/// A domain as it is to be on the host that some of its files move to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    /// Those of the disks that are mirrored there.
    pub slots: Vec<String>,
    pub live: String,
    pub next: String,
}
