//! What the drivers share: HTTP whose errors are faults, and the measuring of calls.

mod collector;
mod context;
mod http;
mod installation;
mod interception;
mod merge_patch;
pub(crate) mod qemu;
mod secret;

pub(crate) use self::{
    collector::{Collector, TooLarge},
    installation::gather_ids,
    interception::{intercepted, is_html, screen},
    merge_patch::merge_patch,
    secret::ReadSecret,
};
pub use self::{
    context::Context,
    http::{Http, Reply, join},
    interception::Kind,
};
