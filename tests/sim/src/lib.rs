//! Simulators of the platforms that vmjobs drives.

pub mod dynamix;
pub mod gce;
pub mod kube;
pub mod kubevirt;
pub mod proxmox;
pub mod rancher;
