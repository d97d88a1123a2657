//! Making a compute, from an image or as a copy. It is made stopped.

use serde_json::json;
use vmjobs_engine::{NewVm, Plan, Planned, Source, changes};
use vmjobs_schemas::{Change, Code, Failure, VmSpec};

use crate::dynamix::{
    draft::Draft,
    fields::{self, NewCompute},
    model::{Compute, as_id},
    read::Seen,
    step::{Step, Write},
};

pub fn translate(name: &str, new: &NewVm<'_>, seen: &Seen, groups: &[u64]) -> Result<Plan<Step>, Failure> {
    let (spec, block) = (new.spec.vm(), fields::block(new.spec.vm()));
    if as_id(name).is_some() {
        return Err(Failure::invalid("vm", "the platform chooses a new compute's id; give a name"));
    }
    if block.name.as_ref().is_some_and(|other| other.as_str() != name) {
        return Err(Failure::invalid(
            "spec.dynamix.name",
            "renames a compute that exists; `vm` names a new one",
        ));
    }
    let (rg_id, planned) = match new.source {
        None => {
            NewCompute::of(spec)?;
            let rg_id = block.rg_id.or(groups.first().copied()).unwrap_or_default();
            let create = Planned::new(Step::new(0, Write::Create { rg_id }), "create");
            (rg_id, create.changing_unseen(fields::unseen_user_data(spec)).changing_unseen(never_shown(spec)))
        }
        Some(source) => {
            if let Some(Change { path, .. }) = never_shown(spec).first() {
                return Err(Failure::unsupported(format_args!("spec.{path}"), "a clone has its source's"));
            }
            let original = original(&source, seen)?;
            fields::require_own_login(spec, original)?;
            let original = &original.summary;
            let write = Write::Clone { rg_id: original.rg_id, snapshot: source.snapshot.map(Into::into) };
            (original.rg_id, Planned::new(Step::new(original.id, write), format!("clone {}", source.vm)))
        }
    };
    if let Some(binned) = seen.binned.iter().find(|binned| binned.rg_id == rg_id) {
        let advice = "`restore` it, or `delete` it with params.permanently";
        let message = format!("compute {} in the recycle bin holds the name {name}; {advice}", binned.id);
        return Err(Failure::new(Code::AlreadyExists, message));
    }
    let then_replan = seen.source.as_ref().is_some_and(|source| !source.acl.compute_acl.is_empty());
    let undo = Some(Step::new(planned.step.compute, Write::Discard { rg_id }));
    Ok(Plan { then_replan, ..Planned { undo, ..planned.creating(None) }.into() })
}

/// A clone is open to its source's users, until this closes it. `Configure` does the rest.
pub fn finish(new: &NewVm<'_>, compute: &Compute) -> Plan<Step> {
    let mut draft = Draft::new(compute);
    if new.source.is_some() {
        let wanted = fields::block(new.spec.vm()).user_access.value();
        fields::revoke_all_but(&mut draft, wanted.map_or(&[], Vec::as_slice));
    }
    draft.plan
}

fn original<'a>(source: &Source<'_>, seen: &'a Seen) -> Result<&'a Compute, Failure> {
    let missing = |message| Err(Failure::new(Code::NotFound, message));
    match (&seen.source, source.snapshot) {
        (None, _) => missing(format!("params.from: {} does not exist", source.vm)),
        (Some(original), Some(label)) if !original.has_snapshot(label) => {
            missing(format!("params.snapshot: {} has no snapshot {label}", source.vm))
        }
        (Some(original), _) => Ok(original),
    }
}

fn never_shown(spec: &VmSpec) -> Vec<Change> {
    let block = fields::block(spec);
    changes((), json!({"dynamix": {"is": block.is, "ipa_type": block.ipa_type}}))
}
