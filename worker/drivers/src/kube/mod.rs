//! What the KubeVirt and Rancher drivers share: one client for the Kubernetes API, and writes that
//! can be recognized afterwards.

mod access;
mod check;
mod client;
mod faults;
mod installation;
mod marker;
pub(crate) mod object;
mod own;
pub(crate) mod quantity;
mod write;

pub use self::access::Settings;
pub(crate) use self::{
    check::Need,
    client::{Client, Kind, SECRET},
    installation::installation,
    marker::Marker,
    write::Write,
};
