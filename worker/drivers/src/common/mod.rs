//! What the drivers share: HTTP whose errors are faults, the measuring of calls, and parts of planning.

mod context;
mod http;
mod merge_patch;
mod power;
mod secret;

pub use self::{
    context::Context,
    http::{Http, Kind, Reply, join},
};
pub(crate) use self::{
    merge_patch::merge_patch,
    power::{Stop, power_in_state},
    secret::ReadSecret,
};
