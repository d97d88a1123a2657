use std::time::Instant;

use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};
use tracing::Instrument;

/// What a driver is told about its surroundings.
#[derive(Clone, Default)]
pub struct Context {
    /// The target's name in the configuration.
    pub target: String,
    /// Where calls are counted.
    pub metrics: CallMetrics,
}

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
}

impl Context {
    /// Counts, times and traces one call. `operation` is a metric label, so it never names a VM.
    pub async fn measure<T, E>(
        &self,
        operation: &'static str,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let started = Instant::now();
        // Below the level of logs, where it would only cost time. Traces take it.
        let span = tracing::debug_span!("call", otel.name = operation, otel.kind = "client");
        let result = call.instrument(span).await;
        let outcome = if result.is_ok() { "ok" } else { "error" };
        self.metrics.calls.with_label_values(&[self.target.as_str(), operation, outcome]).inc();
        self.metrics.duration.with_label_values(&[&self.target]).observe(started.elapsed().as_secs_f64());
        result
    }
}
