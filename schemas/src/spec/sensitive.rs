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

    /// A URL without its query and its login, either of which may grant access. Other text stays as it is.
    pub fn hidden_in_url(url: &str) -> String {
        let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let authority = match authority.rsplit_once('@') {
            Some((_, host)) => format!("{}@{host}", Self::HIDDEN),
            None => authority.into(),
        };
        match rest.split_once('?') {
            Some((path, query)) if !query.is_empty() => {
                format!("{scheme}://{authority}{path}?{}", Self::HIDDEN)
            }
            _ => format!("{scheme}://{authority}{rest}"),
        }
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
