//! Proxmox's named formats for single values.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::property::{self, Checked, Kind, MISSING, ensure, fits, list};

#[rustfmt::skip]
pub const CPU_MODELS: &[&str] = &[
    "486", "athlon", "Broadwell", "Broadwell-IBRS", "Broadwell-noTSX", "Broadwell-noTSX-IBRS",
    "Cascadelake-Server", "Cascadelake-Server-noTSX", "Conroe", "Cooperlake", "core2duo", "coreduo", "EPYC",
    "EPYC-Genoa", "EPYC-IBPB", "EPYC-Milan", "EPYC-Milan-v2", "EPYC-Rome", "EPYC-Rome-v2", "EPYC-v3",
    "GraniteRapids", "Haswell", "Haswell-IBRS", "Haswell-noTSX", "Haswell-noTSX-IBRS", "host",
    "Icelake-Client", "Icelake-Server", "Icelake-Server-noTSX", "IvyBridge", "IvyBridge-IBRS", "kvm32",
    "kvm64", "max", "Nehalem", "Nehalem-IBRS", "Opteron_G1", "Opteron_G2", "Opteron_G3", "Opteron_G4",
    "Opteron_G5", "Penryn", "pentium", "pentium2", "pentium3", "phenom", "qemu32", "qemu64", "SandyBridge",
    "SandyBridge-IBRS", "SapphireRapids", "Skylake-Client", "Skylake-Client-IBRS", "Skylake-Server",
    "Skylake-Server-IBRS", "Westmere", "Westmere-IBRS", "x86-64-v2", "x86-64-v2-AES", "x86-64-v3", "x86-64-v4",
];

#[rustfmt::skip]
pub const CPU_FLAGS: &[&str] = &[
    "aes", "amd-no-ssb", "amd-ssbd", "hv-evmcs", "hv-tlbflush", "ibpb", "md-clear", "nested-virt", "pcid",
    "pdpe1gb", "spec-ctrl", "ssbd", "virt-ssbd",
];

pub fn cpu(text: &str) -> Checked {
    let fields = [
        ("cputype", Kind::ANY),
        ("flags", Kind::ANY),
        ("hidden", Kind::Flag),
        ("hv-vendor-id", Kind::Text(12)),
        ("phys-bits", Kind::ANY),
        ("guest-phys-bits", Kind::Integer(32, 64)),
        ("level", Kind::COUNT),
    ];
    let cpu = property::parse(text, "cputype", &fields)?;
    let model = cpu.get("cputype").ok_or("CPU is missing cputype")?;
    ensure(model.starts_with("custom-") || CPU_MODELS.contains(&model.as_str()), || {
        format!("Built-in cputype '{model}' is not defined (missing 'custom-' prefix?)")
    })?;
    let allowed = |flag: &str| flag.strip_prefix(['+', '-']).is_some_and(|name| CPU_FLAGS.contains(&name));
    ensure(cpu.get("flags").is_none_or(|flags| flags.split(';').all(allowed)), || {
        format!("VM-specific CPU flags must be a subset of: {}", CPU_FLAGS.join(", "))
    })
}

pub fn memory(text: &str) -> Checked {
    let memory = property::parse(text, "current", &[("current", Kind::Integer(16, u32::MAX.into()))])?;
    ensure(!memory.is_empty(), || format!("format error\ncurrent: {MISSING}"))
}

pub fn agent(text: &str) -> Checked {
    let fields = [
        ("enabled", Kind::Flag),
        ("freeze-fs", Kind::Flag),
        ("freeze-fs-on-backup", Kind::Flag),
        ("fstrim_cloned_disks", Kind::Flag),
        ("type", Kind::OneOf(&["virtio", "isa"])),
    ];
    property::parse(text, "enabled", &fields).map(drop)
}

pub fn boot(text: &str) -> Checked {
    property::parse(text, "legacy", &[("legacy", Kind::Text(4)), ("order", Kind::ANY)]).map(drop)
}

pub fn startup(text: &str) -> Checked {
    let fields = [("order", Kind::COUNT), ("up", Kind::COUNT), ("down", Kind::COUNT)];
    property::parse(text, "order", &fields).map(drop).map_err(|_| "unable to parse startup options".into())
}

pub fn smbios(text: &str) -> Checked {
    property::check_all(&mut property::split(text, "")?, |key| match key {
        "uuid" => {
            Some(Kind::Format(|uuid| ensure(is_uuid(uuid), || "value does not match the regex pattern")))
        }
        "base64" => Some(Kind::Flag),
        "family" | "manufacturer" | "product" | "serial" | "sku" | "version" => Some(Kind::ANY),
        _ => None,
    })
}

