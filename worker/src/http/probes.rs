//! Liveness, readiness and metrics. They need no token.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};

use crate::{telemetry::Moment, worker::Worker};

pub fn routes() -> Router<Arc<Worker>> {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
}

async fn ready(State(worker): State<Arc<Worker>>) -> impl IntoResponse {
    match worker.why_not_ready() {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}

async fn metrics(State(worker): State<Arc<Worker>>) -> impl IntoResponse {
    // The worker's own figures matter most just when Redis is away.
    let targets = tokio::time::timeout(Duration::from_secs(2), worker.store.targets()).await;
    let moment = Moment {
        ready: worker.why_not_ready().is_none(),
        jobs_in_flight: worker.leases.count(),
        targets: &targets.ok().and_then(Result::ok).unwrap_or_default(),
    };
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], worker.metrics.render(&moment))
}
