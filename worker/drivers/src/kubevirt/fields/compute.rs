//! CPU and memory.

use serde_json::Value;
use vmjobs_schemas::spec::Cpu;
use vmjobs_schemas::spec::kubevirt::{CpuResources, KubevirtSpec, MemoryResources};
use vmjobs_schemas::{Failure, Patch, Size, VmSpec};

use super::unless_empty;
use crate::kube::object::{apply, apply_flag, apply_plain, get, given, text, typed};
use crate::kube::quantity::{read_cpus, read_size, write_cpus, write_size};

const GUEST: [&str; 3] = ["domain", "memory", "guest"];

fn resource<'a>(bound: &'a str, of: &'a str) -> [&'a str; 4] {
    ["domain", "resources", bound, of]
}

/// What the guest gets: `memory.guest`, or failing that the request, or the limit.
pub fn guest_memory(template: &Value) -> Option<Size> {
    let places = [&GUEST[..], &resource("requests", "memory"), &resource("limits", "memory")];
    places.into_iter().find_map(|path| read_size(get(template, path)))
}

pub fn read(template: &Value, spec: &mut VmSpec, block: &mut KubevirtSpec) {
    let cpu = &template["domain"]["cpu"];
    let count = |field: &str| Patch::observed(typed(&cpu[field]).filter(|count| *count > 0));
    let cpus = |bound| Patch::observed(read_cpus(get(template, &resource(bound, "cpu"))));
    let bytes = |bound| Patch::observed(read_size(get(template, &resource(bound, "memory"))));
    let model = Patch::observed(given(&cpu["model"]));
    let dedicated = Patch::observed(typed(&cpu["dedicatedCpuPlacement"]));
    spec.cpu = Patch::observed(unless_empty(Cpu {
        cores: count("cores"),
        sockets: count("sockets"),
        threads: count("threads"),
        model,
    }));
    spec.memory = Patch::observed(guest_memory(template));
    block.cpu = Patch::observed(unless_empty(CpuResources {
        dedicated,
        requests: cpus("requests"),
        limits: cpus("limits"),
    }));
    block.memory = Patch::observed(unless_empty(MemoryResources {
        requests: bytes("requests"),
        limits: bytes("limits"),
    }));
}

pub fn write(
    template: &mut Value,
    instancetype: &Value,
    spec: &VmSpec,
    block: &KubevirtSpec,
) -> Result<(), Failure> {
    let before = template.clone();
    let cpu = |field| ["domain", "cpu", field];
    apply_plain(template, &cpu("sockets"), spec.cpu.field(|cpu| &cpu.sockets));
    apply_plain(template, &cpu("cores"), spec.cpu.field(|cpu| &cpu.cores));
    apply_plain(template, &cpu("threads"), spec.cpu.field(|cpu| &cpu.threads));
    apply(
        template,
        &resource("requests", "cpu"),
        block.cpu.field(|cpu| &cpu.requests),
        read_cpus,
        write_cpus,
    );
    apply(template, &resource("limits", "cpu"), block.cpu.field(|cpu| &cpu.limits), read_cpus, write_cpus);
    apply(
        template,
        &resource("requests", "memory"),
        block.memory.field(|it| &it.requests),
        read_size,
        write_size,
    );
    apply(
        template,
        &resource("limits", "memory"),
        block.memory.field(|it| &it.limits),
        read_size,
        write_size,
    );
    // A VM that takes its memory from its request goes on doing so, while both stay as they are.
    let current = guest_memory(template).filter(|now| Some(*now) == guest_memory(&before));
    apply(template, &GUEST, spec.memory.as_ref(), |_| current, write_size);
    if !instancetype.is_null() && *template != before {
        let why = format!("the instancetype `{}` sizes this VM", text(&instancetype["name"]));
        return Err(Failure::unsupported("cpu and memory", why));
    }
    apply_plain(template, &cpu("model"), spec.cpu.field(|cpu| &cpu.model));
    apply_flag(template, &cpu("dedicatedCpuPlacement"), block.cpu.field(|cpu| &cpu.dedicated));

    match (guest_memory(template), read_size(get(template, &resource("limits", "memory")))) {
        (None, _) if guest_memory(&before).is_some() => Err(no_memory()),
        (Some(guest), Some(limit)) if guest > limit && *template != before => Err(Failure::invalid(
            "memory",
            format_args!("{guest} is above `kubevirt.memory.limits`, {limit}"),
        )),
        _ => Ok(()),
    }
}

/// KubeVirt stores a VM that has no memory, and objects only when it is started.
pub fn no_memory() -> Failure {
    Failure::invalid("memory", "a VM cannot start without it")
}
