//! What only Google Compute Engine has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Problem;

/// What only Google Compute Engine has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GceSpec {}

impl GceSpec {
    pub(crate) fn validate(&self) -> Result<(), Problem> {
        Ok(())
    }
}
