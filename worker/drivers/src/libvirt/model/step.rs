//! The writes. They are a stored format: a later release finishes the steps that this one journals.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vmjobs_engine::Planned;
use vmjobs_schemas::Period;

use super::{devices::Device, seed::Seed};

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
    GrowVolume {
        path: String,
        size: u64,
    },
    DeleteVolume {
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
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Qcow2,
    Raw,
}
