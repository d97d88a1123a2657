//! Logs and metrics.

mod logs;
mod metrics;

pub use self::{
    logs::start_logging,
    metrics::{Metrics, Moment},
};
