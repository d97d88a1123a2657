//! The libvirt driver, against a private daemon and real QEMU guests.

mod changes;
mod chaos;
mod conformance;
mod daemon;
mod guest;
mod hosting;
mod hosts;
mod install;
mod lifecycle;
mod ownership;
mod portable;
mod properties;
mod real;
mod refusals;
mod seeds;
mod upgrade;
mod wire;
