//! Batches. A client sees one only if it has all of the batch's targets.

use axum::Json;
use vmjobs_schemas::api::{BatchList, BatchView};

use super::Call;
use crate::{
    http::{
        guard::Need,
        input::{Named, Query},
        problem::{Kind, Refusal},
        route::Route,
    },
    store::Operation,
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/batches", list)
            .is("list_batches", Need::Client, "The batches that changed last")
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
    ]
}

async fn list(Call { worker, caller, query }: Call) -> Result<Json<BatchList>, Refusal> {
    let limit = query.limit()?;
    let examined = if caller.sees_everything() { limit } else { Query::HIGHEST_LIMIT };
    let visible =
        worker.store.batches(examined).await?.into_iter().filter(|batch| caller.sees_all(&batch.targets));
    Ok(Json(BatchList { batches: visible.take(limit as usize).collect() }))
}

async fn show(call: Call, Named(id): Named) -> Result<Json<BatchView>, Refusal> {
    call.batch(&id).await.map(Json)
}

async fn resume(call: Call, Named(id): Named) -> Result<Json<BatchView>, Refusal> {
    operate(&call, &id, Operation::ResumeBatch { id: &id }).await
}

async fn cancel(call: Call, Named(id): Named) -> Result<Json<BatchView>, Refusal> {
    operate(&call, &id, Operation::CancelBatch { id: &id }).await
}

async fn operate(call: &Call, id: &str, operation: Operation<'_>) -> Result<Json<BatchView>, Refusal> {
    call.batch(id).await?;
    call.operate(operation).await?;
    call.batch(id).await.map(Json)
}

impl Call {
    pub(super) async fn batch(&self, id: &str) -> Result<BatchView, Refusal> {
        let visible = self.worker.store.batch(id).await?.filter(|batch| self.caller.sees_all(&batch.targets));
        visible.ok_or_else(|| Refusal::new(Kind::NotFound, "no batch has this id"))
    }
}
