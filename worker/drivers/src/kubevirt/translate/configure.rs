//! Bringing a VM to a spec: its fields first, and its run strategy last, since that may start or stop it.

use vmjobs_engine::{Plan, Planned, Precondition, Request};
use vmjobs_schemas::spec::kubevirt::RunStrategy;
use vmjobs_schemas::{Failure, Power, VmSpec};

use crate::kube::{Marker, SECRET, Write};
use crate::kubevirt::api::CLAIM;
use crate::kubevirt::fields::{self, Edit, cloud_init, disks};
use crate::kubevirt::model::{MIGRATION_REQUIRED, Named, Network, find};
use crate::kubevirt::step::{Act, Remains, Step, Until};
use crate::kubevirt::vm::Vm;

pub fn configure(
    vm: &Vm,
    spec: &VmSpec,
    request: &Request<'_, Step>,
    marker: &Marker,
) -> Result<Plan<Step>, Failure> {
    // The engine configures again after the start. Until then the run strategy is what holds the VM off, and
    // what a disk was made with can only be among old values that there is no way to put back.
    if request.stopped_for_now {
        let mut edit = fields::write(vm, &disks::without_origins(vm, spec), marker)?;
        if request.reverting {
            // A VM that listed no NIC had the implicit one, and gets that back.
            edit.object.template_mut().domain.devices.autoattach_pod_interface =
                vm.template().domain.devices.autoattach_pod_interface;
        }
        return store(vm, &edit, spec, request);
    }
    let plan = store(vm, &fields::write(vm, spec, marker)?, spec, request)?;
    let strategy = spec.kubevirt.as_ref().and_then(|block| block.run_strategy);
    Ok(match strategy.filter(|strategy| Some(*strategy) != vm.object.run_strategy()) {
        Some(strategy) if plan.steps.is_empty() => choose(vm, strategy),
        _ => plan,
    })
}

fn store(vm: &Vm, edit: &Edit, spec: &VmSpec, request: &Request<'_, Step>) -> Result<Plan<Step>, Failure> {
    let (mut plan, after) = (Plan::default(), edit.applied_to(vm));
    let runs_again = cloud_init::runs_again(vm, &after, &Marker(request.marker));
    // It may format a disk, for all that we know.
    let is_asked_for = request.reverting || !spec.cloud_init.field(|it| &it.user_data).is_absent();
    if runs_again && !is_asked_for && cloud_init::has_raw_user_data(&after) {
        let why = "a change to the guest's addresses runs its user data again; give that here, or `null` to drop it";
        return Err(Failure::invalid("spec.cloud_init.user_data", why));
    }
    // Before the template, which would otherwise give a size that the disk may never get.
    for growth in &edit.growths {
        let mut grown = growth.claim.clone();
        grown.spec.set_size(growth.size);
        let until = Until::Grown { disk: growth.disk.clone() };
        let step = Step::write(Write::patch(CLAIM, &growth.claim, &grown, "changed"), until);
        plan.push(Planned::new(step, format!("grow {}", growth.disk)));
    }
    if let Some(secret) = &edit.secret {
        let step = Step::write(Write::create(SECRET, secret), Until::Stored);
        // A Secret is read only once the VM refers to it.
        let is_read = vm.secrets.contains_key(&secret.metadata.name);
        plan.push(Planned { traceless: !is_read, ..Planned::new(step, "store cloud-init data") });
    }
    if edit.object != vm.object {
        let until = if stays_up(vm) && edit.object.spec != vm.object.spec {
            until_applied(vm, &after)
        } else if edit.object.spec.data_volume_templates != vm.object.spec.data_volume_templates {
            Until::Provisioned
        } else {
            Until::Stored
        };
        let planned = Planned::new(Step::new(Act::patch(vm, &edit.object), until), "configure");
        let remark = runs_again.then(|| "with a new firmware UUID, so that cloud-init runs again".to_owned());
        let undo = new_disks(vm, &after).map(Step::clear_up);
        plan.push(Planned { remark, undo, ..planned.leaving_keys(cloud_init::keys_left(vm, &after)) });
    }
    if let Some(last) = plan.steps.last_mut() {
        last.unseen = cloud_init::hidden_changes(vm, &after);
    }
    Ok(plan)
}

fn new_disks(vm: &Vm, after: &Vm) -> Option<Remains> {
    let templates = after.object.spec.data_volume_templates.iter().map(Named::name);
    let new = templates.filter(|name| find(&vm.object.spec.data_volume_templates, name).is_none());
    let volumes = Vec::from_iter(new.map(String::from));
    (!volumes.is_empty()).then_some(Remains::NewDisks { volumes })
}

fn until_applied(vm: &Vm, after: &Vm) -> Until {
    let Some(boot) = vm.boot() else { return Until::Applied };
    let moves =
        |nic: &Network| find(&boot.spec.networks, &nic.name).is_some_and(|it| it.multus != nic.multus);
    // A move that is still to come may be what the job takes back.
    if after.template().pluggable_nics().any(moves)
        && boot.status.conditions.get(MIGRATION_REQUIRED).is_none()
    {
        Until::Moved { after: boot.status.migration.uid.clone() }
    } else {
        Until::Applied
    }
}

fn choose(vm: &Vm, strategy: RunStrategy) -> Plan<Step> {
    if strategy == RunStrategy::Halted && vm.power() != Power::Stopped {
        let needed = Precondition::Stopped(vec!["kubevirt.run_strategy".to_owned()]);
        return Plan { then_needs: Some(needed), ..Plan::default() };
    }
    let mut after = vm.clone();
    after.object.set_run_strategy(strategy);
    let step = |until| Step::new(Act::patch(vm, &after.object), until);
    if after.is_meant_to_run() && !vm.is_up() {
        Planned::new(step(Until::Running { after: None }), format!("start under {strategy}")).into()
    } else {
        let until = if stays_up(vm) { Until::Applied } else { Until::Stored };
        Planned::new(step(until), "set the run strategy").into()
    }
}

/// Until the controller has seen a change to such a VM, a read cannot tell what is staged.
fn stays_up(vm: &Vm) -> bool {
    vm.boot().is_some() && vm.is_meant_to_run()
}
