//! Proxmox's own terms: a VM's configuration, a write to it, and all that one read shows. Nothing here does I/O.

mod config;
mod drive;
mod edit;
mod hotplug;
pub mod keys;
pub mod meaning;
mod properties;
mod seen;
mod step;
mod vm;

pub use self::{
    config::Config,
    drive::Drive,
    edit::Edit,
    hotplug::{is_always_live, is_live},
    properties::{NIC_MODELS, Properties},
    seen::{Image, Missing, Original, Placed, Seen, Snapshot},
    step::{Before, Step, Write},
    vm::Vm,
};
