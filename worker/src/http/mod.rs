//! What a worker serves over HTTP.

mod probes;

use std::sync::Arc;

use axum::Router;

use crate::worker::Worker;

pub fn routes(worker: Arc<Worker>) -> Router {
    probes::routes().with_state(worker)
}
