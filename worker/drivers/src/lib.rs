//! The vmjobs drivers, one for each platform.

pub mod common;
pub mod dynamix;
pub mod gce;
pub mod kube;
pub mod kubevirt;
pub mod libvirt;
pub mod proxmox;
pub mod rancher;
mod registry;

pub use self::registry::DriverName;
