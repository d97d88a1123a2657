//! Logs, metrics and traces.

mod logs;
mod metrics;
mod traces;

pub use self::{
    logs::start_logging,
    metrics::{Metrics, Moment},
    traces::{Traces, continue_trace, is_traceparent},
};
