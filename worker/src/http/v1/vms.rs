//! What is on the targets, as read from their platforms when it is asked for.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    Json,
    extract::{Path, rejection::PathRejection},
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::timeout;
use vmjobs_engine::{Fault, Listed, Look, Subject};
use vmjobs_schemas::{
    Code, Include, Name,
    api::{VmList, VmView},
};

use super::{request::ApiRequest, targets::target, wait::Waiter};
use crate::http::{
    guard::Need,
    input::{Named, invalid},
    inventory::Inventory,
    problem::{Kind, Refusal},
    route::{Owners, Route},
};

const LISTINGS_AT_ONCE: usize = 8;
/// How long a read waits for its target's limits.
const PATIENCE: Duration = Duration::from_secs(2);

pub fn routes() -> Vec<Route> {
    let listing = |route: Route| {
        let labels = json!({"type": "array", "items": {"type": "string"}});
        route
            .query("node", json!({"type": "string"}), "Only those on this host or in this zone.")
            .query("label", labels, "Only those with each of these: `name=value`, or `name` for any value.")
            .gives::<VmList>("The VMs or pools.")
    };
    let routes = [
        listing(Route::get("/v1/vms", list_all)).is(
            "list_all_vms",
            Need::Client,
            "The inventories of the client's targets",
        ),
        listing(Route::get("/v1/targets/{name}/vms", list))
            .is("list_vms", Need::Client, "A target's inventory, read from its platform")
            .may_refuse(&[Kind::NotServedHere, Kind::PlatformError]),
        Route::get("/v1/targets/{name}/vms/{vm}", show)
            .is("show_vm", Need::Client, "One VM or pool, read at once: it waits for no job, and makes none")
            .query(
                "include",
                json!({"type": "array", "items": {"enum": ["snapshots", "backups", "usage"]}}),
                "What to add to `resource`.",
            )
            .gives::<VmView>("The VM or pool, with its state.")
            .may_refuse(&[Kind::NotServedHere, Kind::PlatformError, Kind::InvalidState]),
    ];
    routes.map(|route| route.for_owners(Owners::One)).into()
}

async fn list(request: ApiRequest, Named(name): Named) -> Result<Json<VmList>, Refusal> {
    let vms = listed(&request, &name, &Filter::of(&request)?).await?;
    Ok(Json(VmList { vms, unlisted: BTreeMap::new() }))
}

/// One target that cannot be listed takes nothing from the others.
async fn list_all(request: ApiRequest) -> Result<Json<VmList>, Refusal> {
    let (request, filter) = (&request, &Filter::of(&request)?);
    let mut targets = request.api.store.targets().await?;
    targets.retain(|target| request.caller.sees(&target.name));
    let listings = targets
        .into_iter()
        .map(|target| async move { (listed(request, &target.name, filter).await, target.name) });
    let mut listings = stream::iter(listings).buffered(LISTINGS_AT_ONCE);
    let mut all = VmList { vms: Vec::new(), unlisted: BTreeMap::new() };
    while let Some((listing, name)) = listings.next().await {
        match listing {
            Ok(vms) => all.vms.extend(vms),
            Err(refusal) => drop(all.unlisted.insert(name, refusal.into_detail())),
        }
    }
    Ok(Json(all))
}

async fn listed(request: &ApiRequest, name: &str, filter: &Filter) -> Result<Vec<VmView>, Refusal> {
    let inventory = inventory(request, name).await?;
    if request.owner.is_some() && inventory.owner_label.is_none() {
        return Ok(Vec::new());
    }
    let listed = timeout(request.api.request_timeout.0, inventory.read()).await;
    let listed = listed
        .map_err(|_| failed(request, name, None))?
        .map_err(|fault| failed(request, name, Some(fault)))?;
    let wanted = listed.iter().filter(|vm| filter.passes(vm) && may_see(request, inventory, &vm.labels));
    Ok(wanted.map(|vm| view(inventory, name, vm.clone())).collect())
}

pub(super) type VmPath = Result<Path<(String, String)>, PathRejection>;

pub(super) fn target_and_vm(path: VmPath) -> Result<(String, Name), Refusal> {
    let Path((target, vm)) = path.map_err(|_| Refusal::new(Kind::InvalidRequest, "the path is not UTF-8"))?;
    Ok((target, vm.parse().map_err(|problem| invalid("vm", problem))?))
}

pub(super) fn missing(target: &str, vm: &str) -> Refusal {
    Refusal::new(Kind::NotFound, format_args!("{vm} does not exist on {target}"))
}

async fn show(request: ApiRequest, path: VmPath) -> Result<Json<VmView>, Refusal> {
    let (name, vm) = target_and_vm(path)?;
    let inventory = inventory(&request, &name).await?;
    let listed = request.query.all::<String>("include")?.join(",");
    let include = listed
        .split(',')
        .filter(|word| !word.is_empty())
        .map(|word| word.parse().map_err(|problem| invalid("include", problem)));
    let include = include.collect::<Result<Vec<Include>, _>>()?;
    inventory
        .platform
        .support()
        .admits_included(&include)
        .map_err(|why| Refusal::new(Kind::InvalidState, why))?;
    let found = glance(&request, inventory, &name, &vm, &include).await?;
    found
        .filter(|found| may_see(&request, inventory, &found.labels))
        .map(Json)
        .ok_or_else(|| missing(&name, &vm))
}

