//! Logs, metrics, traces and readiness.

mod logs;
mod metrics;
mod readiness;
mod traces;

pub use self::{
    logs::start_logging,
    metrics::{Metrics, RedisUsage, Scrape},
    readiness::Readiness,
    traces::{Traces, continue_trace, is_traceparent},
};
