//! What only Proxmox VE has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Problem;

/// What only Proxmox VE has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProxmoxSpec {}

impl ProxmoxSpec {
    pub(crate) fn validate(&self) -> Result<(), Problem> {
        Ok(())
    }
}
