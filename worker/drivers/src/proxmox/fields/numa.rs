//! NUMA cells and huge pages. A spec cannot give them, so it has to fit those that the VM has: Proxmox stores any
//! memory and processors beside them, and finds out at the next start.

use vmjobs_schemas::{
    Failure,
    spec::proxmox::{Hotplug, cpu_set},
};

use crate::proxmox::model::{Config, Edit, Properties, keys::index};

const PATHS: [(&str, &str); 5] = [
    ("memory", "spec.memory"),
    ("sockets", "spec.cpu.sockets"),
    ("cores", "spec.cpu.cores"),
    ("numa", "spec.proxmox.cpu.numa"),
    ("hotplug", "spec.proxmox.hotplug"),
];

pub(super) fn check(edit: &Edit, after: &Config) -> Result<(), Failure> {
    // A rule is broken by this edit only if it writes one of the keys that the rule is about.
    let refuse = |keys: &[&str], why: String| {
        let written = PATHS.iter().find(|(key, _)| keys.contains(key) && edit.names(key));
        written.map_or(Ok(()), |(_, path)| Err(Failure::invalid(path, why)))
    };
    if !after.flag("numa") {
        let needs_numa = after.get("hugepages").is_some();
        return if needs_numa { refuse(&["numa"], "the VM's huge pages need this".into()) } else { Ok(()) };
    }
    let cells: Vec<_> =
        after.0.keys().filter(|key| index(key, "numa").is_some()).map(|key| after.properties(key)).collect();
    let (mib, plugs_memory) = (after.memory_mib(), after.hotplug().contains(&Hotplug::Memory));
    if cells.is_empty() {
        // Each socket is a cell, and gets an equal share of the memory that is not plugged in.
        let sockets = after.parsed::<u64>("sockets").unwrap_or(1).max(1);
        let page = after
            .parsed::<u64>("hugepages")
            .filter(|_| !plugs_memory)
            .map_or(1, |mib| mib.saturating_mul(1 << 20));
        let shared = if plugs_memory { 1024 } else { mib };
        if !shared.saturating_mul(1 << 20).is_multiple_of(sockets.saturating_mul(page)) {
            let unit = if page > 1 { " in whole huge pages" } else { "" };
            let why = format!("with NUMA, {shared}MiB of memory must divide among {sockets} sockets{unit}");
            refuse(&["memory", "sockets", "numa", "hotplug"], why)?;
        }
        return Ok(());
    }
    if plugs_memory {
        refuse(&["hotplug", "numa"], "a VM with NUMA cells of its own cannot hot-plug memory".into())?;
    }
    let in_cells =
        cells.iter().filter_map(|cell| cell.get("memory")?.parse().ok()).fold(0, u64::saturating_add);
    if in_cells != mib {
        refuse(
            &["memory", "numa"],
            format!("the VM's NUMA cells have {in_cells}MiB, and its memory must equal that"),
        )?;
    }
    match cells.iter().filter_map(last_processor).max().filter(|last| *last >= after.processors()) {
        Some(last) => {
            refuse(&["sockets", "cores", "numa"], format!("the VM's NUMA cells have {} processors", last + 1))
        }
        None => Ok(()),
    }
}

fn last_processor(cell: &Properties) -> Option<u64> {
    Some((*cpu_set(&cell.get("cpus")?.replace(';', ","))?.last()?.end()).into())
}
