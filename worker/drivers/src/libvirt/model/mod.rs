//! libvirt's own things, as the driver holds them. Nothing here does I/O.

pub mod chores;
mod definition;
mod devices;
mod domain;
pub mod gap;
pub mod network;
pub mod seed;
mod seen;
mod snapshot;
mod step;
mod survey;
pub mod volume;
pub mod xml;

pub use self::{
    definition::{DEFAULT_CPU, Definition, LABELS, Topology, labels_element},
    devices::{Device, Drive, Interface, SEED_SERIAL, Source},
    domain::{Backing, Domain, Vm, power_of},
    seen::{Destination, Seen, Site},
    snapshot::Snapshot,
    step::{At, Format, Step, Write},
    survey::{Claim, File, Survey},
    volume::Volume,
};
