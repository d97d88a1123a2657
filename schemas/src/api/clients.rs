//! The calling client.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A client and its rights. In each list, `*` is every one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Me {
    /// Its name, as in events. It is `local` where no clients are configured.
    pub name: String,
    /// The targets that it may see and use.
    pub targets: Vec<String>,
    /// The actions that it may submit.
    pub actions: Vec<String>,
    /// The owners of whom it must name one. A client that need name none has no such list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owners: Option<Vec<String>>,
    /// The fields of a spec that it may set.
    #[serde(default)]
    pub fields: Vec<String>,
    /// Whether it may cancel, abandon, retry, resolve, pause and resume.
    pub operator: bool,
}
