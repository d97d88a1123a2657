//! A Rancher machine pool.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Problem;

/// A Rancher machine pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PoolSpec {}

impl PoolSpec {
    pub(crate) fn validate(&self) -> Result<(), Problem> {
        Ok(())
    }
}
