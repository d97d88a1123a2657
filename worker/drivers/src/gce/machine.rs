//! Machine types, by name and by CPUs and memory.

use serde::Deserialize;
use vmjobs_schemas::{Failure, Patch, Size, VmSpec, spec::gce::Series};

const GIB: u64 = 1024;

/// A machine type with its figures, which an instance does not carry.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    /// Such as `n2-standard-4`.
    pub name: String,
    /// Its vCPUs.
    #[serde(rename = "guestCpus")]
    pub cpus: u64,
    /// Its memory in MiB, which Google calls MB.
    pub memory_mb: u64,
}

impl Machine {
    /// Google stores a custom type under the predefined name that equals it, so names cannot be compared.
    fn is(&self, series: &str, cpus: u64, memory_mb: u64) -> bool {
        (series_of(&self.name), self.cpus, self.memory_mb) == (series, cpus, memory_mb)
    }

    /// Types such as `e2-medium` and `c3-standard-4-lssd` differ from others in more than their figures.
    fn equals(&self, other: &Self) -> bool {
        let is_plain =
            |name: &str| name.trim_end_matches("-ext").ends_with(|last: char| last.is_ascii_digit());
        let one_is_custom = self.name.contains("custom-") || other.name.contains("custom-");
        let comparable = one_is_custom && is_plain(&self.name) && is_plain(&other.name);
        self.name == other.name || comparable && self.is(series_of(&other.name), other.cpus, other.memory_mb)
    }
}

/// The type that an instance is to have: `current` itself, if that is what the spec asks for.
/// `named` is what Google says of the spec's `gce.machine_type`.
pub fn wanted(spec: &VmSpec, current: Option<&Machine>, named: Option<&Machine>) -> Result<Machine, Failure> {
    let cores = spec.cpu.field(|cpu| &cpu.cores);
    if cores == Patch::Null || spec.memory == Patch::Null {
        return Err(Failure::invalid(
            if cores == Patch::Null { "cpu" } else { "memory" },
            "has no default on GCE",
        ));
    }
    let in_mb = |size: &Size| size.whole_mib().ok_or_else(|| Failure::invalid("memory", "must be whole MiB"));
    let base = named.or(current);
    let cpus = cores.value().map(|cores| u64::from(**cores)).or(base.map(|machine| machine.cpus));
    let memory_mb = spec.memory.value().map(in_mb).transpose()?.or(base.map(|machine| machine.memory_mb));
    let (Some(cpus), Some(memory_mb)) = (cpus, memory_mb) else {
        return Err(Failure::invalid(
            "gce.machine_type",
            "a new instance needs this, or `cpu.cores` and `memory`",
        ));
    };
    if let Some(named) = named {
        if (cpus, memory_mb) != (named.cpus, named.memory_mb) {
            let Machine { name, cpus, memory_mb } = named;
            let why =
                format!("{name} has {cpus} vCPUs and {memory_mb}MiB, which contradicts `cpu` or `memory`");
            return Err(Failure::invalid("gce.machine_type", why));
        }
        return Ok(current.filter(|machine| machine.equals(named)).unwrap_or(named).clone());
    }
    let asked = spec.gce.as_ref().and_then(|gce| gce.series).map(|series| series.to_string());
    let series = asked.as_deref().unwrap_or(current.map_or("n2", |machine| series_of(&machine.name)));
    if let Some(current) = current.filter(|machine| machine.is(series, cpus, memory_mb)) {
        return Ok(current.clone());
    }
    let no_custom = |_| {
        Failure::invalid(
            "gce.machine_type",
            format!("no custom types are known for the series {series}; name a type, or a `gce.series`"),
        )
    };
    Ok(Machine { name: custom(series.parse().map_err(no_custom)?, cpus, memory_mb)?, cpus, memory_mb })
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
        _ => return Err(Failure::unsupported("gce.series", format!("{series} has no known custom types"))),
    };
    if !offered {
        return Err(Failure::invalid(
            "cpu.cores",
            format!("a custom {series} type has {counts}, not {cpus}"),
        ));
    }
    let (least, most, limit) = (cpus * least, cpus * most, most_extended.max(cpus * most));
    if !memory_mb.is_multiple_of(256) || !(least..=limit).contains(&memory_mb) {
        let range = format!("a multiple of 256MiB from {least}MiB to {limit}MiB");
        return Err(Failure::invalid(
            "memory",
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
