//! Targets: their health, pausing them, and what is on them.

use axum::Json;
use serde_json::json;
use tokio::time::timeout;
use vmjobs_engine::{Listed, Subject};
use vmjobs_schemas::api::{TargetList, TargetView, VmList, VmView};

use super::request::ApiRequest;
use crate::{
    http::{
        guard::Need,
        input::Named,
        problem::{Kind, Refusal},
        route::Route,
    },
    store::Operation,
};

pub fn routes() -> Vec<Route> {
    let labels = json!({"type": "array", "items": {"type": "string"}});
    vec![
        Route::get("/v1/targets", list)
            .is("list_targets", Need::Client, "The client's targets, with health, backlog and slots")
            .gives::<TargetList>("The targets."),
        Route::post("/v1/targets/{name}/pause", pause)
            .is("pause_target", Need::Operator, "Start no more jobs on a target")
            .gives::<TargetView>("The target afterwards."),
        Route::post("/v1/targets/{name}/resume", resume)
            .is("resume_target", Need::Operator, "Let a paused or throttled target start jobs again")
            .gives::<TargetView>("The target afterwards."),
        Route::get("/v1/targets/{name}/vms", vms)
            .is("list_vms", Need::Client, "A target's inventory, read from its platform")
            .query("node", json!({"type": "string"}), "Only those on this host or in this zone.")
            .query("label", labels, "Only those with each of these: `name=value`, or `name` for any value.")
            .gives::<VmList>("The VMs or pools.")
            .may_refuse(&[Kind::NotServedHere, Kind::PlatformError]),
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

async fn operate(
    request: &ApiRequest,
    name: &str,
    operation: Operation<'_>,
) -> Result<Json<TargetView>, Refusal> {
    target(request, name).await?;
    request.operate(operation).await?;
    target(request, name).await.map(Json)
}

async fn target(request: &ApiRequest, name: &str) -> Result<TargetView, Refusal> {
    request.caller.may_use(name)?;
    let found = request.api.store.targets().await?.into_iter().find(|target| target.name == name);
    found.ok_or_else(|| Refusal::new(Kind::NotFound, "no worker has served a target of this name"))
}

async fn vms(request: ApiRequest, Named(name): Named) -> Result<Json<VmList>, Refusal> {
    request.caller.may_use(&name)?;
    let (node, labels) = (request.query.one::<String>("node")?, request.query.all::<String>("label")?);
    let Some(inventory) = request.api.inventories.of(&name) else {
        target(&request, &name).await?;
        let advice = format!("this worker does not serve `{name}`; ask one that has it in its configuration");
        return Err(Refusal::new(Kind::NotServedHere, advice));
    };
    if let Some(reason) = request.api.inventories.clearance.why_elsewhere(&name) {
        return Err(Refusal::new(
            Kind::NotServedHere,
            format_args!("ask another worker for `{name}`: {reason}"),
        ));
    }
    let failed =
        |cause: String| Refusal::new(Kind::PlatformError, format_args!("cannot list {name}: {cause}"));
    let listed = timeout(request.api.request_timeout.0, inventory.read()).await;
    let listed =
        listed.map_err(|_| failed("no answer in time".into()))?.map_err(|fault| failed(fault.to_string()))?;

    let has = |entry: &Listed, label: &String| match label.split_once('=') {
        Some((name, value)) => entry.labels.get(name).is_some_and(|found| found == value),
        None => entry.labels.contains_key(label),
    };
    let wanted = |entry: &&Listed| {
        (node.is_none() || entry.resource.node == node) && labels.iter().all(|label| has(entry, label))
    };
    let view = |Listed { subject, resource, labels }| match inventory.platform.support().subject {
        Subject::Vm => VmView { vm: Some(subject), pool: None, resource, labels },
        Subject::Pool => VmView { vm: None, pool: Some(subject), resource, labels },
    };
    Ok(Json(VmList { vms: listed.iter().filter(wanted).cloned().map(view).collect() }))
}
