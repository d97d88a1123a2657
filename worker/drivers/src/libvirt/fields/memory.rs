//! Memory, and the ceiling under which the balloon moves it.

use vmjobs_schemas::{Code, Failure, Patch, Size, VmSpec};

use super::draft::Draft;
use crate::libvirt::model::{Definition, xml::Paths};

pub fn show(definition: &Definition, state: &mut VmSpec) {
    state.memory = Size::from_bytes(definition.memory()).into();
    let ceiling = definition.has_ceiling().then(|| Size::from_bytes(definition.max_memory()));
    state.libvirt.get_or_insert_default().max_memory = Patch::observed(ceiling);
}

/// Whether `spec` asks for more than `definition` may have, so that the host has to be asked what it has.
pub fn may_raise_memory(definition: Option<&Definition>, spec: &VmSpec) -> bool {
    let ceiling = spec.libvirt.as_ref().and_then(|block| block.max_memory.value());
    let had = definition.map_or(0, Definition::max_memory);
    spec.memory.value().into_iter().chain(ceiling).any(|size| size.bytes() > had)
}

pub fn apply(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let (had, had_max) = (draft.definition.memory(), draft.definition.max_memory());
    let had_ceiling = draft.definition.has_ceiling().then_some(had_max);
    let Some(memory) = draft.spec.memory.map(Size::bytes).over(Some(had)) else {
        return Err(Failure::unsupported("spec.memory", "libvirt has no default to go back to"));
    };
    let ceiling = draft.block().max_memory.map(Size::bytes).over(had_ceiling);
    let max = ceiling.unwrap_or(memory);
    if (memory, max, ceiling) == (had, had_max, had_ceiling) {
        return Ok(());
    }
    for (path, bytes, had) in [("spec.memory", memory, had), ("spec.libvirt.max_memory", max, had_max)] {
        if bytes != had && Size::from_bytes(bytes).whole_mib().is_none() {
            return Err(Failure::invalid(path, "must be a whole number of MiB"));
        }
    }
    if memory > max {
        let why = format!("is above the ceiling of {}; raise libvirt.max_memory too", Size::from_bytes(max));
        return Err(Failure::invalid("spec.memory", why));
    }
    if memory < max && !draft.definition.has_balloon() {
        return Err(Failure::unsupported("spec.libvirt.max_memory", "this domain has no memory balloon"));
    }
    let limit = draft.definition.0.number::<u64>("memtune/hard_limit").map(|kib| kib.saturating_mul(1024));
    if let Some(limit) = limit.filter(|limit| memory > had && memory >= *limit) {
        let why = format!("the host would kill the guest at its <hard_limit> of {}", Size::from_bytes(limit));
        return Err(Failure::invalid("spec.memory", why));
    }
    let path = if ceiling.is_some() { "spec.libvirt.max_memory" } else { "spec.memory" };
    if let Some(why) = draft.seen.site.lack_of_memory(max) {
        return Err(Failure::new(Code::NoCapacity, format_args!("{path}: {why}")));
    }
    let page = draft.definition.0.number::<u64>("memoryBacking/hugepages/page/@size");
    if let Some(kib) = page.filter(|kib| max != had_max && !(max / 1024).is_multiple_of(*kib)) {
        return Err(Failure::invalid(
            path,
            format_args!("must be a whole number of this domain's huge pages of {kib}KiB"),
        ));
    }
    let xml = &mut draft.definition.0;
    // libvirt would take the new amount, and work it out again from those.
    if max != had_max && (xml.find("cpu/numa").is_some() || xml.find("devices/memory").is_some()) {
        return Err(Failure::unsupported(
            "spec.memory",
            "this domain's NUMA cells or memory modules decide this; edit those",
        ));
    }
    xml.set("memory", max / 1024);
    xml.set("currentMemory", memory / 1024);
    draft.definition.note(|notes| notes.has_ceiling = ceiling.is_some());
    Ok(())
}
