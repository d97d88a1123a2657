//! Logs, metrics, traces and readiness.

mod first_sight;
mod logs;
mod metrics;
mod readiness;
mod results;
mod scrape;
mod traces;

pub use self::{
    first_sight::Scraper,
    logs::start_logging,
    metrics::Metrics,
    readiness::Readiness,
    results::{Ending, Times},
    scrape::{RedisUsage, Scrape},
    traces::{Traces, continue_trace, is_traceparent},
};
