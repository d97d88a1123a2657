//! A backup, which is some volumes in one pool whose names begin alike. This is a stored format.
//!
//! | ending | |
//! |---|---|
//! | `.vda.qcow2` | a disk, with nothing below it |
//! | `.seed` | the cloud-init seed |
//! | `.json` | the [`Manifest`] |
//! | `.done` | empty, and made last: without it the backup is not whole |

use std::collections::BTreeMap;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use vmjobs_engine::Backup;

use super::{Drive, Volume, volume};

/// How the name of every volume of a backup begins.
pub const PREFIX: &str = "backup-";
pub const MANIFEST: &str = "json";
pub const DONE: &str = "done";
pub const MANIFEST_BYTES: u64 = 1 << 20;

const TIME: &str = "%Y%m%d-%H%M%S";

#[derive(Clone, Debug)]
pub struct Archive {
    pub backup: Backup,
    pub vm: Uuid,
    /// A host that has it.
    pub node: String,
    /// By their endings.
    pub volumes: BTreeMap<String, Volume>,
}

impl AsRef<Backup> for Archive {
    fn as_ref(&self) -> &Backup {
        &self.backup
    }
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// The domain's definition.
    pub xml: String,
    /// Its NICs' filters, by name.
    pub filters: BTreeMap<String, String>,
}

pub fn prefix(vm: Uuid) -> String {
    format!("{PREFIX}{vm}-")
}

/// What the names of the volumes have in common, for the backup of the run that `started` with this marker.
pub fn stem(vm: Uuid, started: Timestamp, marker: Uuid) -> String {
    format!(
        "{}{}-{:03}-{}",
        prefix(vm),
        started.strftime(TIME),
        started.subsec_millisecond(),
        volume::tag(marker)
    )
}

pub fn time_in(stem: &str, vm: Uuid) -> Option<Timestamp> {
    let [_tag, milliseconds, time] = stem.strip_prefix(&prefix(vm))?.rsplitn(3, '-').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let second = TimeZone::UTC.to_timestamp(DateTime::strptime(TIME, time).ok()?).ok()?;
    Timestamp::from_millisecond(second.as_millisecond() + i64::from(milliseconds.parse::<u16>().ok()?)).ok()
}

/// The ending of the volume that holds a drive's data. `None` if that is not the VM's own.
pub fn ending(drive: Drive<'_>) -> Option<String> {
    match drive.is_seed() {
        true => Some("seed".into()),
        false => (drive.is_private() && !drive.is_transient()).then(|| format!("{}.qcow2", drive.slot())),
    }
}

/// A manifest as its volume holds it.
pub fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize(MANIFEST_BYTES as usize, b' ');
    bytes
}
