use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Text that travels to the platform, and appears in no event, log or error.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Sensitive(String);

impl Sensitive {
    /// What stands in for it wherever it would be shown.
    pub const HIDDEN: &str = "(hidden)";

    /// The text itself, to be sent to the platform.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Sensitive {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Sensitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::HIDDEN)
    }
}
