//! What a worker serves over HTTP.

mod capacity;
mod connections;
mod dashboard;
mod description;
mod guard;
mod input;
mod inventory;
mod peer;
mod probes;
mod problem;
mod route;
mod schemas;
mod server;
mod socket;
mod state;
mod tls;
mod uploads;
mod v1;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{MatchedPath, Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
    routing::get,
};

use self::{
    capacity::{Capacity, within_capacity},
    problem::{Kind, Refusal},
};
pub use self::{
    inventory::Inventories, probes::Probes, server::serve, state::Api, tls::acceptor, uploads::Uploads,
};
use crate::telemetry::Metrics;

const ANSWER_BYTES: u32 = 24 << 20;

pub fn routes(api: Api, probes: Probes) -> Router {
    let (api, mut router) = (Arc::new(api), Router::new());
    for route in v1::routes() {
        let guard = from_fn_with_state((api.clone(), route.need), guard::authorize);
        router = router.route(route.path, route.handler.route_layer(guard));
    }
    router
        .route("/openapi.json", get(async || Json(description::openapi())))
        .route("/asyncapi.json", get(async || Json(description::asyncapi())))
        .merge(dashboard::routes())
        .method_not_allowed_fallback(async || Refusal::new(Kind::MethodNotAllowed, "see the Allow header"))
        .fallback(async || Refusal::new(Kind::NotFound, "there is no such route; /openapi.json lists them"))
        .layer(from_fn_with_state(api.clone(), guard::local_unless_there_are_clients))
        .layer(from_fn_with_state(Capacity::new(connections::most_requests(), ANSWER_BYTES), within_capacity))
        .layer(from_fn_with_state(probes.metrics.clone(), count))
        .merge(probes.routes())
        .with_state(api)
}

/// A caller can invent methods and paths, so only ours become labels.
async fn count(State(metrics): State<Arc<Metrics>>, request: Request, next: Next) -> Response {
    let method = ["GET", "POST"].into_iter().find(|method| request.method() == *method).unwrap_or("other");
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    metrics.answered(method, route.as_ref().map_or("other", MatchedPath::as_str), response.status().as_str());
    response
}
