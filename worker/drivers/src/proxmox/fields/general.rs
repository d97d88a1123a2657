//! The name, description and labels, and the VM's switches.

use std::collections::BTreeSet;

use vmjobs_schemas::{Failure, Patch, VmSpec, spec::proxmox::ProxmoxSpec};

use super::{labels, text::joined, wanted::Wanted};
use crate::proxmox::model::{Config, Notes};

pub(super) fn shown(config: &Config) -> VmSpec {
    let labels = labels::shown(config.get("tags")).into_iter();
    VmSpec {
        labels: labels.map(|(name, value)| (name, value.into())).collect(),
        description: Patch::observed(Some(config.notes().text).filter(|text| !text.is_empty())),
        autostart: config.flag("onboot").into(),
        ..VmSpec::default()
    }
}

/// The name is left out, so that one VM's state can be applied to another.
pub(super) fn shown_own(config: &Config) -> ProxmoxSpec {
    ProxmoxSpec {
        protection: Patch::observed(config.get("protection").map(|_| config.flag("protection"))),
        agent: Patch::observed(config.get("agent").map(|_| config.has_agent())),
        hotplug: Patch::observed(config.get("hotplug").map(|_| config.hotplug())),
        serial: Patch::observed(config.get("serial0").map(|_| true)),
        ..ProxmoxSpec::default()
    }
}

pub(super) fn want(wanted: &mut Wanted<'_>, spec: &VmSpec) -> Result<(), Failure> {
    let vm = wanted.vm;
    want_description(wanted, &spec.description)?;
    wanted.patch("onboot", spec.autostart.map(u8::from));
    if !spec.labels.is_empty() {
        wanted.put("tags", labels::relabel(vm.config.get("tags"), &spec.labels)?);
    }

    let Some(own) = &spec.proxmox else { return Ok(()) };
    if let Some(name) = own.name.as_deref().filter(|name| Some(*name) != vm.name()) {
        wanted.put("name", Some(vm_name("spec.proxmox.name", name)?.to_owned()));
    }
    wanted.patch("protection", own.protection.map(u8::from));
    if !own.serial.is_absent() {
        // One of the host's own is a serial port too.
        let port = wanted.device("serial0").unwrap_or("socket");
        wanted.put("serial0", (own.serial == Patch::Value(true)).then(|| port.into()));
    }
    if let Some(kind) = &own.os_type {
        wanted.put("ostype", Some(os_type(kind)?.into()));
    }
    let features = |features: &BTreeSet<_>| match features.is_empty() {
        true => "0".to_owned(),
        false => joined(features, ","),
    };
    wanted.patch("hotplug", own.hotplug.as_ref().map(features));
    if let Patch::Value(enabled) = own.agent {
        let mut agent = vm.config.properties("agent");
        agent.put("enabled", Some(u8::from(enabled)));
        wanted.put("agent", agent.text());
    } else {
        wanted.patch("agent", own.agent);
    }
    Ok(())
}

fn want_description(wanted: &mut Wanted<'_>, description: &Patch<String>) -> Result<(), Failure> {
    let text = description.value().map_or("", String::as_str);
    if text.chars().count() > Notes::LONGEST {
        return Err(Failure::invalid("spec.description", "Proxmox keeps at most 8192 characters"));
    }
    let (given, held) = (Notes::parse(text), wanted.vm.config.notes());
    if given.text == "0" {
        return Err(Failure::invalid("spec.description", "Proxmox takes `0` for no description"));
    }
    if !given.replaced.is_empty() {
        return Err(Failure::invalid(
            "spec.description",
            "only a rebuild may record that it replaced a disk",
        ));
    }
    if !description.is_absent() {
        let stored = match given.text == held.text {
            true => wanted.vm.config.get("description").map(String::from),
            false => Notes { replaced: held.replaced, ..given }.description(),
        };
        wanted.put("description", stored);
    }
    Ok(())
}

fn os_type(kind: &str) -> Result<&str, Failure> {
    const KINDS: [&str; 13] = [
        "l26", "l24", "win11", "win10", "win8", "win7", "wvista", "w2k8", "w2k3", "w2k", "wxp", "solaris",
        "other",
    ];
    let unknown =
        || Failure::invalid("spec.proxmox.os_type", format_args!("expected one of: {}", KINDS.join(", ")));
    KINDS.contains(&kind).then_some(kind).ok_or_else(unknown)
}

/// The name that a spec asks for.
pub fn wanted_name(spec: &VmSpec) -> Option<&str> {
    spec.proxmox.as_ref()?.name.as_deref()
}

/// Whether a job that gives this for a VM means its id.
pub fn is_id(subject: &str) -> bool {
    subject.chars().all(|c| c.is_ascii_digit())
}

/// A name that Proxmox takes, and that a job cannot mistake for an id.
pub fn vm_name<'a>(path: &str, name: &'a str) -> Result<&'a str, Failure> {
    let is_label = |label: &str| {
        let edges = !label.is_empty() && !label.starts_with('-') && !label.ends_with('-');
        edges && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    if name.split('.').all(is_label) && !is_id(name) {
        return Ok(name);
    }
    Err(Failure::invalid(path, "a VM's name is a DNS name, such as web-1, and not only digits"))
}
