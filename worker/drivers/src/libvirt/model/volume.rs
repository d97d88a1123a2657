//! Volumes, and the names by which the driver knows those that it made.

use uuid::Uuid;

const TAG_LENGTH: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub pool: String,
    pub name: String,
    pub path: String,
    /// What its pool knows it by. That is only the path, unless the device has an id of its own.
    pub key: String,
    pub capacity: u64,
    /// The bytes that it takes up.
    pub allocation: u64,
    /// When it was last written, in seconds and nanoseconds. `None` unless it is a file.
    pub modified: Option<(u64, u32)>,
}

impl Volume {
    /// Whether another host's volume is this very device. Each host may have one of its own at the same path.
    pub fn is_same_device(&self, other: &Self) -> bool {
        let is_id = !self.key.is_empty() && !self.key.starts_with('/') && self.key != self.path;
        is_id && (&self.key, self.capacity) == (&other.key, other.capacity)
    }
}

/// It is in the name of every volume that the run with this marker makes, and of no other.
pub fn tag(marker: Uuid) -> String {
    Uuid::new_v5(&marker, b"volume").simple().to_string()[..TAG_LENGTH].into()
}

pub fn disk_name(vm: &str, slot: &str, marker: Uuid) -> String {
    format!("{}-{slot}-{}.qcow2", plain(vm), tag(marker))
}

pub fn is_made_by(path: &str, marker: Uuid) -> bool {
    path.ends_with(&format!("-{}.qcow2", tag(marker)))
}

/// Whether [`disk_name`] could have given `name` to a disk of a VM called `vm`.
pub fn is_named_after(name: &str, vm: &str) -> bool {
    vm_in(name).is_some_and(|found| found == plain(vm))
}

/// The VM in a name that [`disk_name`] could have given.
pub fn vm_in(name: &str) -> Option<&str> {
    match name.strip_suffix(".qcow2")?.rsplitn(3, '-').collect::<Vec<_>>()[..] {
        [tag, _slot, vm] if tag.len() == TAG_LENGTH && tag.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
            Some(vm)
        }
        _ => None,
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn plain(vm: &str) -> String {
    vm.chars().take(64).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}
