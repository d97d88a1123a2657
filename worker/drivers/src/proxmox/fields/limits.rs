//! The limits of disks and NICs. Proxmox's megabytes are MiB.

use vmjobs_schemas::{Patch, Rate, spec::Disk};

use crate::proxmox::model::Drive;

const MIB: f64 = (1 << 20) as f64;

pub fn shown_rate(megabytes: Option<&str>) -> Patch<Rate> {
    let bytes =
        megabytes.and_then(|text| text.parse().ok()).map(|megabytes: f64| (megabytes * MIB).round() as u64);
    Patch::observed(bytes.filter(|bytes| *bytes > 0).map(Rate::from_bytes))
}

pub fn stored_rate(rate: &Rate) -> f64 {
    rate.bytes() as f64 / MIB
}

/// Separate limits on reading and on writing are in no field.
pub fn shown(drive: &Drive) -> Disk {
    let iops = drive.option("iops").and_then(|count| count.parse().ok()).filter(|count| *count > 0);
    Disk { iops: Patch::observed(iops), bandwidth: shown_rate(drive.option("mbps")), ..Disk::default() }
}

/// A new limit takes the place of all of its kind: Proxmox refuses it beside one on reads, and QEMU below a burst.
pub fn limited(text: String, disk: &Disk) -> String {
    let (mut drive, held) = (Drive::parse(&text), shown(&Drive::parse(&text)));
    if !disk.iops.is_absent() && disk.iops != held.iops {
        drive = drive.without(&["iops"]).with_option("iops", disk.iops.value());
    }
    if !disk.bandwidth.is_absent() && disk.bandwidth != held.bandwidth {
        drive = drive.without(&["bps", "mbps"]).with_option("mbps", disk.bandwidth.value().map(stored_rate));
    }
    if drive.to_string() == Drive::parse(&text).to_string() { text } else { drive.to_string() }
}
