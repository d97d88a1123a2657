//! Targets: their health, and pausing and forgetting them.

use axum::Json;
use vmjobs_schemas::api::{Forgotten, TargetList, TargetView};

use super::request::ApiRequest;
use crate::{
    http::{
        guard::Need,
        input::Named,
        problem::{Kind, Refusal},
        route::{Owners, Route},
    },
    store::Operation,
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/targets", list)
            .is("list_targets", Need::Client, "The client's targets, with health, backlog and slots")
            .for_owners(Owners::Optional)
            .gives::<TargetList>("The targets."),
        Route::post("/v1/targets/{name}/pause", pause)
            .is("pause_target", Need::Operator, "Start no more jobs on a target")
            .gives::<TargetView>("The target afterwards."),
        Route::post("/v1/targets/{name}/resume", resume)
            .is("resume_target", Need::Operator, "Let a paused or throttled target start jobs again")
            .gives::<TargetView>("The target afterwards."),
        Route::post("/v1/targets/{name}/forget", forget)
            .is("forget_target", Need::Operator, "Drop a target that no worker has, and end its jobs")
            .gives::<Forgotten>("How far that has come.")
            .may_refuse(&[Kind::InvalidState]),
    ]
}

async fn list(request: ApiRequest) -> Result<Json<TargetList>, Refusal> {
    let mut targets = request.api.store.targets().await?;
    targets.retain(|target| request.caller.sees(&target.name));
    Ok(Json(TargetList { targets }))
}

async fn pause(request: ApiRequest, Named(name): Named) -> Result<Json<TargetView>, Refusal> {
    operate(&request, &name, Operation::PauseTarget { name: &name }).await
}

async fn resume(request: ApiRequest, Named(name): Named) -> Result<Json<TargetView>, Refusal> {
    operate(&request, &name, Operation::ResumeTarget { name: &name }).await
}

async fn forget(request: ApiRequest, Named(name): Named) -> Result<Json<Forgotten>, Refusal> {
    let (store, forget) = (&request.api.store, Operation::ForgetTarget { name: &name });
    request.caller.may_use(&name)?;
    request.operate(forget).await?;
    let forgotten = store.end_forgotten(&name, &request.caller.name).await?;
    if forgotten.remaining == 0 {
        // With no job left, it can leave the list.
        store.operate(forget, &request.caller.name).await?;
    }
    Ok(Json(forgotten))
}

async fn operate(
    request: &ApiRequest,
    name: &str,
    operation: Operation<'_>,
) -> Result<Json<TargetView>, Refusal> {
    target(request, name).await?;
    request.operate(operation).await?;
    target(request, name).await.map(Json)
}

pub(super) async fn target(request: &ApiRequest, name: &str) -> Result<TargetView, Refusal> {
    request.caller.may_use(name)?;
    let found = request.api.store.targets().await?.into_iter().find(|target| target.name == name);
    found.ok_or_else(|| Refusal::new(Kind::NotFound, "no worker has served a target of this name"))
}
