//! The Google Compute Engine driver, against the simulator. No test looks for a credential anywhere else.

mod actions;
mod addresses;
mod conformance;
mod contract;
mod disks;
mod fields;
mod hosting;
mod logins;
mod portable;
mod properties;
mod tags;
mod upgrade;
mod versions;
mod wire;
mod world;
