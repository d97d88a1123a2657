//! Comparing a VM with a job, without submitting that.

use axum::Json;
use vmjobs_schemas::{Action, Job, Problem, api::Comparison};

use super::{
    request::ApiRequest,
    submit::owned,
    vms::{failed, inventory, within_limits},
};
use crate::http::{
    guard::Need,
    input::Body,
    problem::{Kind, Refusal},
    route::{Owners, Route},
    schemas::SubmittedJob,
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::post("/v1/compare", compare)
            .is(
                "compare",
                Need::Client,
                "How a VM differs from a job's spec. It takes the right to `read`, and makes no job",
            )
            .for_owners(Owners::Optional)
            .takes::<SubmittedJob>()
            .gives::<Comparison>("The differences.")
            .may_refuse(&[Kind::InvalidJob, Kind::NotFound, Kind::NotServedHere, Kind::PlatformError]),
    ]
}

async fn compare(mut request: ApiRequest, body: Body) -> Result<Json<Comparison>, Refusal> {
    let mut job = read(&body, &request).map_err(|problem| Refusal::of_body(Kind::InvalidJob, &problem))?;
    job.owner = request.caller.owner(job.owner.take())?;
    request.owner.clone_from(&job.owner);
    request.caller.may_submit(Action::Read)?;
    let (platform, config) =
        (&*inventory(&request, &job.target).await?.platform, &request.api.inventories.config);
    let comparing =
        Box::pin(vmjobs_engine::compare(config.rules(&job.target), platform, &job, config.policy()));
    let compared = within_limits(&request, &job.target, comparing).await?;
    compared.map(Json).map_err(|fault| failed(&request, &job.target, Some(fault)))
}

fn read(body: &Body, request: &ApiRequest) -> Result<Job, Problem> {
    let mut job = body.json()?;
    job.as_object_mut().map(|fields| fields.entry("key").or_insert("compare".into()));
    let job = owned(job, request.owner.as_ref())?;
    if job.describes_its_vm() {
        Ok(job)
    } else {
        Err(Problem::at("action", "only `update`, `ensure`, `create` and `clone` can be compared"))
    }
}
