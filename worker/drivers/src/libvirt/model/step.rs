//! The writes. They are a stored format: a later release finishes the steps that this one journals.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vmjobs_engine::Planned;
use vmjobs_schemas::Period;

use super::{devices::Device, seed::Seed, volume::Volume};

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
}

impl Write {
    pub fn is_on_a_volume(&self) -> bool {
        use Write::{CopySeed, CreateVolume, DeleteMoved, DeleteVolume, Discard, FillSeed, GrowVolume};
        matches!(self, CreateVolume { .. } | FillSeed { .. } | CopySeed { .. } | GrowVolume { .. })
            || matches!(self, DeleteVolume { .. } | Discard { .. } | DeleteMoved { .. })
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Qcow2,
    Raw,
}
