//! CPU and memory.

use vmjobs_schemas::spec::Cpu;
use vmjobs_schemas::spec::kubevirt::{CpuResources, KubevirtSpec, MemoryResources};
use vmjobs_schemas::{Failure, Patch, VmSpec};

use super::edit::{apply, apply_as, unless_empty};
use crate::kubevirt::model::{Domain, InstanceSpec, Quantity, VirtualMachine, given, size_of};

pub fn read(template: &InstanceSpec, spec: &mut VmSpec, block: &mut KubevirtSpec) {
    let Domain { cpu, resources, .. } = &template.domain;
    let count = |count: Option<u32>| Patch::observed(count.filter(|count| *count > 0));
    let cpus = |quantity: &Option<Quantity>| Patch::observed(quantity.as_ref().and_then(Quantity::cpus));
    spec.cpu = Patch::observed(unless_empty(Cpu {
        cores: count(cpu.cores),
        sockets: count(cpu.sockets),
        threads: count(cpu.threads),
        model: Patch::observed(cpu.model.as_deref().and_then(given)),
    }));
    spec.memory = Patch::observed(template.guest_memory());
    block.cpu = Patch::observed(unless_empty(CpuResources {
        dedicated: Patch::observed(cpu.dedicated),
        requests: cpus(&resources.requests.cpu),
        limits: cpus(&resources.limits.cpu),
    }));
    block.memory = Patch::observed(unless_empty(MemoryResources {
        requests: Patch::observed(size_of(&resources.requests.memory)),
        limits: Patch::observed(size_of(&resources.limits.memory)),
    }));
}

pub fn write(object: &mut VirtualMachine, spec: &VmSpec, block: &KubevirtSpec) -> Result<(), Failure> {
    let (template, instancetype) = (&mut object.spec.template.spec, &object.spec.instancetype);
    let before = template.clone();
    write_size(template, spec, block);
    if let Some(instancetype) = instancetype.as_ref().filter(|_| *template != before) {
        let path = if template.guest_memory() == before.guest_memory() { "spec.cpu" } else { "spec.memory" };
        let why = format!("the instancetype `{}` sizes this VM", instancetype.name);
        return Err(Failure::unsupported(path, why));
    }
    let cpu = &mut template.domain.cpu;
    apply(&mut cpu.model, spec.cpu.field(|cpu| &cpu.model));
    // Go leaves a flag out when it is false.
    let dedicated = block.cpu.field(|cpu| &cpu.dedicated).over(cpu.dedicated.as_ref()) == Some(&true);
    if dedicated != (cpu.dedicated == Some(true)) {
        cpu.dedicated = dedicated.then_some(true);
    }
    if template.domain.cpu != before.domain.cpu && instancetype.is_none() {
        give_a_count(&mut template.domain);
    }

    match (template.guest_memory(), size_of(&template.domain.resources.limits.memory)) {
        (None, _) if before.guest_memory().is_some() => Err(no_memory()),
        (Some(guest), Some(limit)) if guest > limit && *template != before => Err(Failure::invalid(
            "spec.memory",
            format_args!("{guest} is above `kubevirt.memory.limits`, {limit}"),
        )),
        _ => Ok(()),
    }
}

/// KubeVirt reads a `cpu` group with no count as no sockets, gives the instance some, and from then on says that
/// fewer sockets need a restart. So the group gets the sockets that the instance would, or goes if it is empty.
fn give_a_count(domain: &mut Domain) {
    let Domain { cpu, resources, rest, .. } = domain;
    if *cpu == Default::default() {
        rest.remove(&["cpu"]);
    } else if [cpu.sockets, cpu.cores, cpu.threads].iter().all(|count| count.unwrap_or(0) == 0) {
        let time =
            [&resources.limits.cpu, &resources.requests.cpu].into_iter().find_map(|it| it.as_ref()?.cpus());
        cpu.sockets = Some(time.map_or(1, |time| time.millis.div_ceil(1000).max(1)));
    }
}

/// The fields that an instancetype sets.
fn write_size(template: &mut InstanceSpec, spec: &VmSpec, block: &KubevirtSpec) {
    let memory_before = template.guest_memory();
    let Domain { cpu, resources, .. } = &mut template.domain;
    apply(&mut cpu.sockets, spec.cpu.field(|cpu| &cpu.sockets));
    apply(&mut cpu.cores, spec.cpu.field(|cpu| &cpu.cores));
    apply(&mut cpu.threads, spec.cpu.field(|cpu| &cpu.threads));
    for (amounts, cpus, memory) in [
        (&mut resources.requests, block.cpu.field(|it| &it.requests), block.memory.field(|it| &it.requests)),
        (&mut resources.limits, block.cpu.field(|it| &it.limits), block.memory.field(|it| &it.limits)),
    ] {
        apply_as(&mut amounts.cpu, cpus, Quantity::cpus, Quantity::of_cpus);
        apply_as(&mut amounts.memory, memory, Quantity::size, Quantity::of_size);
    }
    // A request for all of the guest's memory stays one, or the node would be overcommitted unasked.
    let is_whole = memory_before.is_some() && size_of(&resources.requests.memory) == memory_before;
    if let Some(wanted) =
        spec.memory.value().filter(|_| is_whole && block.memory.field(|it| &it.requests).is_absent())
    {
        apply_as(&mut resources.requests.memory, Patch::Value(wanted), Quantity::size, Quantity::of_size);
    }
    // A VM that takes its memory from its request goes on doing so, while both stay as they are.
    if spec.memory.value().is_none_or(|wanted| [memory_before, template.guest_memory()] != [Some(*wanted); 2])
    {
        apply_as(&mut template.domain.memory.guest, spec.memory.as_ref(), Quantity::size, Quantity::of_size);
    }
}

/// KubeVirt stores a VM that has no memory, and objects only when it is started.
pub fn no_memory() -> Failure {
    Failure::invalid("spec.memory", "a VM cannot start without it")
}
