//! libvirt's own things, as the driver holds them. Nothing here does I/O.

pub mod archive;
mod boot;
pub mod chores;
mod definition;
mod devices;
mod domain;
pub mod filter;
pub mod gap;
pub mod network;
mod notes;
pub mod seed;
mod seen;
mod site;
mod snapshot;
mod step;
mod survey;
pub mod volume;
pub mod xml;

pub use self::{
    archive::Archive,
    definition::{DEFAULT_CPU, Definition, Topology},
    devices::{Device, Drive, Interface, Limits, SEED_SERIAL, Source, in_place_of, point_at},
    domain::{Backing, Domain, Vm, power_of},
    filter::Filter,
    notes::{LABELS, labels_element},
    seen::{Seen, Unshared},
    site::{Bridge, Network, Pool, Site},
    snapshot::Snapshot,
    step::{Arrival, At, Step, Write},
    survey::{Claim, File, Survey},
    volume::{Format, Volume},
};
