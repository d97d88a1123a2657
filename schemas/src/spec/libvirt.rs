//! What only libvirt has.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DiskFile, checks::not_zero};
use crate::{Patch, Problem, Size, schema_transforms::not_resettable};

/// What only libvirt has.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
    BTreeMap => #[serde(skip_serializing_if = "BTreeMap::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LibvirtSpec {
    /// How many of the processors in `cpu` are plugged in. It can change while the VM runs. By
    /// default all are.
    #[schemars(range(min = 1, max = 4096))]
    pub online_cpus: Patch<u32>,
    /// A ceiling below which `memory` can change while the VM runs, through the guest's balloon
    /// driver. By default there is no room above `memory`.
    pub max_memory: Patch<Size>,
    /// The machine type of a new VM, such as `q35`. By default the host's.
    pub machine: Option<String>,
    /// Whether it has a serial port, for a console. A VM that is made from nothing gets one unless this is false.
    pub serial: Patch<bool>,
    /// More about the disks, by their slots.
    pub disks: BTreeMap<String, DiskFile>,
}

impl LibvirtSpec {
    pub(crate) fn validate(&self) -> Result<(), Problem> {
        if self.online_cpus.value().is_some_and(|count| !(1..=4096).contains(count)) {
            return Err(Problem::at("online_cpus", "must be between 1 and 4096"));
        }
        if let Some(machine) = &self.machine {
            machine.parse::<crate::Name>().map_err(|problem| problem.within("machine"))?;
        }
        not_zero(self.max_memory.value(), "max_memory")
    }
}
