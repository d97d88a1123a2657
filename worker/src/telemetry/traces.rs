//! OpenTelemetry traces over OTLP, from a producer's `traceparent` down to each platform call.

use std::{collections::HashMap, time::Duration};

use anyhow::Context as _;
use opentelemetry::{KeyValue, propagation::TextMapPropagator, trace::TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tracing::{Level, Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{Layer, filter::Targets, registry::LookupSpan};
use url::Url;

const FLUSH_DEADLINE: Duration = Duration::from_secs(2);

/// Sends spans from a thread of its own, and drops them rather than wait for a slow collector.
pub struct Traces(SdkTracerProvider);

impl Traces {
    pub fn new(collector: &Url) -> anyhow::Result<Self> {
        vmjobs_plumbing::tls::install_crypto();
        let base = collector.as_str().trim_end_matches('/').trim_end_matches("/v1/traces");
        let exporter = SpanExporter::builder().with_http().with_endpoint(format!("{base}/v1/traces")).build();
        let name = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "vmjobs-worker".into());
        let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter.context("otlp_endpoint")?)
            .with_resource(Resource::builder().with_service_name(name).with_attribute(version).build());
        Ok(Self(provider.build()))
    }

    /// Our own spans only, whatever `log` says: those of libraries may hold addresses and headers.
    pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer("vmjobs"))
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
            .with_filter(Targets::new().with_target("vmjobs", Level::DEBUG))
    }

    /// Sends what is left.
    pub async fn finish(self) {
        let _sent_or_dropped =
            tokio::task::spawn_blocking(move || self.0.shutdown_with_timeout(FLUSH_DEADLINE)).await;
    }
}

/// Puts a span that has not been entered into the producer's trace.
pub fn continue_trace(span: &Span, traceparent: Option<&str>) {
    if let Some(traceparent) = traceparent {
        let headers = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
        let _unless_tracing_is_off = span.set_parent(TraceContextPropagator::new().extract(&headers));
    }
}

/// Whether `text` may be repeated in events and headers as a W3C `traceparent`.
pub fn is_traceparent(text: &str) -> bool {
    text.len() == 55 && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}
