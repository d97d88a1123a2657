use std::time::Instant;

use tracing::Instrument;

use crate::metrics::CallMetrics;

/// What a driver is told about its surroundings.
#[derive(Clone, Default)]
pub struct Context {
    /// The target's name in the configuration.
    pub target: String,
    /// Where calls are counted.
    pub metrics: CallMetrics,
}

impl Context {
    /// Counts, times and traces one call. `operation` is a metric label, so it never names a VM.
    pub async fn measure<T, E>(
        &self,
        operation: &'static str,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let started = Instant::now();
        // The span is for traces. At debug level it costs the logs nothing.
        let span = tracing::debug_span!("call", otel.name = operation, otel.kind = "client");
        let result = call.instrument(span).await;
        self.metrics.record(&self.target, operation, result.is_ok(), started.elapsed());
        result
    }
}
