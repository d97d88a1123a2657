//! Liveness, readiness and metrics. They need no token.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};

use crate::{
    store::Store,
    telemetry::{Metrics, Readiness, Scrape},
};

#[derive(Clone)]
pub struct Probes {
    pub readiness: Arc<Readiness>,
    pub metrics: Arc<Metrics>,
    pub store: Arc<Store>,
}

impl Probes {
    pub(super) fn routes<S>(self) -> Router<S> {
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .with_state(self)
    }
}

async fn ready(State(probes): State<Probes>) -> impl IntoResponse {
    match probes.readiness.why_not_ready() {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}

async fn metrics(State(probes): State<Probes>) -> impl IntoResponse {
    // A scrape does not fail with Redis, since that is when the worker's own figures matter most.
    let targets = tokio::time::timeout(Duration::from_secs(2), probes.store.targets()).await;
    let scrape = Scrape {
        ready: probes.readiness.why_not_ready().is_none(),
        targets: &targets.ok().and_then(Result::ok).unwrap_or_default(),
    };
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], probes.metrics.render(&scrape))
}
