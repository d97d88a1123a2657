//! What Prometheus is told about the calls that drivers make.

use std::time::Duration;

use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};

/// The count and duration of calls to platforms.
#[derive(Clone)]
pub struct CallMetrics {
    calls: IntCounterVec,
    duration: HistogramVec,
}

impl Default for CallMetrics {
    fn default() -> Self {
        let calls = Opts::new("vmjobs_platform_calls_total", "Calls to platforms.");
        let duration =
            HistogramOpts::new("vmjobs_platform_call_duration_seconds", "How long platforms take to answer.")
                .buckets(vec![0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0]);
        Self {
            calls: IntCounterVec::new(calls, &["target", "operation", "outcome"])
                .expect("the names are valid"),
            duration: HistogramVec::new(duration, &["target"]).expect("the names are valid"),
        }
    }
}

impl CallMetrics {
    /// Exposes the metrics through `registry`.
    pub fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        registry.register(Box::new(self.calls.clone()))?;
        registry.register(Box::new(self.duration.clone()))
    }

    pub(crate) fn record(&self, target: &str, operation: &str, succeeded: bool, took: Duration) {
        let outcome = if succeeded { "ok" } else { "error" };
        self.calls.with_label_values(&[target, operation, outcome]).inc();
        self.duration.with_label_values(&[target]).observe(took.as_secs_f64());
    }
}
