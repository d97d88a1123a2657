//! Values that Google spells in more than one way. Each is read into one spelling, so that `==` compares them.

use std::{fmt, num::ParseIntError, ops::Deref};

use serde::{Deserialize, Serialize};

/// A resource's path, from `projects/` on. Google's own links also name a host and a version of the API.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Link(String);

impl Link {
    pub fn name(&self) -> &str {
        self.rsplit('/').next().unwrap_or_default()
    }

    pub fn project(&self) -> Option<&str> {
        self.strip_prefix("projects/")?.split('/').next()
    }
}

impl From<String> for Link {
    fn from(mut url: String) -> Self {
        Self(url.split_off(url.find("projects/").unwrap_or_default()))
    }
}

impl Deref for Link {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self)
    }
}

/// A value of one of Google's enumerations, which grow too often to be listed. `…UNSPECIFIED` counts as unset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Variant(String);

impl From<String> for Variant {
    fn from(name: String) -> Self {
        if name.contains("UNSPECIFIED") { Self::default() } else { Self(name) }
    }
}

impl From<&str> for Variant {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

impl Deref for Variant {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl PartialEq<&str> for Variant {
    fn eq(&self, name: &&str) -> bool {
        self.0 == *name
    }
}

/// A 64-bit integer, which travels as a string. Zero counts as unset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Long(pub u64);

impl TryFrom<String> for Long {
    type Error = ParseIntError;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        digits.parse().map(Self)
    }
}

impl From<Long> for String {
    fn from(number: Long) -> Self {
        number.0.to_string()
    }
}
