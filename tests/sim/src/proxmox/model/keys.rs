//! The keys of a VM's configuration: what each may hold, and who may set it.

use super::{
    devices::{Drive, Nic},
    formats,
    property::Kind::{self, Flag, Format, Integer, Number, OneOf, Text},
};

const CPU: &[&str] = &["VM.Config.CPU"];
const MEMORY: &[&str] = &["VM.Config.Memory"];
const HARDWARE: &[&str] = &["VM.Config.HWType"];
const OPTIONS: &[&str] = &["VM.Config.Options"];
const DISK: &[&str] = &["VM.Config.Disk"];
const NETWORK: &[&str] = &["VM.Config.Network"];
const CLOUD_INIT: &[&str] = &["VM.Config.Cloudinit", "VM.Config.Network"];
const ROOT_ONLY: &[&str] = &[];

#[rustfmt::skip]
const OS_TYPES: &[&str] = &[
    "other", "wxp", "w2k", "w2k3", "w2k8", "wvista", "win7", "win8", "win10", "win11", "l24", "l26", "solaris",
];
#[rustfmt::skip]
const LOCKS: &[&str] = &[
    "backup", "clone", "create", "migrate", "rollback", "snapshot", "snapshot-delete", "suspending", "suspended",
];
const CONTROLLERS: &[&str] =
    &["lsi", "lsi53c810", "virtio-scsi-pci", "virtio-scsi-single", "megasas", "pvscsi"];

pub struct Key {
    pub kind: Kind,
    /// Any one of these allows setting it. If there is none, only root may.
    pub privileges: &'static [&'static str],
}

/// Splits `scsi3` into `scsi` and 3.
pub fn slot(key: &str) -> Option<(&str, u32)> {
    let (family, digits) = key.split_at(key.find(|letter: char| letter.is_ascii_digit())?);
    let number = digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with('0'))?;
    Some((family, number))
}

pub fn family(key: &str) -> &str {
    slot(key).map_or(key, |(family, _)| family)
}

pub fn is_drive(key: &str) -> bool {
    matches!(family(key), "scsi" | "virtio" | "sata" | "ide" | "efidisk" | "tpmstate")
}

pub fn is_cloud_init(key: &str) -> bool {
    describe(key).is_some_and(|key| key.privileges == CLOUD_INIT)
}

pub fn describe(key: &str) -> Option<Key> {
    let (kind, privileges) = match key {
        "cores" | "sockets" | "vcpus" | "smp" => (Kind::POSITIVE, CPU),
        "cpu" => (Format(formats::cpu), CPU),
        "cpulimit" => (Number(0.0, 128.0), CPU),
        "cpuunits" => (Integer(1, 262_144), CPU),
        "numa" => (Flag, CPU),
        "memory" => (Format(formats::memory), MEMORY),
        "balloon" => (Kind::COUNT, MEMORY),
        "shares" => (Integer(0, 50_000), MEMORY),
        "allow-ksm" => (Flag, MEMORY),
        "acpi" | "kvm" | "tablet" => (Flag, HARDWARE),
        "hotplug" => (Format(formats::hotplug), HARDWARE),
        "scsihw" => (OneOf(CONTROLLERS), HARDWARE),
        "smbios1" => (Format(formats::smbios), HARDWARE),
        "machine" | "vga" | "watchdog" | "audio0" | "rng0" => (Kind::ANY, HARDWARE),
        "agent" => (Format(formats::agent), OPTIONS),
        "autostart" | "freeze" | "localtime" | "onboot" | "protection" | "reboot" | "tdf" | "template" => {
            (Flag, OPTIONS)
        }
        "bios" => (OneOf(&["seabios", "ovmf"]), OPTIONS),
        "description" => (Text(8192), OPTIONS),
        "keyboard" | "startdate" => (Kind::ANY, OPTIONS),
        "migrate_downtime" => (Kind::RATE, OPTIONS),
        "migrate_speed" => (Kind::COUNT, OPTIONS),
        "name" => (Format(formats::dns_name), OPTIONS),
        "ostype" => (OneOf(OS_TYPES), OPTIONS),
        "startup" => (Format(formats::startup), OPTIONS),
        "tags" => (Format(formats::tags), OPTIONS),
        "boot" => (Format(formats::boot), DISK),
        "bootdisk" | "vmstatestorage" => (Kind::ANY, DISK),
        "cicustom" | "cipassword" | "ciuser" | "searchdomain" => (Kind::ANY, CLOUD_INIT),
        "citype" => (OneOf(&["configdrive2", "nocloud", "opennebula"]), CLOUD_INIT),
        "ciupgrade" => (Flag, CLOUD_INIT),
        "nameserver" => (Format(formats::addresses), CLOUD_INIT),
        "sshkeys" => (Format(formats::url_encoded), CLOUD_INIT),
        "affinity" => (Format(formats::cpu_set), ROOT_ONLY),
        "arch" => (OneOf(&["x86_64", "aarch64"]), ROOT_ONLY),
        "args" | "hookscript" | "ivshmem" | "spice_enhancements" | "amd-sev" | "intel-tdx" => {
            (Kind::ANY, ROOT_ONLY)
        }
        "hugepages" => (OneOf(&["any", "2", "1024"]), ROOT_ONLY),
        "keephugepages" => (Flag, ROOT_ONLY),
        "lock" => (OneOf(LOCKS), ROOT_ONLY),
        "vmgenid" => (Format(formats::generation_id), ROOT_ONLY),
        _ => describe_slot(key)?,
    };
    Some(Key { kind, privileges })
}

fn describe_slot(key: &str) -> Option<(Kind, &'static [&'static str])> {
    Some(match slot(key)? {
        ("scsi", 0..=30) => (Format(|text| Drive::check("scsi", text)), DISK),
        ("virtio", 0..=15) => (Format(|text| Drive::check("virtio", text)), DISK),
        ("sata", 0..=5) => (Format(|text| Drive::check("sata", text)), DISK),
        ("ide", 0..=3) => (Format(|text| Drive::check("ide", text)), DISK),
        ("efidisk", 0) => (Format(|text| Drive::check("efidisk", text)), DISK),
        ("tpmstate", 0) => (Format(|text| Drive::check("tpmstate", text)), DISK),
        ("unused", 0..=255) => (Kind::ANY, DISK),
        ("net", 0..=31) => (Format(|text| Nic::parse(text).map(drop)), NETWORK),
        ("ipconfig", 0..=31) => (Format(formats::ip_config), CLOUD_INIT),
        ("numa", 0..=7) => (Kind::ANY, CPU),
        ("serial", 0..=3) | ("usb", 0..=13) | ("hostpci", 0..=15) => (Kind::ANY, HARDWARE),
        ("virtiofs", 0..=9) => (Kind::ANY, DISK),
        ("parallel", 0..=2) => (Kind::ANY, ROOT_ONLY),
        _ => return None,
    })
}
