//! The Basis Dynamix driver, against the simulator.

mod actions;
mod conformance;
mod contract;
mod destroying;
mod fields;
mod policies;
mod portable;
mod properties;
mod upgrade;
mod wire;
mod world;
