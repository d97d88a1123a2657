//! The state of this worker, and of all of them.

use std::time::Duration;

use axum::Json;
use tokio::time::timeout;
use vmjobs_schemas::api::{ServerState, WorkerList, WorkerStatus};

use super::request::ApiRequest;
use crate::http::{
    guard::Need,
    problem::Refusal,
    route::{Owners, Route},
};

/// The status must come quickly above all when Redis hangs.
const PATIENCE_WITH_REDIS: Duration = Duration::from_secs(2);

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/status", status)
            .is("show_status", Need::Client, "Whether this worker, Redis and RabbitMQ work")
            .for_owners(Owners::Optional)
            .gives::<WorkerStatus>("The worker that has answered."),
        Route::get("/v1/workers", list)
            .is("list_workers", Need::Operator, "Each worker's version, targets and state")
            .gives::<WorkerList>("The workers."),
    ]
}

async fn status(ApiRequest { api, .. }: ApiRequest) -> Json<WorkerStatus> {
    let has_redis = timeout(PATIENCE_WITH_REDIS, api.store.usage()).await.is_ok_and(|usage| usage.is_ok());
    let readiness = &api.readiness;
    // Without Redis a worker keeps no session with the broker, and only its attempts tell of that.
    let needs_no_session = !has_redis || !readiness.redis_is_up() || readiness.is_reconnecting();
    let rabbitmq = if readiness.broker_is_blocking() {
        ServerState::Blocked
    } else if readiness.broker_is_up() || needs_no_session && readiness.broker_has_answered() {
        ServerState::Up
    } else {
        ServerState::Down
    };
    let reason = if has_redis { readiness.why_not_ready() } else { Some("waiting for Redis") };
    Json(WorkerStatus {
        worker: api.worker_id.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        ready: reason.is_none(),
        reason: reason.map(Into::into),
        redis: if has_redis { ServerState::Up } else { ServerState::Down },
        rabbitmq,
    })
}

async fn list(request: ApiRequest) -> Result<Json<WorkerList>, Refusal> {
    let mut workers = request.api.store.workers().await?;
    for worker in &mut workers {
        worker.targets.retain(|target| request.caller.sees(&target.name));
    }
    Ok(Json(WorkerList { workers }))
}
