//! Submitting a job.

use axum::http::HeaderMap;
use serde_json::Value;
use tokio::time::timeout;
use tracing::Instrument;
use vmjobs_schemas::{Job, Owner, Problem};

use super::{request::ApiRequest, wait::FoundJob};
use crate::{
    admit::Receipt,
    http::{
        guard::Need,
        input::{Body, header_text},
        problem::{Kind, Refusal},
        route::{Owners, Route},
        schemas::SubmittedJob,
    },
    publish::as_replay,
    store::{Head, Origin},
    telemetry::{continue_trace, is_traceparent},
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::post("/v1/jobs", submit)
            .is("submit_job", Need::Client, "Submit a job; the same job again gets the first one's result")
            .for_owners(Owners::Optional)
            .waits()
            .header("Idempotency-Key", "The job's key, quoted or bare, where the body has none.")
            .header("traceparent", "The W3C trace that the job's events and spans belong to.")
            .takes::<SubmittedJob>()
            .gives_job_or_result()
            .may_refuse(&[Kind::InvalidJob, Kind::UnknownTarget, Kind::UnknownDependency])
            .may_refuse(&[Kind::BatchConflict, Kind::KeyConflict, Kind::BacklogFull]),
    ]
}

async fn submit(mut request: ApiRequest, headers: HeaderMap, body: Body) -> Result<FoundJob, Refusal> {
    let wait = request.wait()?;
    let mut job = read(&body, &headers, request.owner.as_ref())
        .map_err(|problem| Refusal::of_body(Kind::InvalidJob, &problem))?;
    let upload = body.into_upload();
    request.caller.sign(&mut job)?;
    request.owner.clone_from(&job.owner);

    let traceparent = header_text(&headers, "traceparent").filter(|text| is_traceparent(text));
    let span =
        tracing::info_span!("submit", key = %job.key, client = request.caller.name, otel.kind = "server");
    continue_trace(&span, traceparent);
    let was_known = admit(&request, &job, traceparent).instrument(span).await?;

    // An earlier release's worker has admitted it, and this one cannot look it up until the upgrade is over.
    if !was_known && request.api.store.is_standing_by() {
        let origin = Origin { client: Some(request.caller.name.clone()), ..Origin::default() };
        return Ok(FoundJob { view: Head::of(&job, &origin).newly_admitted(), result: None });
    }
    let key = job.key.clone();
    drop((job, upload));
    let found = request.job_after(&key, wait).await?;
    Ok(if was_known { FoundJob { result: found.result.map(as_replay), ..found } } else { found })
}

fn read(body: &Body, headers: &HeaderMap, owner: Option<&Owner>) -> Result<Job, Problem> {
    let mut job = body.json()?;
    if let (Some(key), Some(fields)) = (key_in(headers)?, job.as_object_mut())
        && *fields.entry("key").or_insert(key.as_str().into()) != key
    {
        return Err(Problem::at("key", "differs from the Idempotency-Key header"));
    }
    owned(job, owner)
}

/// `owner` is the one in the query.
pub(super) fn owned(job: Value, owner: Option<&Owner>) -> Result<Job, Problem> {
    let mut job = Job::from_value(job)?;
    if let Some(owner) = owner
        && job.owner.get_or_insert_with(|| owner.clone()) != owner
    {
        return Err(Problem::at("owner", "differs from the one in the query"));
    }
    Ok(job)
}

/// The standard quotes it, with the same two escapes as JSON. Most clients send it bare.
fn key_in(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let malformed = || Problem::at("key", "the Idempotency-Key header must be one key, in UTF-8");
    match headers.get_all("idempotency-key").iter().map(|value| value.as_bytes()).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [quoted @ [b'"', ..]] => serde_json::from_slice(quoted).map(Some).map_err(|_| malformed()),
        [bare] => String::from_utf8(bare.into()).map(Some).map_err(|_| malformed()),
        _ => Err(malformed()),
    }
}

/// Whether the job had been submitted before.
pub(super) async fn admit(
    request: &ApiRequest,
    job: &Job,
    traceparent: Option<&str>,
) -> Result<bool, Refusal> {
    let api = &request.api;
    if let Some(reason) = api.readiness.why_not_ready() {
        return Err(Refusal::new(
            Kind::Unavailable,
            format_args!("the job was not sent, since this worker is not ready: {reason}"),
        ));
    }
    let relaying = api.relay.submit(job, &request.caller.name, traceparent.map(String::from));
    match timeout(api.request_timeout.0, relaying).await.ok().flatten() {
        Some(Receipt::Admitted) => Ok(false),
        Some(Receipt::Known) => Ok(true),
        Some(Receipt::Refused { failure, differences }) => {
            let job = serde_json::json!(job);
            let differs = |path: &String| Problem {
                path: fields(&job, path),
                message: "differs from the job that has this key".into(),
            };
            Err(differences.iter().fold(failure.into(), |refusal: Refusal, path| refusal.at(&differs(path))))
        }
        None => Err(Refusal::new(
            Kind::Unavailable,
            "no worker has admitted the job yet, and one still may; send the same job again to find out",
        )),
    }
}

/// The names along a dotted path. The job tells where a dot is part of a name, as in many labels.
fn fields(value: &Value, path: &str) -> Vec<String> {
    match path.split_once('.') {
        Some((first, rest)) if value[first].is_object() => {
            [vec![first.into()], fields(&value[first], rest)].concat()
        }
        _ => vec![path.into()],
    }
}
