//! Submitting the jobs that take back what a job or a batch has done.
//!
//! Their keys follow from the results that they undo, so asking again adds nothing.

use std::str::FromStr;

use axum::Json;
use serde_json::json;
use tokio::time::Instant;
use uuid::Uuid;
use vmjobs_engine::Undo;
use vmjobs_schemas::{
    BatchId, BatchStatus, Key, Problem, Status,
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
    undo(&request, &done, &how, None, &mut undoing).await?;
    Ok(Json(undoing))
}

/// The last job goes first, so that each VM goes back the way it came.
async fn undo_batch(request: ApiRequest, Named(name): Named, body: Body) -> Result<Json<Undoing>, Refusal> {
    let (how, id) = (body.read::<UndoRequest>()?, request.id(&name));
    if how.cursor.is_some_and(|cursor| cursor >= 10_u64.pow(14)) {
        return Err(invalid("cursor", "must be the `next` of an earlier answer"));
    }
    if !how.dry_run {
        stop(&request, &id).await?;
        // What is left of an undo without force would otherwise run as well.
        let gentle = request.id(&undo_batch_id(&name, false));
        if how.force && request.batch(&gentle).await.is_ok() {
            stop(&request, &gentle).await?;
        }
    }
    let status = request.batch(&id).await?.status;
    let is_plain = !how.force && status.failed + status.unfinished == 0;
    let (mut undoing, deadline) = (Undoing::default(), Instant::now() + request.api.request_timeout.0 / 2);
    let mut filter = JobFilter { batch: Some(id), cursor: how.cursor, ..JobFilter::default() };
    loop {
        let page = request.api.store.jobs(&filter, PAGE).await?;
        for done in &page.jobs {
            let later = if is_plain { Vec::new() } else { later_jobs(&request, &filter, done).await? };
            undo(&request, done, &how, Some(&later), &mut undoing).await?;
        }
        filter.cursor = page.next.and_then(|next| next.parse().ok());
        let is_full = undoing.jobs.len() + undoing.lasting.len() >= MOST_IN_AN_ANSWER;
        if filter.cursor.is_none() || is_full || Instant::now() >= deadline {
            return Ok(Json(Undoing { next: filter.cursor, ..undoing }));
        }
    }
}

async fn stop(request: &ApiRequest, id: &str) -> Result<(), Refusal> {
    if request.batch(id).await?.status.unfinished > 0 {
        request.operate(Operation::CancelBatch { id }).await?;
    }
    let BatchStatus { batch, unfinished, .. } = request.batch(id).await?.status;
    let advice = format!("batch {batch} is cancelled; ask again once its last {unfinished} jobs have ended");
    if unfinished > 0 { Err(Refusal::new(Kind::InvalidState, advice)) } else { Ok(()) }
}

/// Those of the same batch, for the same VM.
async fn later_jobs(
    request: &ApiRequest,
    batch: &JobFilter,
    done: &JobView,
) -> Result<Vec<JobView>, Refusal> {
    let (targets, vm) = (Some(vec![done.report.target.to_string()]), done.report.subject().map(String::from));
    let (mut filter, mut later) =
        (JobFilter { targets, vm, batch: batch.batch.clone(), ..JobFilter::default() }, Vec::new());
    loop {
        let page = request.api.store.jobs(&filter, PAGE).await?;
        later.extend(page.jobs.into_iter().filter(|job| job.sequence > done.sequence));
        filter.cursor = page.next.and_then(|next| next.parse().ok());
        if filter.cursor.is_none() {
            return Ok(later);
        }
    }
}

/// `later` is given in the undo of a batch.
async fn undo(
    request: &ApiRequest,
    done: &JobView,
    how: &UndoRequest,
    later: Option<&[JobView]>,
    undoing: &mut Undoing,
) -> Result<(), Refusal> {
    let (report, store) = (&done.report, &request.api.store);
    let mut leave = |reason: &str, pending| {
        let vm = report.subject().unwrap_or_default().into();
        undoing.lasting.push(Lasting { key: report.key.clone(), vm, reason: reason.into(), pending });
    };
    let (in_batch, later) = (later.is_some(), later.unwrap_or_default());
    let is_open =
        |status: Status| status == Status::InDoubt || !status.is_final() && status != Status::Queued;
    let original = match report.status {
        // The undo of its batch will cancel it.
        Status::Queued if in_batch => return Ok(()),
        Status::InDoubt => Err(("it is in doubt; resolve it, and undo again", true)),
        status if !status.is_final() => Err(("it has not ended", true)),
        _ if !report.outcome.changed || report.only_reads() => return Ok(()),
        _ if later.iter().any(|job| is_open(job.report.status)) => {
            Err(("a later job for its VM has to be undone first", true))
        }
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
    let status_of_undo = async |done: &JobView, force| {
        let undo = store.job(&scoped(done.report.owner.as_ref(), &undo_key(done, force))).await?;
        Ok::<_, Refusal>(undo.map(|(undo, _)| undo.report.status))
    };
    // Force is for the VMs that could not be put back without. Each of those goes the whole way back again.
    let mut needs_force = how.force || status_of_undo(done, true).await?.is_some();
    if how.force
        && let Some(status) = status_of_undo(done, false).await?
    {
        needs_force = status != Status::Succeeded;
        if is_open(status) || status == Status::Queued && !in_batch {
            leave("its undo without force is unfinished, or in doubt", true);
            return Ok(());
        }
        for job in later {
            needs_force |=
                status_of_undo(job, false).await?.is_some_and(|status| status != Status::Succeeded);
        }
    }
    if needs_force != how.force {
        // It has been submitted before, the other way.
        return Ok(());
    }
    job.key = undo_key(done, how.force);
    job.batch = job.batch.take().filter(|_| in_batch);
    job.batch.iter_mut().for_each(|batch| batch.id = undo_batch_id(&batch.id, how.force));
    request.caller.sign(&mut job)?;
    // It may have been submitted alone, and now be asked for with its batch.
    if !how.dry_run && store.job(&scoped(job.owner.as_ref(), &job.key)).await?.is_none() {
        admit(request, &job, None).await?;
    }
    undoing.jobs.push(json!(job));
    Ok(())
}

/// A job that is retried after its undo has another result, and can be undone again.
fn undo_key(done: &JobView, force: bool) -> Key {
    let result =
        digest(&format!("{} {force}", done.ended_at.unwrap_or_default().as_millisecond())).as_fields().0;
    or_digest(&format!("undo:{}:{result:08x}", done.report.key))
}

fn undo_batch_id(id: &str, force: bool) -> BatchId {
    or_digest(&format!("undo{}:{id}", if force { "-forced" } else { "" }))
}

fn or_digest<T: FromStr<Err = Problem>>(name: &str) -> T {
    name.parse().or_else(|_too_long| format!("undo:{}", digest(name)).parse()).expect("that is short")
}

fn digest(text: &str) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, text.as_bytes())
}
