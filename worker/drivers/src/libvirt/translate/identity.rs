//! What a clone must not share with its source, or one guest would reach the other's console, port or files.

use std::collections::BTreeSet;

use crate::{
    common::qemu,
    libvirt::{
        fields::{Draft, nics},
        model::{
            Definition, Drive,
            xml::{Element, Paths},
        },
    },
};

/// libvirt makes these anew, or does without.
const GENERATED: [&str; 10] = [
    "hwuuid",
    "devices/disk/wwn",
    "devices/interface/target",
    "devices/interface/virtualport/parameters/@interfaceid",
    "devices/interface/virtualport/parameters/@instanceid",
    "devices/graphics/@port",
    "devices/graphics/@tlsPort",
    "devices/graphics/@socket",
    "devices/graphics/listen/@socket",
    "devices/vsock/cid",
];

/// `draft` is a copy of `source` that has its own name already.
pub fn give_own_identity(draft: &mut Draft<'_>, source: &Definition) {
    give_own_variables(draft, source);
    let name = draft.definition.name();
    let own_path = |path: &str| renamed(path, &source.name(), &name);
    let xml = &mut draft.definition.0;
    GENERATED.into_iter().for_each(|it| xml.unset(it));
    if xml.find("genid").is_some() {
        xml.set("genid", "");
    }
    for table in xml.children_mut().filter(|it| it.name == "sysinfo").flat_map(Paths::children_mut) {
        table.remove(|entry| matches!(entry.attribute("name"), Some("uuid" | "serial")));
    }
    for device in xml.entry("devices").children_mut() {
        match (device.name.as_str(), device.attribute("type")) {
            ("serial" | "console" | "parallel" | "channel", _) => give_own_ends(device, own_path),
            ("graphics", Some("vnc" | "spice")) => {
                device.set("@autoport", "yes");
                if device.attribute("websocket").is_some() {
                    device.set("@websocket", "-1");
                }
            }
            ("vsock", _) => device.set("cid/@auto", "yes"),
            // A filter would let the clone use its source's addresses, and no others.
            ("interface", _) => {
                for filter in device.children_mut().filter(|it| it.name == "filterref") {
                    filter.remove(|it| matches!(it.attribute("name"), Some("IP" | "IPV6" | "MAC")));
                }
            }
            _ => {}
        }
    }

    let names: Vec<_> =
        source.nics().into_iter().map(|nic| (nics::new_mac(draft, &nic.name), nic.name)).collect();
    let nics = draft.definition.0.entry("devices").children_mut().filter(|device| device.name == "interface");
    nics.zip(&names).for_each(|(nic, (mac, _))| nic.set("mac/@address", mac));
    draft
        .definition
        .note(|notes| (notes.nics, notes.detached) = (names.into_iter().collect(), BTreeSet::new()));
}

/// A device that stands for one thing on the host, of which a clone cannot be given another.
pub fn exclusive_device(definition: &Definition) -> Option<String> {
    let is_exclusive = |device: &&Element| match (device.name.as_str(), device.attribute("type")) {
        ("hostdev" | "lease" | "shmem", _)
        | ("interface", Some("hostdev" | "vhostuser" | "vdpa" | "server" | "udp"))
        | ("input", Some("evdev" | "passthrough"))
        | ("disk", Some("vhostuser" | "vhostvdpa" | "nvme")) => true,
        ("interface", _) => {
            device.find("portForward").is_some()
                || device.value("source/@mode").as_deref() == Some("passthrough")
        }
        ("disk", _) => {
            let drive = Drive(device);
            drive.is_removable() && drive.is_written() && drive.source().is_some()
        }
        ("tpm", _) => {
            device.value("backend/@type").as_deref() != Some("emulator")
                || device.find("backend/source").is_some()
        }
        ("memory", _) => device.find("source/path").is_some(),
        ("filesystem", _) => device.value("source/@socket").is_some(),
        ("redirdev" | "smartcard", Some("tcp" | "unix")) => true,
        _ => false,
    };
    if let Some(option) = qemu::exclusive_option(definition.qemu_arguments()) {
        return Some(format!("what `{option}` names in its <qemu:commandline>"));
    }
    let device = definition.0.find("devices")?.children().find(is_exclusive)?;
    Some(match device.attribute("type") {
        _ if device.find("portForward").is_some() => "a <portForward>".into(),
        Some("direct") => "a NIC of the host in passthrough mode".into(),
        Some(kind) => format!("a <{} type='{kind}'>", device.name),
        None => format!("a <{}>", device.name),
    })
}

/// libvirt would name the file after the clone, and a domain that was renamed keeps the file of its old name.
fn give_own_variables(draft: &mut Draft<'_>, source: &Definition) {
    let (template, xml) = (nvram_template(draft, source), &mut draft.definition.0);
    xml.unset("os/nvram");
    template.inspect(|template| xml.set("os/nvram/@template", template));
    let Some(theirs) = source.nvram() else { return };
    for format in ["os/nvram/@format", "os/nvram/@templateFormat"] {
        source.0.value(format).inspect(|value| xml.set(format, value));
    }
    let folder = &theirs[..theirs.rfind('/').map_or(0, |slash| slash + 1)];
    let extension = if theirs.ends_with(".qcow2") { "qcow2" } else { "fd" };
    xml.set("os/nvram", format_args!("{folder}{}_VARS.{extension}", draft.at.vm));
}

/// Where the clone's UEFI variables come from. libvirt has a template only for the loaders that it lists.
fn nvram_template(draft: &Draft<'_>, source: &Definition) -> Option<String> {
    let listed = draft.seen.site.capabilities.as_ref().and_then(|it| it.find("os/loader"));
    let mut listed = listed.into_iter().flat_map(Element::children).filter(|it| it.name == "value");
    let is_known = source.0.value("os/@firmware").is_some()
        || source.0.value("os/loader").is_none_or(|loader| listed.any(|it| it.text() == loader.trim()));
    source.nvram_template().or_else(|| source.nvram().filter(|_| !is_known))
}

/// The host's end of a serial port or channel, and its log.
fn give_own_ends(device: &mut Element, own_path: impl Fn(&str) -> String) {
    let listens = device.value("source/@mode").as_deref() == Some("bind");
    match device.attribute("type") {
        Some("unix") if device.name == "channel" => device.unset("source"),
        Some("unix") if listens => {}
        // Whatever is at the other end expects the source.
        Some("unix" | "pipe" | "dev" | "tcp" | "udp") => {
            ["source", "protocol"].into_iter().for_each(|it| device.unset(it));
            device.set("@type", "pty");
        }
        _ => {}
    }
    for at in ["source/@path", "log/@file"] {
        if let Some(path) = device.value(at).filter(|path| !path.starts_with("/dev/")) {
            device.set(at, own_path(&path));
        }
    }
}

/// The file beside `path` that has the clone's name in front, in place of the source's if that is there.
fn renamed(path: &str, source: &str, clone: &str) -> String {
    let (folder, file) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    match file.strip_prefix(source).filter(|rest| !rest.starts_with(char::is_alphanumeric)) {
        Some(rest) => format!("{folder}{clone}{rest}"),
        None => format!("{folder}{clone}-{file}"),
    }
}
