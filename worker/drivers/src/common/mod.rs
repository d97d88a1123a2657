//! What the drivers share: settings, secrets, HTTP, the measuring of calls, and parts of planning.

mod context;
mod http;
mod merge_patch;
mod power;
mod settings;
mod tls;

pub use self::{
    context::{CallMetrics, Context},
    http::{Http, Kind, Reply, causes, join},
    settings::{OneOrMany, Secret, read_settings},
    tls::{Fingerprint, Trust, install_crypto},
};
pub(crate) use self::{
    merge_patch::merge_patch,
    power::{Stop, power_in_state},
};
