//! What only Basis Dynamix has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Problem;

/// What only Basis Dynamix has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DynamixSpec {}

impl DynamixSpec {
    pub(crate) fn validate(&self) -> Result<(), Problem> {
        Ok(())
    }
}
