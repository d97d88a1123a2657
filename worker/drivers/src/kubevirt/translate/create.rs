//! Making a VM, from nothing or as a copy. Either is halted, so that it is configured before its first boot.

use serde_json::json;
use vmjobs_engine::{NewVm, Plan, Planned};
use vmjobs_schemas::spec::kubevirt::names;
use vmjobs_schemas::{Failure, VmSpec};

use super::clone::clone;
use crate::kube::{Marker, Write};
use crate::kubevirt::api::VM;
use crate::kubevirt::fields::{self, cloud_init, compute, invalid};
use crate::kubevirt::seen::Seen;
use crate::kubevirt::step::{Act, Step, Until};
use crate::kubevirt::vm::Vm;

/// Nothing can lengthen a guest's time to shut down once it has booted, and by default it gets 30 seconds.
const GRACE_SECONDS: u64 = 3600;

pub fn create(name: &str, new: NewVm<'_>, seen: &Seen, marker: &Marker) -> Result<Plan<Step>, Failure> {
    names::object_name(name).map_err(invalid("vm"))?;
    if name.len() > 63 {
        return Err(Failure::invalid("vm", "a VM's name is at most 63 characters"));
    }
    if new.placement.node.is_some() || !new.placement.exclude.is_empty() {
        let path = if new.placement.node.is_some() { "params.node" } else { "params.exclude_nodes" };
        return Err(Failure::unsupported(path, "the scheduler places a new VM; this is for `migrate`"));
    }
    match new.source {
        Some(source) => clone(name, new, source, seen, marker),
        None => from_nothing(name, new.spec.vm(), marker).map(Plan::from),
    }
}

/// The cluster goes on making a VM's disks by itself, so all that can be left is to see them whole.
pub fn finish(vm: &Vm) -> Plan<Step> {
    let wait = || Planned::new(Step::new(Act::receipt(vm), Until::Provisioned), "wait for the disks");
    (!vm.is_provisioned()).then(wait).into_iter().collect()
}

fn from_nothing(name: &str, spec: &VmSpec, marker: &Marker) -> Result<Planned<Step>, Failure> {
    let template =
        json!({"spec": {"domain": {"devices": {}}, "terminationGracePeriodSeconds": GRACE_SECONDS}});
    let halted = json!({"runStrategy": "Halted", "template": template});
    let blank = Vm { object: json!({"metadata": {"name": name}, "spec": halted}).into(), ..Vm::default() };
    let edit = fields::write(&blank, spec, marker)?;
    if edit.object.template().guest_memory().is_none() {
        return Err(compute::no_memory());
    }
    // A Secret has to name the VM as its owner, so that is left to `Configure`.
    let step = Step::write(Write::create(VM, &edit.object), Until::Provisioned);
    let hidden = cloud_init::hidden_changes(&blank, &edit.applied_to(&blank));
    Ok(Planned::new(step, "create").changing_unseen(hidden).creating(Some(name.to_owned())))
}
