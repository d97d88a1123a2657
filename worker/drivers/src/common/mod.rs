//! What the drivers share: HTTP whose errors are faults, and the measuring of calls.

mod context;
mod http;
mod merge_patch;
mod secret;

pub use self::{
    context::Context,
    http::{Http, Kind, Reply, join},
};
pub(crate) use self::{merge_patch::merge_patch, secret::ReadSecret};
