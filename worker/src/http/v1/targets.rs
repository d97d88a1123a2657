//! Targets: their health, pausing them, and what is on them.

use axum::Json;
use serde_json::json;
use tokio::time::timeout;
use vmjobs_engine::{Listed, Subject};
use vmjobs_schemas::api::{TargetList, TargetView, VmList, VmView};

use super::Call;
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
            .is("resume_target", Need::Operator, "Let a paused target start jobs again")
            .gives::<TargetView>("The target afterwards."),
        Route::get("/v1/targets/{name}/vms", vms)
            .is("list_vms", Need::Client, "A target's inventory, read from its platform")
            .query("node", json!({"type": "string"}), "Only those on this host or in this zone.")
            .query("label", labels, "Only those with each of these: `name=value`, or `name` for any value.")
            .gives::<VmList>("The VMs or pools.")
            .may_refuse(&[Kind::NotServedHere, Kind::PlatformError]),
    ]
}

async fn list(call: Call) -> Result<Json<TargetList>, Refusal> {
    let mut targets = call.worker.store.targets().await?;
    targets.retain(|target| call.caller.sees(&target.name));
    Ok(Json(TargetList { targets }))
}

async fn pause(call: Call, Named(name): Named) -> Result<Json<TargetView>, Refusal> {
    operate(&call, &name, Operation::PauseTarget { name: &name }).await
}

async fn resume(call: Call, Named(name): Named) -> Result<Json<TargetView>, Refusal> {
    operate(&call, &name, Operation::ResumeTarget { name: &name }).await
}

async fn operate(call: &Call, name: &str, operation: Operation<'_>) -> Result<Json<TargetView>, Refusal> {
    target(call, name).await?;
    call.operate(operation).await?;
    target(call, name).await.map(Json)
}

async fn target(call: &Call, name: &str) -> Result<TargetView, Refusal> {
    call.caller.may_use(name)?;
    let found = call.worker.store.targets().await?.into_iter().find(|target| target.name == name);
    found.ok_or_else(|| Refusal::new(Kind::NotFound, "no worker has served a target of this name"))
}

async fn vms(call: Call, Named(name): Named) -> Result<Json<VmList>, Refusal> {
    call.caller.may_use(&name)?;
    let (node, labels) = (call.query.one::<String>("node")?, call.query.all::<String>("label")?);
    let Some(inventory) = call.worker.inventories.of(&name) else {
        target(&call, &name).await?;
        let advice = format!("this worker does not serve `{name}`; ask one that has it in its configuration");
        return Err(Refusal::new(Kind::NotServedHere, advice));
    };
    let failed =
        |cause: String| Refusal::new(Kind::PlatformError, format_args!("cannot list {name}: {cause}"));
    let listed = timeout(call.worker.config.request_timeout.0, inventory.read()).await;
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
