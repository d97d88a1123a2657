//! `cpu`, `memory`, `gce.machine_type`, `gce.series` and `gce.min_cpu_platform`.

use vmjobs_schemas::{
    Failure, Patch, Size, VmSpec,
    spec::{
        Cpu,
        gce::{GceSpec, Series},
    },
};

use super::values::{block, set, shown};
use crate::gce::{
    model::{Instance, MachineType},
    place::Place,
    seen::Related,
};

const GIB: u64 = 1024;
/// The minimum CPU platform that stands for none.
pub const AUTOMATIC: &str = "Automatic";

pub fn show(instance: &Instance, related: &Related, state: &mut VmSpec, gce: &mut GceSpec) {
    gce.min_cpu_platform = shown(min_cpu_platform(instance));
    let Some(machine) = related.machine_type_of(instance) else { return };
    let cores = u32::try_from(machine.guest_cpus).ok();
    state.cpu = Patch::observed(cores.map(|cores| Cpu { cores: cores.into(), ..Cpu::default() }));
    state.memory = Size::from_mib(machine.memory_mb).into();
    gce.machine_type = Some(machine.name.clone());
}

pub fn apply(
    spec: &VmSpec,
    related: &Related,
    place: &Place,
    instance: &mut Instance,
) -> Result<(), Failure> {
    set(&mut instance.min_cpu_platform, block(spec).min_cpu_platform.as_ref(), "");
    instance.min_cpu_platform = min_cpu_platform(instance).into();

    let current = related.machine_type_of(instance);
    let Some(name) = asked_for(spec, current)? else { return Ok(()) };
    let refuse = |why: String| Failure::invalid("spec.gce.machine_type", why);
    let wanted = related
        .machine_types
        .get(&name)
        .ok_or_else(|| refuse(format!("{} has no type {name}", place.zone)))?;
    let (cpus, memory_mb) = (wanted.guest_cpus, wanted.memory_mb);
    if figures(spec, Some(wanted))? != (cpus, memory_mb) {
        return Err(refuse(format!(
            "{name} has {cpus} vCPUs and {memory_mb}MiB, which contradicts `cpu` or `memory`"
        )));
    }
    if current.is_none_or(|current| !are_alike(current, wanted)) {
        instance.machine_type = place.machine_type(&wanted.name);
    }
    Ok(())
}

/// Empty if it has none.
pub fn min_cpu_platform(instance: &Instance) -> &str {
    if instance.min_cpu_platform.eq_ignore_ascii_case(AUTOMATIC) { "" } else { &instance.min_cpu_platform }
}

/// The name of the type that the spec asks for, unless `current` has its series and figures.
pub fn asked_for(spec: &VmSpec, current: Option<&MachineType>) -> Result<Option<String>, Failure> {
    if let Some(name) = &block(spec).machine_type {
        return Ok(Some(name.clone()));
    }
    let (cpus, memory_mb) = figures(spec, current)?;
    let asked = block(spec).series.map(|series| series.to_string());
    let series = asked.as_deref().unwrap_or(current.map_or("n2", |current| series_of(&current.name)));
    if current.is_some_and(|current| traits(current) == (series, cpus, memory_mb)) {
        return Ok(None);
    }
    let no_custom = |_| {
        let why =
            format!("no custom types are known for the series {series}; name a type, or a `gce.series`");
        Failure::invalid("spec.gce.machine_type", why)
    };
    custom(series.parse().map_err(no_custom)?, cpus, memory_mb).map(Some)
}

/// The spec's vCPUs and MiB, or those of `base` where it gives none.
fn figures(spec: &VmSpec, base: Option<&MachineType>) -> Result<(u64, u64), Failure> {
    let cores = spec.cpu.field(|cpu| &cpu.cores);
    if cores == Patch::Null || spec.memory == Patch::Null {
        let path = if cores == Patch::Null { "spec.cpu" } else { "spec.memory" };
        return Err(Failure::invalid(path, "has no default on GCE"));
    }
    let in_mb =
        |size: &Size| size.whole_mib().ok_or_else(|| Failure::invalid("spec.memory", "must be whole MiB"));
    let cpus = cores.value().map(|cores| u64::from(**cores)).or(base.map(|base| base.guest_cpus));
    let memory_mb = spec.memory.value().map(in_mb).transpose()?.or(base.map(|base| base.memory_mb));
    cpus.zip(memory_mb).ok_or_else(|| {
        Failure::invalid("spec.gce.machine_type", "a new instance needs this, or `cpu.cores` and `memory`")
    })
}

fn traits(machine: &MachineType) -> (&str, u64, u64) {
    (series_of(&machine.name), machine.guest_cpus, machine.memory_mb)
}

/// Google stores a custom type under the predefined name that equals it, so names alone cannot be compared. But
/// types such as `e2-medium` and `c3-standard-4-lssd` differ from others in more than their figures.
fn are_alike(one: &MachineType, other: &MachineType) -> bool {
    let names = [&one.name, &other.name];
    let is_plain =
        |name: &&String| name.trim_end_matches("-ext").ends_with(|last: char| last.is_ascii_digit());
    let is_comparable = names.iter().any(|name| name.contains("custom-")) && names.iter().all(is_plain);
    one.name == other.name || (is_comparable && traits(one) == traits(other))
}

fn custom(series: Series, cpus: u64, memory_mb: u64) -> Result<String, Failure> {
    let even_to = |most| cpus.is_multiple_of(2) && cpus <= most;
    let (offered, counts, least, most, most_extended) = match series {
        Series::N1 => (cpus == 1 || even_to(96), "1 vCPU, or an even number up to 96", 922, 6656, 624 * GIB),
        Series::N2 => {
            let offered = even_to(32) || cpus.is_multiple_of(4) && cpus <= 128;
            (offered, "an even number of vCPUs up to 32, then multiples of 4 up to 128", 512, 8192, 624 * GIB)
        }
        Series::N2d => {
            let offered = [2, 4, 8, 16, 32, 48, 64, 80, 96].contains(&cpus);
            (offered, "2, 4, 8, 16, 32, 48, 64, 80 or 96 vCPUs", 512, 8192, 768 * GIB)
        }
        Series::E2 => (even_to(32), "an even number of vCPUs up to 32", 512, 8192, 0),
        _ => {
            return Err(Failure::unsupported(
                "spec.gce.series",
                format!("{series} has no known custom types"),
            ));
        }
    };
    if !offered {
        return Err(Failure::invalid(
            "spec.cpu.cores",
            format!("a custom {series} type has {counts}, not {cpus}"),
        ));
    }
    let (least, most, limit) = (cpus * least, cpus * most, most_extended.max(cpus * most));
    if !memory_mb.is_multiple_of(256) || !(least..=limit).contains(&memory_mb) {
        let range = format!("a multiple of 256MiB from {least}MiB to {limit}MiB");
        return Err(Failure::invalid(
            "spec.memory",
            format!("with {cpus} vCPUs a custom {series} type has {range}"),
        ));
    }
    let prefix = if series == Series::N1 { String::new() } else { format!("{series}-") };
    Ok(format!("{prefix}custom-{cpus}-{memory_mb}{}", if memory_mb > most { "-ext" } else { "" }))
}

fn series_of(name: &str) -> &str {
    match name.split('-').next() {
        Some("custom") | None => "n1",
        Some(series) => series,
    }
}
