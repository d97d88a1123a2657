//! What only libvirt has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::not_zero;
use crate::{Patch, Problem, Size, schema_transforms::not_resettable};

/// What only libvirt has.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    Option => #[serde(skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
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
