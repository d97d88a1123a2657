//! Taking an instance to a spec: what can be done live, then one stop at most, then the rest.

use serde_json::{Map, Value};
use vmjobs_engine::change;
use vmjobs_schemas::{Action, Change, Code, Failure, Power, Sensitive, spec::WantedPower};

use super::{disks, draft::Draft, nics, wanted};
use crate::common::{Stop, merge_patch};
use crate::gce::{
    instance::{difference, fields, items, metadata, text},
    machine::{self, Machine},
    observe::Observed,
    steps::{Edit, Write},
};

/// What `update` changes live, and what on a stopped instance.
const REFRESHED: [&str; 2] = ["description", "canIpForward"];
const RESTARTED: [&str; 2] = ["reservationAffinity", "postKeyRevocationActionType"];
const FIXED: [(&str, &str); 2] = [
    ("localSsdEncryptionMode", "gce.local_ssd_encryption_mode"),
    ("eraseWindowsVssSignature", "gce.erase_windows_vss_signature"),
];
const AUTOMATIC: &str = "Automatic";

pub fn plan(draft: &mut Draft<'_>, observed: &Observed) -> Result<(), Failure> {
    let (request, spec) = (draft.request, draft.spec);
    let wanted = wanted::instance(&draft.instance.raw, spec, draft.place)?;
    let machine = machine::wanted(spec, Some(&draft.instance.machine), observed.named_machine.as_ref())?;
    if let Some((_, path)) = FIXED.iter().find(|(field, _)| draft.instance.raw[field] != wanted[field]) {
        return Err(Failure::unsupported(path, "is fixed when an instance is created"));
    }
    live(draft, &wanted)?;

    let mut trial = Draft::new(request, draft.place, draft.instance.clone());
    stopped(&mut trial, &wanted, &machine);
    if spec.power == Some(WantedPower::Stopped) {
        draft.stop(Stop::ForGood)?;
    } else if let Some(first) = trial.plan.steps.first().filter(|_| draft.power() != Power::Stopped) {
        let (vm, field) =
            (draft.instance.name(), first.changes.first().map_or(&first.summary, |change| &change.path));
        if !request.may_restart() && request.action != Action::Rebuild {
            let message = format!("{field}: this change needs {vm} stopped; set `disruption: restart`");
            return Err(Failure::new(Code::DisruptionNotAllowed, message));
        }
        if draft.power() == Power::Paused && spec.power.is_none() {
            let message = format!(
                "{field}: this change needs a stop, after which {vm} could not be left suspended; give `power`"
            );
            return Err(Failure::new(Code::InvalidState, message));
        }
        draft.stop(Stop::UntilDone)?;
    }
    stopped(draft, &wanted, &machine);
    let restart_is_owed = request.stopped || draft.plan.steps.iter().any(|step| step.restart.is_some());
    if spec.power == Some(WantedPower::Running) && !restart_is_owed {
        draft.start();
    }
    Ok(())
}

fn edit(edit: Edit) -> Write {
    Write::Edit { edit, body: None }
}

/// Those of `names` that differ, with their wanted values.
fn differing(held: &Value, wanted: &Value, names: &[&str]) -> Option<Map<String, Value>> {
    let differing = names.iter().filter(|name| held[name] != wanted[name]);
    Some(differing.map(|name| ((*name).into(), wanted[name].clone())).collect::<Map<_, _>>())
        .filter(|changes| !changes.is_empty())
}

