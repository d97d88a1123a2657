//! What the drivers share: settings, secrets, HTTP, the measuring of calls, and parts of planning.

mod context;
mod http;
mod power;
mod settings;
mod tls;

pub(crate) use self::power::{Stop, power_in_state};
pub use self::{
    context::{CallMetrics, Context},
    http::{Http, Kind, Reply, causes, join},
    settings::{OneOrMany, Secret, read_settings},
    tls::{Fingerprint, Trust, install_crypto},
};
