//! A backup of a VM.

use super::{config::Section, firewall::Firewall};

/// One file or snapshot on a storage for backups.
#[derive(Clone, Debug)]
pub struct Backup {
    pub volume: String,
    pub vm: u32,
    pub notes: Option<String>,
    pub protected: bool,
    /// In Unix seconds.
    pub taken_at: i64,
    /// The node that wrote it.
    pub(in crate::proxmox) node: String,
    pub(in crate::proxmox) config: Section,
    pub(in crate::proxmox) firewall: Option<Firewall>,
}
