//! What a cluster is made of, and the rules that hold whichever call changes it.

pub mod access;
pub mod backup;
pub mod cluster;
pub mod config;
pub mod devices;
pub mod dice;
pub mod disks;
pub mod firewall;
pub mod formats;
pub mod guest_files;
pub mod history;
pub mod keys;
pub mod password;
pub mod pending;
pub mod property;
pub mod storage;
pub mod vm;
