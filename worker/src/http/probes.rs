//! Liveness, readiness and metrics. They need no token.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    middleware::from_fn_with_state,
    response::IntoResponse,
    routing::get,
};
use tokio::time::timeout;

use super::{
    capacity::{Capacity, within_capacity},
    input::header_text,
    peer::Peer,
};
use crate::{
    store::Store,
    telemetry::{Metrics, Readiness, RedisUsage, Scrape, Scraper},
};

#[derive(Clone)]
pub struct Probes {
    pub readiness: Arc<Readiness>,
    pub metrics: Arc<Metrics>,
    pub store: Arc<Store>,
}

impl Probes {
    pub(super) fn routes<S>(self) -> Router<S> {
        // Their own, so that a busy API leaves room for them.
        let scrapes = Capacity::new(32, 8 << 20);
        Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics).layer(from_fn_with_state(scrapes, within_capacity)))
            .with_state(self)
    }
}

async fn ready(State(probes): State<Probes>) -> impl IntoResponse {
    match probes.readiness.why_not_ready() {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}

async fn metrics(
    State(probes): State<Probes>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
) -> impl IntoResponse {
    // Prometheus sends this header, and so do the agents that scrape as it does.
    let scraper = headers.contains_key("x-prometheus-scrape-timeout-seconds").then(|| Scraper {
        address: peer.address.ip(),
        agent: header_text(&headers, "user-agent").unwrap_or_default().into(),
    });
    // A scrape does not fail with Redis, since that is when the worker's own figures matter most.
    let asking = async { tokio::try_join!(probes.store.targets(), probes.store.usage()) };
    let patience = Duration::from_secs(2);
    let (answers, schedules) =
        tokio::join!(timeout(patience, asking), timeout(patience, probes.store.schedules()));
    let (targets, usage) = answers.ok().and_then(Result::ok).unzip();
    let schedules = schedules.ok().and_then(Result::ok).unwrap_or_default();
    let scrape = Scrape {
        schedules: &schedules,
        ready: probes.readiness.why_not_ready().is_none(),
        targets: &targets.unwrap_or_default(),
        redis: usage.map(|usage| RedisUsage {
            used_bytes: usage.used,
            full_at_bytes: usage.full_at,
            unsent_events: usage.unsent_events,
            paused_batches: usage.paused_batches,
        }),
    };
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], probes.metrics.render(&scrape, scraper))
}
