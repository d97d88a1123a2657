//! The simulator's VMs, and the part that each plays.

use std::{collections::BTreeMap, ops::Range};

use vmjobs_sim::proxmox::{Power, Proxmox, VmView};

use crate::history::{Machine, SharedVolume};

/// The ids of `web-1` and the rest.
pub const ALL: Range<u32> = 101..201;
/// Every burst has a job for each of these, so that their lines are long.
pub const BUSY: Range<u32> = 101..105;
/// These are deleted and made again.
pub const SHORT_LIVED: Range<u32> = 104..110;
/// Another VM uses the boot disk of each of these, so they must never be deleted.
pub const LENDERS: Range<u32> = 110..113;
const BORROWERS: Range<u32> = 113..116;

pub fn name(id: u32) -> String {
    format!("web-{}", id - ALL.start + 1)
}

pub fn share_disks(sim: &Proxmox) {
    BORROWERS.chain(SHORT_LIVED).for_each(|id| lend_a_disk(sim, id));
}

/// Attaches a lender's boot disk to this VM, if it exists, as an administrator might by hand.
pub fn lend_a_disk(sim: &Proxmox, id: u32) {
    if sim.vm(id).is_some() {
        let lender = LENDERS.start + id % LENDERS.len() as u32;
        sim.set_config(id, "scsi1", Some(&format!("{},size=10G", boot_disk(lender))));
    }
}

pub fn record(sim: &Proxmox) -> BTreeMap<u32, Option<Machine>> {
    let machine = |vm: VmView| Machine {
        is_running: vm.power == Power::Running,
        description: vm.get("description").map(|text| text.trim_end().into()),
        memory: vm.get("memory").and_then(|mib| mib.parse().ok()).unwrap_or_default(),
    };
    ALL.map(|id| (id, sim.vm(id).map(machine))).collect()
}

pub fn shared_volumes(sim: &Proxmox) -> Vec<SharedVolume> {
    let volume = |owner| {
        let name = boot_disk(owner);
        SharedVolume { is_left: sim.volumes(owner).contains_key(&name), name, owner }
    };
    LENDERS.map(volume).collect()
}

fn boot_disk(id: u32) -> String {
    format!("ceph:vm-{id}-disk-0")
}
