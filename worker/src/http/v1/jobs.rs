//! Showing and listing jobs, and what an operator can do to one.

use axum::Json;
use jiff::Timestamp;
use serde_json::json;
use vmjobs_schemas::{
    BatchId, Key, Name, Problem, TargetName,
    api::{JobContext, JobPage, JobView, Resolution, Verdict},
};

use super::{request::ApiRequest, wait::FoundJob};
use crate::{
    http::{
        guard::Need,
        input::{Body, Named, invalid},
        problem::{Kind, Refusal},
        route::{Owners, Route},
    },
    store::{JobFilter, Operation, Terms, scoped},
};

pub fn routes() -> Vec<Route> {
    let text = || json!({"type": "string"});
    let verb = |route: Route| route.gives::<JobView>("The job afterwards.").may_refuse(&[Kind::InvalidState]);
    let once = |route: Route| {
        let description =
            "Refuse unless the job's `runs` is this, so that a request that is sent again acts once.";
        verb(route).query("runs", json!({"type": "integer", "minimum": 1, "maximum": u32::MAX}), description)
    };
    let routes = [
        Route::get("/v1/jobs", list)
            .is("list_jobs", Need::Client, "List jobs, newest first")
            .query("target", text(), "Only jobs on this target.")
            .query("vm", text(), "Only jobs that spell their VM or pool like this.")
            .query("status", json!({"$ref": "#/components/schemas/Status"}), "Only jobs with this status.")
            .query("batch", text(), "Only jobs of this batch.")
            .query("key", text(), "Only the job with this key.")
            .query("client", text(), "Only jobs that this client submitted.")
            .query(
                "since",
                json!({"type": "string", "format": "date-time"}),
                "Only jobs that were first submitted at this time or later.",
            )
            .query("cursor", text(), "The `next` of the page before.")
            .limit()
            .gives::<JobPage>("One page."),
        Route::get("/v1/jobs/{key}", show)
            .is("show_job", Need::Client, "A job, its timeline, and why it is waiting")
            .waits()
            .gives::<JobView>("The job."),
        Route::get("/v1/jobs/{key}/context", context)
            .is("show_job_context", Need::Client, "What a job asks for, and which jobs wait for it")
            .gives::<JobContext>("Its context."),
        Route::get("/v1/jobs/{key}/result", result)
            .is("get_result", Need::Client, "A job's result, as it was published")
            .waits()
            .gives_job_or_result(),
        verb(Route::post("/v1/jobs/{key}/cancel", cancel)).is(
            "cancel_job",
            Need::Client,
            "Cancel a job; one that is running ends between two steps. Any client may cancel its own before they start",
        ),
        verb(Route::post("/v1/jobs/{key}/abandon", abandon)).is(
            "abandon_job",
            Need::Operator,
            "Give a job up at once and free its slot; one that has begun to write ends in doubt",
        ),
        once(Route::post("/v1/jobs/{key}/retry", retry)).is(
            "retry_job",
            Need::Operator,
            "Run a job that did not succeed again, from the back of its line",
        ),
        once(Route::post("/v1/jobs/{key}/resolve", resolve))
            .is("resolve_job", Need::Operator, "Settle a job that is in doubt")
            .takes::<Resolution>(),
    ];
    routes.map(|route| route.for_owners(Owners::One)).into()
}

async fn list(ApiRequest { api, caller, query, owner, .. }: ApiRequest) -> Result<Json<JobPage>, Refusal> {
    let targets = match query.one::<TargetName>("target")? {
        Some(target) => caller.may_use(&target).map(|()| Some(vec![target.to_string()]))?,
        None => caller.rights.targets.names(),
    };
    // Redis passes numbers on with 14 digits.
    let cursor = query.one::<String>("cursor")?.map(|cursor| {
        let position = cursor.parse().ok().filter(|position| *position < 10_u64.pow(14));
        position.ok_or_else(|| invalid("cursor", "must be the `next` of an earlier page"))
    });
    let filter = JobFilter {
        targets,
        vm: query.one::<Name>("vm")?.map(|vm| vm.to_string()),
        status: query.one("status")?,
        batch: query.one::<BatchId>("batch")?.map(|batch| scoped(owner.as_ref(), &batch)),
        key: query.one::<Key>("key")?.map(|key| scoped(owner.as_ref(), &key)),
        client: query.one::<Name>("client")?.map(|client| client.to_string()),
        since: query.one::<Timestamp>("since")?.map(Into::into),
        cursor: cursor.transpose()?,
        owner,
    };
    Ok(Json(api.store.jobs(&filter, query.limit()?).await?))
}

async fn show(request: ApiRequest, Named(key): Named) -> Result<Json<JobView>, Refusal> {
    Ok(Json(request.job_after(&key, request.wait()?).await?.view))
}

async fn result(request: ApiRequest, Named(key): Named) -> Result<FoundJob, Refusal> {
    request.job_after(&key, request.wait()?).await
}

async fn context(request: ApiRequest, Named(key): Named) -> Result<Json<JobContext>, Refusal> {
    request.job(&key).await?;
    let filter = JobFilter {
        key: Some(request.id(&key)),
        targets: request.caller.rights.targets.names(),
        owner: request.owner,
        ..JobFilter::default()
    };
    Ok(Json(request.api.store.context(&filter).await?))
}

async fn cancel(request: ApiRequest, Named(key): Named) -> Result<Json<JobView>, Refusal> {
    let (caller, id) = (&request.caller, request.id(&key));
    if caller.rights.operator {
        return operate(&request, &key, Operation::Cancel { key: &id }).await;
    }
    if request.job(&key).await?.view.report.submitted_by.as_ref() != Some(&caller.name) {
        return Err(caller.may_not("cancel another client's job: it takes `operator = true`").into());
    }
    operate(&request, &key, Operation::Withdraw { key: &id }).await
}

async fn abandon(request: ApiRequest, Named(key): Named) -> Result<Json<JobView>, Refusal> {
    operate(&request, &key, Operation::Abandon { key: &request.id(&key) }).await
}

async fn retry(request: ApiRequest, Named(key): Named) -> Result<Json<JobView>, Refusal> {
    operate(&request, &key, Operation::Retry { key: &request.id(&key) }).await
}

async fn resolve(request: ApiRequest, Named(key): Named, body: Body) -> Result<Json<JobView>, Refusal> {
    let Resolution { verdict, note } = body.read()?;
    if note.as_ref().is_some_and(|note| note.chars().count() > Resolution::LONGEST_NOTE) {
        let problem =
            Problem::at("note", format_args!("has at most {} characters", Resolution::LONGEST_NOTE));
        return Err(Refusal::of_body(Kind::InvalidRequest, &problem));
    }
    let resolve = Operation::Resolve { key: &request.id(&key), succeeded: verdict == Verdict::Succeeded };
    operate_noting(&request, &key, resolve, note.as_deref()).await
}

async fn operate(
    request: &ApiRequest,
    key: &str,
    operation: Operation<'_>,
) -> Result<Json<JobView>, Refusal> {
    operate_noting(request, key, operation, None).await
}

async fn operate_noting(
    request: &ApiRequest,
    key: &str,
    operation: Operation<'_>,
    note: Option<&str>,
) -> Result<Json<JobView>, Refusal> {
    let terms = Terms { runs: request.query.one("runs")?, note };
    request.job(key).await?;
    request.operate_on(terms, operation).await?;
    Ok(Json(request.job(key).await?.view))
}
