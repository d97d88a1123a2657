//! Making an instance, from an image or as a copy of another.

use serde_json::{Value, json};
use vmjobs_engine::{Plan, Request, changes};
use vmjobs_schemas::{
    Action, Code, Failure,
    spec::{
        WantedPower,
        gce::{NAME_RULE, is_resource_name},
    },
};

use super::{disks, draft::Draft, update::hidden_changes, wanted};
use crate::common::Stop;
use crate::gce::{
    instance::{Instance, JOB_LABEL, compact, fields, items},
    machine,
    observe::Observed,
    place::Place,
    state::state,
    steps::{Collection, Step, Write},
};

/// What a clone takes from its source and may then change. The machine image brings the rest.
const INHERITED: [&str; 12] = [
    "description",
    "labels",
    "canIpForward",
    "deletionProtection",
    "minCpuPlatform",
    "scheduling",
    "serviceAccounts",
    "reservationAffinity",
    "postKeyRevocationActionType",
    "partnerMetadata",
    "localSsdEncryptionMode",
    "eraseWindowsVssSignature",
];

pub fn plan(request: &Request<'_, Step>, observed: &Observed, place: &Place) -> Result<Plan<Step>, Failure> {
    let (job, spec, name) = (request.job, request.job.vm_spec(), request.job.subject());
    if !is_resource_name(name) {
        return Err(Failure::invalid("vm", NAME_RULE));
    }
    if job.params.snapshot.is_some() {
        return Err(Failure::unsupported("params.snapshot", "a GCE instance is cloned as it is now"));
    }
    let source = observed.source.as_ref();
    if let (Action::Clone, None) = (request.action, source) {
        let from = job.params.from.as_deref().unwrap_or_default();
        return Err(Failure::new(Code::NotFound, format_args!("params.from: {from} does not exist")));
    }
    let machine =
        machine::wanted(spec, source.map(|source| &source.machine), observed.named_machine.as_ref())?;
    let mut body =
        wanted::instance(&source.map_or(Value::Null, |source| inherited(&source.raw)), spec, place)?;
    body["name"] = name.into();
    body["machineType"] = place.zonal(&format!("machineTypes/{}", machine.name)).into();
    body["labels"][JOB_LABEL] = json!(request.marker);
    let mut raw = body.clone();
    raw["status"] = "RUNNING".into();
    // An insert takes these options under the name that both versions know.
    body["shieldedInstanceConfig"] = body["shieldedVmConfig"].take();
    let mut draft = Draft::new(request, place, Instance { raw, machine, disks: Default::default() });
    match source {
        Some(source) => copy(&mut draft, source, body)?,
        None => {
            body["disks"] = disks::asked(spec)?
                .iter()
                .map(|asked| new_attachment(&mut draft, asked))
                .collect::<Result<_, _>>()?;
            insert(&mut draft, body, "create");
        }
    }
    // Google starts every new instance.
    if spec.power == Some(WantedPower::Stopped) {
        draft.stop(Stop::ForGood)?;
    }
    draft.finish(&Value::Null)
}

fn insert(draft: &mut Draft<'_>, body: Value, summary: &str) {
    let hidden = ["metadata", "partner_metadata"].map(|field| hidden_changes(&Value::Null, &body, field));
    let mut made = changes(Value::Null, state(&draft.instance, draft.place));
    made.retain(|change| change.to != json!([]) && change.to != false);
    let name = draft.instance.name().to_owned();
    let planned =
        draft.push(Write::Insert { collection: Collection::Instances, body: compact(body) }, summary);
    (planned.creates, planned.new_id, planned.changes) = (true, Some(name), [made, hidden.concat()].concat());
}

/// An entry of `disks` that makes its disk along with the instance, so that a failure leaves nothing behind.
fn new_attachment(draft: &mut Draft<'_>, asked: &disks::Asked) -> Result<Value, Failure> {
    let (mut attachment, new) = disks::attachment(draft, asked)?;
    disks::put(&mut draft.instance, &attachment, new.as_ref());
    if let Some(disk) = new {
        attachment["source"] = Value::Null;
        attachment["initializeParams"] = json!({
            "diskName": disk["name"], "diskSizeGb": disk["sizeGb"], "diskType": disk["type"], "labels": disk["labels"],
            "sourceImage": disk["sourceImage"], "description": disk["description"], "multiWriter": disk["multiWriter"],
        });
    }
    Ok(compact(attachment))
}

/// The spec is in the insert, so that the copy's first boot already has its own keys and user data.
/// Only its disks wait for a second round.
fn copy(draft: &mut Draft<'_>, source: &Instance, mut body: Value) -> Result<(), Failure> {
    let (request, place) = (draft.request, draft.place);
    if disks::asked(draft.spec)?
        .iter()
        .any(|asked| asked.disk.image.is_some() && source.attachment(&asked.name).is_some())
    {
        return Err(Failure::invalid("image", "a clone's disks come from its source"));
    }
    // What that round would refuse is refused now, and a dry run shows its steps too.
    let mut second = Draft::new(request, place, source.clone());
    disks::plan(&mut second)?;
    if source.has_local_ssd() && draft.spec.power == Some(WantedPower::Stopped) {
        second.local_ssd_choice()?;
        draft.instance.raw["disks"] = json!([{"type": "SCRATCH"}]);
    }

    let image = format!("vmjobs-{}", request.marker.simple());
    let labelled = json!({"name": image, "sourceInstance": place.instance(source.name()), "labels": {JOB_LABEL: request.marker}});
    draft.push(
        Write::Insert { collection: Collection::MachineImages, body: labelled },
        format!("make a machine image of {}", source.name()),
    );
    body["sourceMachineImage"] = place.global(&format!("machineImages/{image}")).into();
    insert(draft, body, &format!("clone {}", source.name()));
    draft.push(
        Write::Delete { collection: Collection::MachineImages, name: image },
        "delete the machine image",
    );
    draft.plan.steps.extend(second.plan.steps.into_iter().filter(|_| request.job.dry_run));
    draft.plan.then_replan = true;
    Ok(())
}

/// A source's settings, without the addresses that only it can have.
fn inherited(source: &Value) -> Value {
    let nic = |nic: &Value| {
        let external = |config: &Value| {
            compact(
                json!({"name": config["name"], "type": config["type"], "networkTier": config["networkTier"]}),
            )
        };
        compact(json!({
            "name": nic["name"], "network": nic["network"], "subnetwork": nic["subnetwork"], "nicType": nic["nicType"],
            "stackType": nic["stackType"], "accessConfigs": items(&nic["accessConfigs"]).iter().map(external).collect::<Value>(),
        }))
    };
    let mut kept = fields(source);
    kept.retain(|field, _| INHERITED.contains(&field.as_str()));
    kept.extend(fields(&json!({
        "metadata": {"items": source["metadata"]["items"]},
        "tags": {"items": source["tags"]["items"]},
        "networkInterfaces": items(&source["networkInterfaces"]).iter().map(nic).collect::<Value>(),
    })));
    compact(kept.into())
}