fn live(draft: &mut Draft<'_>, wanted: &Value) -> Result<(), Failure> {
    let held = draft.instance.raw.clone();
    let differs = |field: &str| held[field] != wanted[field];
    let within = |field: &str| difference(&fields(&held[field]), &fields(&wanted[field]));
    if let Some(changes) = differing(&held, wanted, &REFRESHED) {
        draft.adopt(edit(Edit::Live(changes)), "update live", wanted, &REFRESHED);
    }
    if differs("metadata") {
        let write = edit(Edit::Metadata(difference(&metadata(&held), &metadata(wanted))));
        draft.adopt(write, "set metadata", wanted, &["metadata"]).changes =
            hidden_changes(&held, wanted, "metadata");
    }
    if differs("partnerMetadata") {
        let namespaces = |raw: &Value| Value::Object(fields(&raw["partnerMetadata"]));
        let patch = merge_patch(&namespaces(&held), &namespaces(wanted));
        let planned = draft.adopt(
            edit(Edit::PartnerMetadata(patch)),
            "set partner metadata",
            wanted,
            &["partnerMetadata"],
        );
        planned.changes = hidden_changes(&held, wanted, "partner_metadata");
    }
    if differs("tags") {
        draft.adopt(edit(Edit::Tags(wanted["tags"]["items"].clone())), "set network tags", wanted, &["tags"]);
    }
    if differs("labels") {
        draft.adopt(edit(Edit::Labels(within("labels"))), "set labels", wanted, &["labels"]);
    }
    for (index, nic) in items(&wanted["networkInterfaces"]).iter().enumerate() {
        nics::plan_live(draft, index, nic);
    }
    disks::plan(draft)?;
    if differs("deletionProtection") {
        let write = Write::SetDeletionProtection { protected: wanted["deletionProtection"] == true };
        draft.adopt(write, "set deletion protection", wanted, &["deletionProtection"]);
    }
    Ok(())
}

fn stopped(draft: &mut Draft<'_>, wanted: &Value, machine: &Machine) {
    let held = draft.instance.raw.clone();
    let differs = |field: &str| held[field] != wanted[field];
    let (new_type, platform) = (*machine != draft.instance.machine, text(wanted, "minCpuPlatform"));
    // The old platform may not suit the new type, nor the new platform the old type.
    let clears = differs("minCpuPlatform")
        && !text(&held, "minCpuPlatform").is_empty()
        && (new_type || platform.is_empty());
    if clears {
        let write = Write::SetMinCpuPlatform { platform: AUTOMATIC.into() };
        draft.adopt(write, "clear the minimum CPU platform", &Value::Null, &["minCpuPlatform"]);
    }
    if new_type {
        let write = Write::SetMachineType { name: machine.name.clone() };
        draft.change(write, format!("set the machine type to {}", machine.name), |instance| {
            instance.machine = machine.clone()
        });
    }
    if differs("minCpuPlatform") && !platform.is_empty() {
        let write = Write::SetMinCpuPlatform { platform: platform.into() };
        draft.adopt(write, "set the minimum CPU platform", wanted, &["minCpuPlatform"]);
    }
    if differs("serviceAccounts") {
        let write = Write::SetServiceAccount { account: fields(&wanted["serviceAccounts"][0]).into() };
        draft.adopt(write, "set the service account", wanted, &["serviceAccounts"]);
    }
    if differs("shieldedVmConfig") {
        let write = Write::SetShieldedVmConfig { config: wanted["shieldedVmConfig"].clone() };
        draft.adopt(write, "set the Shielded VM options", wanted, &["shieldedVmConfig"]);
    }
    if differs("scheduling") {
        let changes = difference(&fields(&held["scheduling"]), &fields(&wanted["scheduling"]));
        draft.adopt(edit(Edit::Scheduling(changes)), "set scheduling", wanted, &["scheduling"]);
    }
    if let Some(changes) = differing(&held, wanted, &RESTARTED) {
        draft.adopt(edit(Edit::Stopped(changes)), "update while stopped", wanted, &RESTARTED);
    }
    for (index, nic) in items(&wanted["networkInterfaces"]).iter().enumerate() {
        nics::plan_stopped(draft, index, nic);
    }
}

/// Which keys of `metadata` or `partner_metadata` change, without their values.
pub fn hidden_changes(held: &Value, wanted: &Value, field: &str) -> Vec<Change> {
    let entries =
        |raw: &Value| if field == "metadata" { metadata(raw) } else { fields(&raw["partnerMetadata"]) };
    let (held, wanted) = (entries(held), entries(wanted));
    let hidden = |entries: &Map<_, _>, key: &str| entries.contains_key(key).then_some(Sensitive::HIDDEN);
    difference(&held, &wanted)
        .keys()
        .map(|key| change(format!("gce.{field}.{key}"), hidden(&held, key), hidden(&wanted, key)))
        .collect()
}
