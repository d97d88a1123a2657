//! The Proxmox VE driver, against the simulator and against recordings of real servers.

mod actions;
mod conformance;
mod cpu;
mod destroying;
mod fields;
mod finding;
mod fleet;
mod journal;
mod lab;
mod locks;
mod logins;
mod missing;
mod passwords;
mod portable;
mod properties;
mod recorded;
mod recovery;
mod results;
mod upgrade;
mod wire;