pub fn generation_id(text: &str) -> Checked {
    ensure(matches!(text, "0" | "1") || is_uuid(text), || "value does not match the regex pattern")
}

fn is_uuid(text: &str) -> bool {
    text.len() == 36 && uuid::Uuid::try_parse(text).is_ok()
}

pub fn ip_config(text: &str) -> Checked {
    let fields = [
        (
            "ip",
            Kind::Format(|ip| {
                ensure(
                    ip == "dhcp" || is_network::<Ipv4Addr>(ip, 32),
                    || "value does not look like a valid ipv4 network configuration",
                )
            }),
        ),
        (
            "ip6",
            Kind::Format(|ip| {
                ensure(
                    matches!(ip, "dhcp" | "auto") || is_network::<Ipv6Addr>(ip, 128),
                    || "value does not look like a valid ipv6 network configuration",
                )
            }),
        ),
        ("gw", Kind::Format(address)),
        ("gw6", Kind::Format(address)),
    ];
    let config = property::parse(text, "", &fields)?;
    for (gateway, ip) in
        [("gw", "ip"), ("gw6", "ip6")].iter().filter(|(gateway, _)| config.contains_key(*gateway))
    {
        ensure(config.contains_key(*ip), || {
            format!("format error\n{ip}: missing property - '{gateway}' requires this property")
        })?;
    }
    Ok(())
}

fn is_network<A: std::str::FromStr>(text: &str, max_prefix: u8) -> bool {
    text.split_once('/').is_some_and(|(address, prefix)| {
        address.parse::<A>().is_ok() && prefix.parse().is_ok_and(|prefix: u8| prefix <= max_prefix)
    })
}

fn address(text: &str) -> Checked {
    ensure(text.parse::<IpAddr>().is_ok(), || "value does not look like a valid IP address")
}

pub fn addresses(text: &str) -> Checked {
    let valid = |item| address(item).or_else(|_| dns_name(item)).is_ok();
    ensure(list(text).all(valid), || "value does not look like a valid address")
}

pub fn dns_name(text: &str) -> Checked {
    let valid = text.split('.').all(|label| fits!(label, "[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"));
    ensure(valid, || "value does not look like a valid DNS name")
}

pub fn vm_id(text: &str) -> Checked {
    ensure(fits!(text, "[1-9][0-9]{2,8}"), || "value does not look like a valid VM ID")
}

pub fn snapshot_name(text: &str) -> Checked {
    ensure(fits!(text, "[a-zA-Z][a-zA-Z0-9_-]+"), || format!("invalid configuration ID '{text}'"))
}

pub fn tags(text: &str) -> Checked {
    let valid = list(text).all(|tag| fits!(tag, "[a-zA-Z0-9_][a-zA-Z0-9_+.-]*"));
    ensure(valid, || "invalid characters in tag")
}

pub fn cpu_set(text: &str) -> Checked {
    ensure(fits!(text, r"\d+(-\d+)?(,\d+(-\d+)?)*"), || format!("invalid range: {text}"))
}

pub fn hotplug(text: &str) -> Checked {
    let known = ["0", "1", "network", "disk", "cpu", "memory", "usb", "cloudinit"];
    list(text)
        .try_for_each(|word| ensure(known.contains(&word), || format!("invalid hotplug feature '{word}'")))
}

pub fn url_encoded(text: &str) -> Checked {
    ensure(fits!(text, "[-%a-zA-Z0-9_.!~*'()]*"), || format!("invalid urlencoded string: {text}"))
}

pub fn size(text: &str) -> Checked {
    ensure(property::parse_size(text).is_some(), || "value does not look like a valid disk size")
}

/// Whether each line is blank, or holds a key type followed by a key of that type. A comment is refused.
pub fn are_ssh_keys(text: &str) -> bool {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).all(|line| {
        let is_type = |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|prefix| word.starts_with(prefix));
        let mut words = line.split_whitespace().skip_while(|word| !is_type(word));
        let Some((kind, Ok(blob))) = words.next().zip(words.next().map(|word| BASE64_STANDARD.decode(word)))
        else {
            return false;
        };
        let is_of_kind = blob.get(4..).is_some_and(|rest| rest.starts_with(kind.as_bytes()));
        !line.starts_with('#') && is_of_kind && (kind != "ssh-ed25519" || blob.len() == 51)
    })
}
