//! Proxmox's own terms: a VM's configuration, a write to it, and all that one read shows. Nothing here does I/O.

mod archive;
mod config;
mod cost;
mod drive;
mod edit;
pub mod firewall;
mod host_devices;
mod hotplug;
pub mod key_file;
pub mod keys;
pub mod meaning;
mod notes;
mod offer;
mod properties;
mod seen;
mod step;
mod stub;
mod vm;

pub use self::{
    archive::Archive,
    config::Config,
    drive::Drive,
    edit::Edit,
    firewall::{Firewall, FirewallWrite, RuleRow},
    hotplug::{is_always_live, is_live},
    key_file::KeyFile,
    notes::Notes,
    offer::{Capacity, DiskStorage, Space},
    properties::{NIC_MODELS, Properties},
    seen::{Image, Original, Placed, Seen, Snapshot},
    step::{Before, Restore, Step, Write, is_snapshot_note, snapshot_note},
    vm::Vm,
};
