//! A VM's firewall file.

use std::collections::BTreeMap;

use sha1::{Digest, Sha1};

pub type Fields = BTreeMap<String, String>;

/// What `/etc/pve/firewall/<id>.fw` holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Firewall {
    pub options: Fields,
    /// In the order in which they are tried.
    pub rules: Vec<Fields>,
    /// The entries of each IP set, with `cidr` among their fields.
    pub sets: BTreeMap<String, Vec<Fields>>,
    pub set_comments: Fields,
}

/// Each list has a digest of its own.
pub fn digest<'a>(rows: impl IntoIterator<Item = &'a Fields>) -> String {
    let fields = rows.into_iter().flatten().map(|(name, value)| format!("{name}:{value},"));
    hex::encode(Sha1::digest(String::from_iter(fields)))
}