/// Reads one VM within its target's limits, whoever owns it.
pub(super) async fn glance(
    request: &ApiRequest,
    inventory: &Inventory,
    name: &str,
    vm: &str,
    include: &[Include],
) -> Result<Option<VmView>, Refusal> {
    let found = match within_limits(request, name, vmjobs_engine::look(&*inventory.platform, vm, include))
        .await?
    {
        Ok(found) => found,
        Err(Fault::Permanent(failure)) if matches!(failure.code, Code::NotFound | Code::InvalidSpec) => None,
        Err(fault) if fault.failure().code == Code::AmbiguousVm => {
            return Err(Refusal::new(Kind::InvalidState, "the name fits more than one VM; give the id"));
        }
        Err(fault) => return Err(failed(request, name, Some(fault))),
    };
    Ok(found.map(|Look { resource, state, mut spec }| {
        // A file would bring a suspension back.
        let suspensions = &request.api.inventories.config.rules(name).tenancy.suspend_labels;
        spec.get_mut("labels")
            .and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|labels| labels.retain(|name, _| !suspensions.contains(name)));
        let labels = serde_json::from_value(state["labels"].clone()).unwrap_or_default();
        let listed = view(inventory, name, Listed { subject: vm.to_string(), resource, labels });
        VmView { state: Some(state), spec: Some(spec), ..listed }
    }))
}

/// Awaits `reading` once the target called `name` has room for one more read.
pub(super) async fn within_limits<T>(
    request: &ApiRequest,
    name: &str,
    reading: impl Future<Output = Result<T, Fault>>,
) -> Result<Result<T, Fault>, Refusal> {
    let (store, deadline, waiter) =
        (&request.api.store, request.api.request_timeout.0, Waiter::new(request, PATIENCE));
    let place = loop {
        match store.begin_glance(name, deadline).await? {
            Some(place) => break place,
            None if waiter.is_over() || !waiter.pause().await => {
                return Err(Refusal::new(
                    Kind::TooManyRequests,
                    format_args!("the limits of {name} allow no more reads just now"),
                ));
            }
            None => {}
        }
    };
    let seen = timeout(deadline, reading).await.ok();
    let throttle = if let Some(Err(Fault::Throttled(_, length))) = &seen { Some(*length) } else { None };
    store.end_glance(name, place, throttle).await?;
    seen.ok_or_else(|| failed(request, name, None))
}

pub(super) async fn inventory<'a>(request: &'a ApiRequest, name: &str) -> Result<&'a Inventory, Refusal> {
    request.caller.may_use(name)?;
    let Some(inventory) = request.api.inventories.of(name) else {
        target(request, name).await?;
        let advice = format!("this worker does not serve `{name}`; ask one that has it in its configuration");
        return Err(Refusal::new(Kind::NotServedHere, advice));
    };
    match request.api.inventories.clearance.why_elsewhere(name) {
        Some(reason) => {
            Err(Refusal::new(Kind::NotServedHere, format_args!("ask another worker for `{name}`: {reason}")))
        }
        None => Ok(inventory),
    }
}

/// With no `fault`, the platform was too slow. Its words may name other owners' VMs.
pub(super) fn failed(request: &ApiRequest, name: &str, fault: Option<Fault>) -> Refusal {
    let cause = match fault {
        None => "no answer in time".into(),
        Some(fault) if request.owner.is_some() => fault.failure().code.to_string(),
        Some(fault) => fault.to_string(),
    };
    Refusal::new(Kind::PlatformError, format_args!("cannot read {name}: {cause}"))
}

pub(super) fn may_see(
    request: &ApiRequest,
    inventory: &Inventory,
    labels: &BTreeMap<String, String>,
) -> bool {
    let found = inventory.owner_label.as_ref().and_then(|label| labels.get(label));
    request.owner.as_deref().is_none_or(|owner| found.is_some_and(|found| found == owner))
}

fn view(inventory: &Inventory, target: &str, Listed { subject, resource, labels }: Listed) -> VmView {
    let (vm, pool) = match inventory.platform.support().subject {
        Subject::Vm => (Some(subject), None),
        Subject::Pool => (None, Some(subject)),
    };
    VmView { target: target.into(), vm, pool, resource, labels, state: None, spec: None }
}

struct Filter {
    node: Option<String>,
    labels: Vec<String>,
}

impl Filter {
    fn of(request: &ApiRequest) -> Result<Self, Refusal> {
        Ok(Self { node: request.query.one("node")?, labels: request.query.all("label")? })
    }

    fn passes(&self, vm: &Listed) -> bool {
        let has = |label: &String| match label.split_once('=') {
            Some((name, value)) => vm.labels.get(name).is_some_and(|found| found == value),
            None => vm.labels.contains_key(label),
        };
        (self.node.is_none() || vm.resource.node == self.node) && self.labels.iter().all(has)
    }
}
