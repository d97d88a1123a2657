//! What only libvirt has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Problem;

/// What only libvirt has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LibvirtSpec {}

impl LibvirtSpec {
    pub(crate) fn validate(&self) -> Result<(), Problem> {
        Ok(())
    }
}
