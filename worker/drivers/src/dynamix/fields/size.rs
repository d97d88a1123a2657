//! CPUs and memory. They grow while the compute runs, and shrink only while it is stopped.

use vmjobs_schemas::{Failure, Patch, Size, VmSpec, spec::Cpu};

use crate::dynamix::{draft::Draft, model::Compute, step::Write};

pub fn show(compute: &Compute, state: &mut VmSpec) {
    state.cpu = Cpu { cores: compute.cpus.into(), ..Cpu::default() }.into();
    state.memory = Size::from_mib(compute.ram).into();
}

pub fn plan(draft: &mut Draft, spec: &VmSpec, force: bool) -> Result<(), Failure> {
    let (old_cpus, old_ram) = (draft.compute.cpus, draft.compute.ram);
    let cpus = cpus(spec, Some(old_cpus))?.unwrap_or(old_cpus);
    let ram_mb = ram_mb(spec, Some(old_ram))?.unwrap_or(old_ram);
    if cpus < old_cpus {
        draft.stop_for("cpu.cores");
    }
    if ram_mb < old_ram {
        draft.stop_for("memory");
    }
    draft.ensure(Write::Resize { cpus, ram_mb, force }, format!("resize to {cpus} CPUs and {ram_mb}MiB"));
    Ok(())
}

pub fn cpus(spec: &VmSpec, now: Option<u32>) -> Result<Option<u32>, Failure> {
    match spec.cpu.field(|cpu| &cpu.cores) {
        Patch::Absent => Ok(now),
        Patch::Value(cores) if *cores <= 128 || Some(*cores) == now => Ok(Some(*cores)),
        _ => Err(Failure::invalid("spec.cpu.cores", "must be between 1 and 128")),
    }
}

pub fn ram_mb(spec: &VmSpec, now: Option<u64>) -> Result<Option<u64>, Failure> {
    match spec.memory.map(|size| size.whole_mib()) {
        Patch::Absent => Ok(now),
        Patch::Value(Some(ram)) if ram.is_multiple_of(128) || Some(ram) == now => Ok(Some(ram)),
        _ => Err(Failure::invalid("spec.memory", "must be a multiple of 128MiB")),
    }
}
