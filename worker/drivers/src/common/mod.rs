//! What the drivers share: settings, secrets, HTTP and the measuring of calls.

mod context;
mod http;
mod settings;
mod tls;

pub use self::{
    context::{CallMetrics, Context},
    http::{Http, Kind, Reply, causes, join},
    settings::{OneOrMany, Secret, read_settings},
    tls::{Fingerprint, Trust, install_crypto},
};
