//! Processors and memory.

use vmjobs_schemas::{Failure, Patch, Size, nearest};

use super::draft::Draft;
use crate::libvirt::{definition::Topology, gap::DEFAULT_CPU, xml::Element};

const BY_CELLS: &str = "this domain's NUMA cells or memory modules decide this; edit those";

impl Draft<'_> {
    pub fn apply_cpu(&mut self) -> Result<(), Failure> {
        let (cpu, had) = (&self.spec.cpu, self.definition.topology());
        let count = |patch: Patch<&u32>, had| patch.map(|count| *count).over(Some(had)).unwrap_or(1);
        let wanted = Topology {
            sockets: count(cpu.field(|cpu| &cpu.sockets), had.sockets),
            cores: count(cpu.field(|cpu| &cpu.cores), had.cores),
            threads: count(cpu.field(|cpu| &cpu.threads), had.threads),
        };
        let had_online = self.definition.online_cpus();
        let held_back = Some(had_online).filter(|online| *online < self.definition.cpus());
        if wanted != had {
            self.set_topology(wanted)?;
        }

        let total = self.definition.cpus();
        let online = self.block().online_cpus.over(held_back).unwrap_or(total);
        if online > total {
            let why = format!("{online} is more than the {total} processors that `cpu` comes to");
            return Err(Failure::invalid("spec.libvirt.online_cpus", why));
        }
        if online != self.definition.online_cpus() || wanted != had {
            self.definition.0.set("vcpu/@current", online);
            // It lists the processors one by one, and libvirt too drops it when their number changes.
            self.definition.0.unset("vcpus");
        }
        self.apply_model()
    }

    fn set_topology(&mut self, topology: Topology) -> Result<(), Failure> {
        let xml = &mut self.definition.0;
        if xml.find("cpu/numa").is_some() {
            return Err(Failure::unsupported("spec.cpu", BY_CELLS));
        }
        let kept = ["cpu/topology/@dies", "cpu/topology/@clusters"].map(|path| xml.number(path).unwrap_or(1));
        let factors = [topology.sockets, topology.cores, topology.threads].into_iter().chain(kept);
        let total = factors.fold(1, u32::saturating_mul);
        if let Some(most) = self.observed.site.capabilities.number("vcpu/@max").filter(|most| total > *most) {
            return Err(Failure::invalid(
                "spec.cpu",
                format_args!("this machine type takes {most} processors"),
            ));
        }
        xml.set("cpu/topology/@sockets", topology.sockets);
        xml.set("cpu/topology/@cores", topology.cores);
        xml.set("cpu/topology/@threads", topology.threads);
        xml.set("vcpu", total);
        Ok(())
    }

    fn apply_model(&mut self) -> Result<(), Failure> {
        let had = self.definition.cpu_model();
        let wanted = match self.spec.cpu.field(|cpu| &cpu.model) {
            Patch::Value(model) if model == "host-passthrough" => Some("host"),
            Patch::Value(model) => Some(model.as_str()),
            Patch::Null if had.as_deref() != Some(DEFAULT_CPU) => None,
            Patch::Null | Patch::Absent => return Ok(()),
        };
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
            check_offered(&self.observed.site.capabilities, mode, model)?;
        }
        let cpu = self.definition.0.entry("cpu");
        ["@mode", "@match", "@check", "@migratable", "model", "vendor"]
            .into_iter()
            .for_each(|it| cpu.unset(it));
        mode.inspect(|mode| cpu.set("@mode", mode));
        model.inspect(|model| cpu.set("model", model));
        Ok(())
    }

    pub fn apply_memory(&mut self) -> Result<(), Failure> {
        let (had, had_max) = (self.definition.memory(), self.definition.max_memory());
        let had_ceiling = self.definition.has_ceiling().then_some(had_max);
        let Some(memory) = self.spec.memory.map(Size::bytes).over(Some(had)) else {
            return Err(Failure::unsupported("spec.memory", "libvirt has no default to go back to"));
        };
        let ceiling = self.block().max_memory.map(Size::bytes).over(had_ceiling);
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
            let why =
                format!("is above the ceiling of {}; raise libvirt.max_memory too", Size::from_bytes(max));
            return Err(Failure::invalid("spec.memory", why));
        }
        if memory < max && !self.definition.has_balloon() {
            return Err(Failure::unsupported("spec.libvirt.max_memory", "this domain has no memory balloon"));
        }
        let xml = &mut self.definition.0;
        // libvirt would take the new amount, and work it out again from those.
        if max != had_max && (xml.find("cpu/numa").is_some() || xml.find("devices/memory").is_some()) {
            return Err(Failure::unsupported("spec.memory", BY_CELLS));
        }
        xml.set("memory", max / 1024);
        xml.set("currentMemory", memory / 1024);
        self.definition.note(|notes| notes.has_ceiling = ceiling.is_some());
        Ok(())
    }
}

/// libvirt would define the domain, and then fail to start it.
fn check_offered(capabilities: &Element, mode: &str, model: Option<&str>) -> Result<(), Failure> {
    let modes = capabilities.find("cpu").into_iter().flat_map(Element::children);
    let mut supported = modes.filter(|offer| offer.attribute("supported") == Some("yes"));
    let Some(offer) = supported.find(|offer| offer.attribute("name") == Some(mode)) else {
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
