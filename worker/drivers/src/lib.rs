//! The vmjobs drivers, one for each platform.
//!
//! The worker uses only the registry: [`DriverName`], [`shared_settings`], and the [`CallMetrics`] that it hands to each driver. The
//! modules are public for the tests, and any release may change them.

pub mod common;
pub mod dynamix;
pub mod gce;
pub mod kube;
pub mod kubevirt;
pub mod libvirt;
mod metrics;
pub mod proxmox;
pub mod rancher;
mod registry;

pub use self::{
    metrics::CallMetrics,
    registry::{DriverName, shared_settings},
};
