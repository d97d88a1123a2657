//! The names of configuration keys, and the simple forms of their values.

use percent_encoding::percent_decode_str;

/// The buses, in the usual boot order, and their numbers of slots.
const BUSES: [(&str, u32); 4] = [("scsi", 31), ("virtio", 16), ("sata", 6), ("ide", 4)];
const NICS: u32 = 32;

pub fn is_true(text: &str) -> bool {
    matches!(text.to_ascii_lowercase().as_str(), "1" | "on" | "yes" | "true")
}

/// The number in a key such as `net3`.
pub fn index(key: &str, family: &str) -> Option<u32> {
    let digits = key.strip_prefix(family)?;
    digits.parse().ok().filter(|number: &u32| number.to_string() == digits)
}

/// Where a disk's slot comes in the usual boot order. `None` if `key` is no slot.
pub fn slot_rank(key: &str) -> Option<(usize, u32)> {
    let rank =
        |(rank, (bus, slots)): (usize, &(&str, u32))| Some((rank, index(key, bus).filter(|n| n < slots)?));
    BUSES.iter().enumerate().find_map(rank)
}

pub fn is_slot(key: &str) -> bool {
    slot_rank(key).is_some()
}

/// Whether it holds the UEFI variables or the TPM's state.
pub fn is_firmware_volume(key: &str) -> bool {
    matches!(key, "efidisk0" | "tpmstate0")
}

/// Whether it holds a volume that is detached.
pub fn is_unused(key: &str) -> bool {
    index(key, "unused").is_some()
}

pub fn nic_index(key: &str) -> Option<u32> {
    index(key, "net").filter(|number| *number < NICS)
}

/// Whether it is a PCI or USB device.
pub fn is_passed_through(key: &str) -> bool {
    index(key, "hostpci").or(index(key, "usb")).is_some()
}

pub fn is_cloud_init(key: &str) -> bool {
    matches!(key, "ciuser" | "cipassword" | "sshkeys" | "nameserver" | "searchdomain")
        || index(key, "ipconfig").is_some()
}

/// The items of one of Proxmox's lists, which any of three separators may divide.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([';', ',', ' ']).filter(|item| !item.is_empty())
}

/// The keys in `sshkeys`, which is percent-encoded.
pub fn ssh_keys(encoded: &str) -> Vec<String> {
    let text = percent_decode_str(encoded).decode_utf8_lossy();
    let is_key = |line: &&str| line.split_whitespace().count() > 1 && !line.starts_with('#');
    text.lines().map(str::trim).filter(is_key).map(String::from).collect()
}
