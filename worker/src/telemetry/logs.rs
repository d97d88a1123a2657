use std::io::IsTerminal;

use tracing_subscriber::{EnvFilter, Layer, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use super::Traces;

/// Logs to standard error: as text for a terminal, and otherwise as one JSON object a line.
pub fn start_logging(filter: &str, traces: Option<&Traces>) {
    // lapin logs each broken connection as an error, which the worker reports itself, with the cause.
    let filter = EnvFilter::new(format!("lapin=off,kube_client=off,{filter}"));
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = if std::io::stderr().is_terminal() {
        lines.boxed()
    } else {
        lines.json().flatten_event(true).with_span_list(false).boxed()
    };
    tracing_subscriber::registry().with(lines.with_filter(filter)).with(traces.map(Traces::layer)).init();
}
