//! The drivers, each against its simulator or a real daemon. No driver's tests use another's, so while you
//! work on one you can comment out the rest. They all use `portable`.

mod dynamix;
mod gce;
mod interception;
mod kube;
mod libvirt;
#[path = "../portable/mod.rs"]
mod portable;
mod proxmox;
