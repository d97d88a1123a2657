//! Batches. A client sees one only if it has all of the batch's targets.

use axum::Json;
use serde_json::json;
use vmjobs_schemas::api::{BatchList, BatchView};

use super::request::ApiRequest;
use crate::{
    http::{
        guard::Need,
        input::{Named, Query, invalid},
        problem::{Kind, Refusal},
        route::{Owners, Route},
    },
    store::Operation,
};

pub fn routes() -> Vec<Route> {
    let routes = [
        Route::get("/v1/batches", list)
            .is("list_batches", Need::Client, "The batches that changed last")
            .query("state", json!({"type": "string", "enum": ["paused"]}), "Only those that are paused.")
            .limit()
            .gives::<BatchList>("The batches."),
        Route::get("/v1/batches/{id}", show)
            .is("show_batch", Need::Client, "How far a batch has come")
            .gives::<BatchView>("The batch."),
        Route::post("/v1/batches/{id}/resume", resume)
            .is("resume_batch", Need::Operator, "Let a paused batch go on, with a fresh budget of failures")
            .gives::<BatchView>("The batch afterwards.")
            .may_refuse(&[Kind::InvalidState]),
        Route::post("/v1/batches/{id}/cancel", cancel)
            .is("cancel_batch", Need::Operator, "Cancel the jobs of a batch that have not started")
            .gives::<BatchView>("The batch afterwards."),
    ];
    routes.map(|route| route.for_owners(Owners::One)).into()
}

async fn list(ApiRequest { api, caller, query, owner, .. }: ApiRequest) -> Result<Json<BatchList>, Refusal> {
    let limit = query.limit()?;
    let examined = if caller.sees_everything() { limit } else { Query::HIGHEST_LIMIT };
    let found = match query.one::<String>("state")?.as_deref() {
        None => api.store.batches(owner.as_ref(), examined).await?,
        Some("paused") => api.store.paused_batches(owner.as_ref(), examined).await?,
        Some(_) => return Err(invalid("state", "must be `paused`")),
    };
    let visible = found.into_iter().filter(|batch| caller.sees_all(&batch.targets));
    Ok(Json(BatchList { batches: visible.take(limit as usize).collect() }))
}

async fn show(request: ApiRequest, Named(id): Named) -> Result<Json<BatchView>, Refusal> {
    request.batch(&request.id(&id)).await.map(Json)
}

async fn resume(request: ApiRequest, Named(id): Named) -> Result<Json<BatchView>, Refusal> {
    let id = request.id(&id);
    operate(&request, &id, Operation::ResumeBatch { id: &id }).await
}

async fn cancel(request: ApiRequest, Named(id): Named) -> Result<Json<BatchView>, Refusal> {
    let id = request.id(&id);
    operate(&request, &id, Operation::CancelBatch { id: &id }).await
}

async fn operate(
    request: &ApiRequest,
    id: &str,
    operation: Operation<'_>,
) -> Result<Json<BatchView>, Refusal> {
    request.batch(id).await?;
    request.operate(operation).await?;
    request.batch(id).await.map(Json)
}
