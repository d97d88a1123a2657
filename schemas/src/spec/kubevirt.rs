//! What only KubeVirt has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Problem;

/// What only KubeVirt has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KubevirtSpec {}

impl KubevirtSpec {
    pub(crate) fn validate(&self) -> Result<(), Problem> {
        Ok(())
    }
}
