//! From a job and an observation to steps. Nothing here does I/O.
//!
//! Each round plans all that is left, so that whatever can be refused is refused before the first
//! write. But only its first step is sent: a patch is good for one version of the VM, and whether a
//! change needs a restart is for the cluster to say.

mod configure;
mod operations;
mod power;
mod rebuild;

use serde_json::{Value, json};
use vmjobs_engine::{Plan, Planned, Request};
use vmjobs_schemas::{Action, Code, Failure};

use super::api::VM;
use super::observe::Observed;
use super::steps::{Act, Step, Until, vanished};
use super::vm::Vm;
use crate::kube::object::{is_deleting, set};
use crate::kube::{Kind, Marker, Write};

/// A plan in the making, and the VM as it will be after the steps so far.
struct Planner<'a> {
    request: &'a Request<'a, Step>,
    marker: Marker,
    vm: Vm,
    plan: Plan<Step>,
}

pub fn plan(request: &Request<'_, Step>, observed: &Observed) -> Result<Plan<Step>, Failure> {
    let vm = observed.vm.clone().unwrap_or_default();
    if is_deleting(&vm.object) && request.action != Action::Delete {
        return Err(vanished(vm.name()));
    }
    let params = &request.job.params;
    if request.action != Action::Migrate && (params.node.is_some() || !params.exclude_nodes.is_empty()) {
        return Err(Failure::unsupported(
            "params",
            "the scheduler places a VM; `node` and `exclude_nodes` are for `migrate`",
        ));
    }
    let mut planner = Planner { request, marker: Marker(request.marker), vm, plan: Plan::default() };
    match request.action {
        Action::Create => planner.create()?,
        Action::Clone => planner.clone_from(observed)?,
        Action::Update => planner.update()?,
        Action::Rebuild => planner.rebuild(observed.replacement.as_ref())?,
        Action::Start => planner.start(None)?,
        Action::Stop => planner.stop(None)?,
        Action::Reboot | Action::Reset => planner.reboot()?,
        Action::Pause | Action::Resume => planner.pause(request.action == Action::Pause)?,
        Action::Migrate => planner.migrate()?,
        Action::Rollback => planner.roll_back(&observed.snapshots)?,
        Action::Snapshot | Action::DeleteSnapshot => {
            planner.snapshots(&observed.snapshots)?;
            return Ok(planner.plan);
        }
        Action::Delete => return Ok(delete(&planner.vm).into()),
        other => return Err(Failure::unsupported("action", format_args!("KubeVirt has no `{other}`"))),
    }
    let mut plan = planner.plan;
    if !request.job.dry_run {
        plan.interrupts_later = plan.interrupts();
        plan.steps.truncate(1);
        plan.then_replan = true;
    }
    Ok(plan)
}

fn delete(vm: &Vm) -> Planned<Step> {
    let planned = Planned::new(Step::write(Write::delete_unchanged(VM, &vm.object), Until::Gone), "delete");
    if vm.boot().is_some() { planned.interrupting() } else { planned }
}

impl Planner<'_> {
    fn has_done(&self, is_it: impl Fn(&Step) -> bool) -> bool {
        self.request.done.iter().any(is_it)
    }

    fn has_written_to(&self, kind: &Kind, name: &str) -> bool {
        self.has_done(|step| matches!(&step.act, Act::Write(write) if write.target() == (kind, name)))
    }

    /// Makes `object` go when the VM does.
    fn owned(&self, mut object: Value) -> Value {
        let owner = json!({
            "apiVersion": VM.api_version, "kind": VM.name, "name": self.vm.name(), "uid": self.vm.uid(),
            "controller": true,
        });
        set(&mut object, &["metadata", "ownerReferences"], vec![owner]);
        object
    }

    fn wrong_state(&self, needed: &str) -> Failure {
        let (name, power, action) = (self.vm.name(), self.vm.power(), self.request.job.action);
        Failure::new(
            Code::InvalidState,
            format_args!("`{action}` needs a VM that is {needed}, and the state of {name} is {power}"),
        )
    }
}
