//! Submitting the jobs that take back what a job or a batch has done.
//!
//! Their keys follow from the results that they undo, so asking again adds nothing.

use axum::Json;
use serde_json::json;
use tokio::time::Instant;
use uuid::Uuid;
use vmjobs_engine::Undo;
use vmjobs_schemas::{
    Job, Status,
    api::{JobView, Lasting, UndoRequest, Undoing},
};

use super::{request::ApiRequest, submit::admit};
use crate::{
    http::{
        guard::Need,
        input::{Body, Named, invalid},
        problem::{Kind, Refusal},
        route::{Owners, Route},
    },
    store::{JobFilter, Operation, scoped},
};

const PAGE: u32 = 50;
/// So that an answer stays small.
const MOST_IN_AN_ANSWER: usize = 2000;

pub fn routes() -> Vec<Route> {
    let routes = [
        Route::post("/v1/jobs/{key}/undo", undo_job).is(
            "undo_job",
            Need::Client,
            "Submit the job that takes this one's changes back. Any client may undo its own",
        ),
        Route::post("/v1/batches/{id}/undo", undo_batch).is(
            "undo_batch",
            Need::Operator,
            "Cancel the rest of a batch, and submit the jobs that take its changes back",
        ),
    ];
    let described = |route: Route| {
        let route = route
            .for_owners(Owners::One)
            .takes::<UndoRequest>()
            .gives::<Undoing>("The jobs, and what stays.");
        route.may_refuse(&[Kind::InvalidState, Kind::BatchConflict, Kind::BacklogFull])
    };
    routes.map(described).into()
}

async fn undo_job(request: ApiRequest, Named(key): Named, body: Body) -> Result<Json<Undoing>, Refusal> {
    let (how, done, caller) = (body.read::<UndoRequest>()?, request.job(&key).await?.view, &request.caller);
    if !caller.rights.operator && done.report.submitted_by.as_ref() != Some(&caller.name) {
        return Err(caller.may_not("undo another client's job: it takes `operator = true`").into());
    }
    let mut undoing = Undoing::default();
    undo(&request, &done, &how, false, &mut undoing).await?;
    Ok(Json(undoing))
}

/// The last job goes first, so that each VM goes back the way it came.
async fn undo_batch(request: ApiRequest, Named(id): Named, body: Body) -> Result<Json<Undoing>, Refusal> {
    let (how, id) = (body.read::<UndoRequest>()?, request.id(&id));
    if how.cursor.is_some_and(|cursor| cursor >= 10_u64.pow(14)) {
        return Err(invalid("cursor", "must be the `next` of an earlier answer"));
    }
    if request.batch(&id).await?.status.unfinished > 0 && !how.dry_run {
        request.operate(Operation::CancelBatch { id: &id }).await?;
        let unfinished = request.batch(&id).await?.status.unfinished;
        if unfinished > 0 {
            let advice =
                format!("the batch is cancelled; ask again once its last {unfinished} jobs have ended");
            return Err(Refusal::new(Kind::InvalidState, advice));
        }
    }
    let (mut undoing, deadline) = (Undoing::default(), Instant::now() + request.api.request_timeout.0 / 2);
    let mut filter = JobFilter { batch: Some(id), cursor: how.cursor, ..JobFilter::default() };
    loop {
        let page = request.api.store.jobs(&filter, PAGE).await?;
        for done in &page.jobs {
            undo(&request, done, &how, true, &mut undoing).await?;
        }
        filter.cursor = page.next.and_then(|next| next.parse().ok());
        let is_full = undoing.jobs.len() + undoing.lasting.len() >= MOST_IN_AN_ANSWER;
        if filter.cursor.is_none() || is_full || Instant::now() >= deadline {
            return Ok(Json(Undoing { next: filter.cursor, ..undoing }));
        }
    }
}

async fn undo(
    request: &ApiRequest,
    done: &JobView,
    how: &UndoRequest,
    in_batch: bool,
    undoing: &mut Undoing,
) -> Result<(), Refusal> {
    let (report, store) = (&done.report, &request.api.store);
    let mut leave = |reason: &str, pending| {
        let vm = report.subject().unwrap_or_default().into();
        undoing.lasting.push(Lasting { key: report.key.clone(), vm, reason: reason.into(), pending });
    };
    let original = match report.status {
        // The undo of its batch will cancel it.
        Status::Queued if in_batch => return Ok(()),
        Status::InDoubt => Err(("it is in doubt; resolve it, and undo again", true)),
        status if !status.is_final() => Err(("it has not ended", true)),
        _ if !report.outcome.changed || report.only_reads() => return Ok(()),
        _ => {
            let submitted = store.submitted(&scoped(report.owner.as_ref(), &report.key)).await?;
            submitted.ok_or(("it was large, and Redis no longer keeps it", false))
        }
    };
    let Undo { job, lasting } = match original {
        Ok(original) => Undo::of(&original, &report.outcome, how.force),
        Err((reason, pending)) => {
            leave(reason, pending);
            return Ok(());
        }
    };
    lasting.iter().for_each(|reason| leave(reason, false));
    let Some(mut job) = job else { return Ok(()) };
    name(&mut job, done, how.force, in_batch);
    request.caller.sign(&mut job)?;
    // It may have been submitted alone, and now be asked for with its batch.
    if !how.dry_run && store.job(&scoped(job.owner.as_ref(), &job.key)).await?.is_none() {
        admit(request, &job, None).await?;
    }
    undoing.jobs.push(json!(job));
    Ok(())
}

/// A job that is retried after its undo has another result, and can be undone again.
fn name(undo: &mut Job, done: &JobView, force: bool, in_batch: bool) {
    let digest = |text: &str| Uuid::new_v5(&Uuid::NAMESPACE_OID, text.as_bytes());
    let result =
        digest(&format!("{} {force}", done.ended_at.unwrap_or_default().as_millisecond())).as_fields().0;
    let key = format!("undo:{}:{result:08x}", undo.key);
    undo.key =
        key.parse().or_else(|_too_long| format!("undo:{}", digest(&key)).parse()).expect("that is short");
    undo.batch = undo.batch.take().filter(|_| in_batch).map(|mut batch| {
        let id = format!("undo{}:{}", if force { "-forced" } else { "" }, batch.id);
        batch.id =
            id.parse().or_else(|_too_long| format!("undo:{}", digest(&id)).parse()).expect("that is short");
        batch
    });
}
