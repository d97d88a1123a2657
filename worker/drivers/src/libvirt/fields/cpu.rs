//! Processors.

use vmjobs_schemas::{Failure, Patch, VmSpec, nearest, spec::Cpu};

use super::draft::Draft;
use crate::libvirt::model::{
    DEFAULT_CPU, Definition, Topology,
    xml::{Element, Paths},
};

pub fn show(definition: &Definition, state: &mut VmSpec) {
    let Topology { sockets, cores, threads } = definition.topology();
    let model = Patch::observed(definition.cpu_model());
    state.cpu = Cpu { sockets: sockets.into(), cores: cores.into(), threads: threads.into(), model }.into();
    let online = Some(definition.online_cpus()).filter(|online| *online < definition.cpus());
    state.libvirt.get_or_insert_default().online_cpus = Patch::observed(online);
}

/// Whether `definition` has the spec's `cpu` already, so that the host need not be asked what it offers.
pub fn has_cpu(definition: &Definition, spec: &VmSpec) -> bool {
    let had = definition.cpu_model();
    topology(definition, &spec.cpu).is_ok_and(|wanted| wanted == definition.topology())
        && model(&spec.cpu, had.as_deref()) == had.as_deref()
}

pub fn apply(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let (had, wanted) = (draft.definition.topology(), topology(&draft.definition, &draft.spec.cpu)?);
    let had_online = draft.definition.online_cpus();
    let held_back = Some(had_online).filter(|online| *online < draft.definition.cpus());
    if wanted != had {
        set_topology(draft, wanted)?;
    }

    let total = draft.definition.cpus();
    let online = draft.block().online_cpus.over(held_back).unwrap_or(total);
    if online > total {
        let why = format!("{online} is more than the {total} processors that `cpu` comes to");
        return Err(Failure::invalid("spec.libvirt.online_cpus", why));
    }
    if online != draft.definition.online_cpus() || wanted != had {
        draft.definition.0.set("vcpu/@current", online);
        // It lists the processors one by one, and libvirt too drops it when their number changes.
        draft.definition.0.unset("vcpus");
    }
    apply_model(draft)
}

fn topology(definition: &Definition, cpu: &Patch<Cpu>) -> Result<Topology, Failure> {
    let mut had = definition.topology();
    let [sockets, cores, threads] =
        [cpu.field(|it| &it.sockets), cpu.field(|it| &it.cores), cpu.field(|it| &it.threads)];
    // With no topology, a socket for each processor is only libvirt's default, which must not multiply `cores`.
    if definition.0.find("cpu/topology").is_none() && sockets.is_absent() && had.sockets > 1 {
        if cores.value().is_some() {
            had.sockets = 1;
        } else if threads.value().is_some_and(|threads| **threads > 1) {
            let why = format!(
                "the domain has {} processors and no topology; give `cores` or `sockets` too",
                had.sockets
            );
            return Err(Failure::invalid("spec.cpu.threads", why));
        }
    }
    let count = |patch: Patch<&u32>, had| patch.map(|count| *count).over(Some(had)).unwrap_or(1);
    Ok(Topology {
        sockets: count(sockets, had.sockets),
        cores: count(cores, had.cores),
        threads: count(threads, had.threads),
    })
}

fn model<'a>(cpu: &'a Patch<Cpu>, had: Option<&'a str>) -> Option<&'a str> {
    match cpu.field(|cpu| &cpu.model) {
        Patch::Value(model) if model == "host-passthrough" => Some("host"),
        Patch::Value(model) => Some(model),
        Patch::Null => had.filter(|had| *had == DEFAULT_CPU),
        Patch::Absent => had,
    }
}

fn set_topology(draft: &mut Draft<'_>, topology: Topology) -> Result<(), Failure> {
    let xml = &mut draft.definition.0;
    if xml.find("cpu/numa").is_some() {
        return Err(Failure::unsupported("spec.cpu", "this domain's NUMA cells decide this; edit those"));
    }
    let kept = ["cpu/topology/@dies", "cpu/topology/@clusters"].map(|path| xml.number(path).unwrap_or(1));
    let factors = [topology.sockets, topology.cores, topology.threads].into_iter().chain(kept);
    let total = factors.fold(1, u32::saturating_mul);
    let most = draft.seen.site.capabilities.as_ref().and_then(|it| it.number("vcpu/@max"));
    if let Some(most) = most.filter(|most| total > *most) {
        return Err(Failure::invalid("spec.cpu", format_args!("this machine type takes {most} processors")));
    }
    xml.set("cpu/topology/@sockets", topology.sockets);
    xml.set("cpu/topology/@cores", topology.cores);
    xml.set("cpu/topology/@threads", topology.threads);
    xml.set("vcpu", total);
    Ok(())
}

fn apply_model(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let had = draft.definition.cpu_model();
    let wanted = model(&draft.spec.cpu, had.as_deref());
    if wanted == had.as_deref() {
        return Ok(());
    }
    let (mode, model) = match wanted {
        Some("host") => (Some("host-passthrough"), None),
        Some("host-model" | "maximum") => (wanted, None),
        Some(_) => (Some("custom"), wanted),
        None => (None, None),
    };
    if let Some(mode) = mode {
        check_offered(draft.seen.site.capabilities.as_ref(), mode, model)?;
    }
    let cpu = draft.definition.0.entry("cpu");
    ["@mode", "@match", "@check", "@migratable", "model", "vendor"].into_iter().for_each(|it| cpu.unset(it));
    mode.inspect(|mode| cpu.set("@mode", mode));
    model.inspect(|model| cpu.set("model", model));
    Ok(())
}

/// What a host's capabilities say of this mode, if it is offered.
pub fn cpu_mode<'a>(capabilities: &'a Element, mode: &str) -> Option<&'a Element> {
    let mut supported =
        capabilities.find("cpu")?.children().filter(|it| it.attribute("supported") == Some("yes"));
    supported.find(|offer| offer.attribute("name") == Some(mode))
}

/// libvirt would define the domain, and then fail to start it.
fn check_offered(capabilities: Option<&Element>, mode: &str, model: Option<&str>) -> Result<(), Failure> {
    let Some(offer) = capabilities.and_then(|it| cpu_mode(it, mode)) else {
        return Err(Failure::unsupported("spec.cpu.model", format_args!("this host does not offer {mode}")));
    };
    let Some(model) = model else { return Ok(()) };
    match offer.children().find(|known| known.text() == model).map(|known| known.attribute("usable")) {
        Some(Some("no")) => {
            Err(Failure::invalid("spec.cpu.model", format_args!("this host lacks features of {model}")))
        }
        Some(_) => Ok(()),
        None => {
            let known: Vec<_> = offer.children().map(Element::text).collect();
            let near = nearest(model, known.iter().map(String::as_str)).unwrap_or("host-model");
            Err(Failure::invalid("spec.cpu.model", format_args!("unknown model; did you mean `{near}`?")))
        }
    }
}
