//! What a job may not do, whatever its driver plans.

use serde_json::Value;
use vmjobs_schemas::{Code, Failure, Job, Thing, ThingKind};

use super::Decider;
use crate::{
    driver::{Op, Ownership, Planned, View},
    record::Record,
};

impl Decider<'_> {
    pub(super) fn guard(&self, op: Op<'_>, planned: &Planned<Value>) -> Result<(), Failure> {
        if planned.interrupts {
            self.may_interrupt(&format!("the change needs `{}`, which interrupts", planned.summary))?;
        }
        planned.destroys.iter().try_for_each(|(thing, ownership)| {
            let refuse = |why: &str| {
                let message = format!("`{}` would destroy {thing}, {why}", planned.summary);
                Err(Failure::new(Code::UnsafeChange, message))
            };
            match ownership {
                _ if !self.may_destroy(op, thing) => refuse("which this job does not ask for"),
                Ownership::Unproven(reason) => refuse(&format!("which may not be this VM's alone: {reason}")),
                Ownership::Detached if !self.job.params.destroy_detached => refuse(
                    "which was detached to keep its data; set params.destroy_detached to destroy it too",
                ),
                Ownership::Sole | Ownership::Detached => Ok(()),
            }
        })
    }

    /// `why` ends where the VM's name follows.
    pub(super) fn may_interrupt(&self, why: &str) -> Result<(), Failure> {
        let is_in_use = self.seen.view.as_ref().is_some_and(View::is_in_use) && !self.record.vm_is_new();
        if is_in_use && !self.job.permits_interruption() {
            let message = format!("{why} {}; set `disruption: restart`", self.job.subject());
            return Err(Failure::new(Code::DisruptionNotAllowed, message));
        }
        Ok(())
    }

    fn may_destroy(&self, op: Op<'_>, thing: &Thing) -> bool {
        match op {
            Op::DeleteSnapshot(name) => *thing == Thing::new(ThingKind::Snapshot, name),
            Op::DeleteBackup(name) => *thing == Thing::new(ThingKind::Backup, name),
            Op::DeleteDisk(name) => *thing == Thing::new(ThingKind::Disk, name),
            Op::Power(_) => thing.kind == ThingKind::Disk && self.job.params.discard_local_ssd == Some(true),
            _ => self.job.action.may_destroy().contains(&thing.kind),
        }
    }
}

/// The job's own writes may change the labels that it expected, so those count only before them.
pub(crate) fn check_expectations(job: &Job, record: &Record, view: Option<&View>) -> Result<(), Failure> {
    let Some(view) = view.filter(|_| !record.made_vm) else { return Ok(()) };
    // What was found is not named, since the VM may be another customer's.
    let unmet = |path: &str, wanted: Option<&str>| {
        let wanted = wanted.map_or("none".into(), |value| format!("`{value}`"));
        let message = format!("expect.{path}: wanted {wanted}, and the VM does not match");
        Err(Failure::new(Code::PreconditionFailed, message))
    };
    let expect = &job.expect;
    if expect.uid.is_some() && expect.uid != view.resource.uid {
        return unmet("uid", expect.uid.as_deref());
    }
    if expect.node.is_some()
        && expect.node != view.resource.node
        && record.is_untouched()
        && !record.resending
    {
        return unmet("node", expect.node.as_deref());
    }
    let goes_by_labels =
        !(expect.labels.is_empty() && job.guard.labels.is_empty() && job.guard.not_labels.is_empty());
    if !goes_by_labels || record.sent().next().is_some() {
        return Ok(());
    }
    let (state, spec) = (view.state.to_value(), job.spec_or_empty().to_value());
    if let Some(name) = job.guard.unmatched_label(|name| state["labels"][name].as_str()) {
        let message =
            format!("{} was selected by its label `{name}`, which has changed since", job.subject());
        return Err(Failure::new(Code::PreconditionFailed, message));
    }
    let may_have_set = |name: &str| record.touched && (job.goes_back() || spec["labels"].get(name).is_some());
    expect.labels.iter().filter(|(name, _)| !may_have_set(name)).try_for_each(|(name, wanted)| {
        match state["labels"][name].as_str() {
            found if found == wanted.as_deref() => Ok(()),
            _ => unmet(&format!("labels.{name}"), wanted.as_deref()),
        }
    })
}
