//! Disks' real sizes. The `size=` in a configuration is only a note, which a resize that broke off, or one made on
//! the storage, leaves wrong. Proxmox itself goes by the volume, and does not mend the note if that has the size.

use futures::future::join_all;
use vmjobs_engine::{Fault, Needs};
use vmjobs_schemas::{Code, Size};

use crate::proxmox::{
    client::Client,
    model::{Drive, Vm},
};

/// A storage may make a volume larger than was asked for, to fill its last extent, but by less than this.
const LARGEST_EXTENT: u64 = 1 << 30;

/// Puts the real size in place of the noted one, for each disk whose size matters to the job.
pub async fn correct_sizes(client: &Client, vm: &mut Vm, needs: &Needs<'_>) -> Result<(), Fault> {
    let wanted = |slot: &str| needs.spec?.vm().disks.get(slot)?.value()?.size;
    let rebuilt = needs.boot_disk.and(vm.config.boot_disk()).map(|(slot, _)| slot);
    let matters = |slot: &str| {
        wanted(slot).is_some() || rebuilt == Some(slot) || (needs.details && needs.wait_for.is_none())
    };
    let disks: Vec<_> = vm
        .config
        .disks()
        .filter(|(slot, _)| matters(slot))
        .map(|(slot, drive)| (slot.to_owned(), drive))
        .collect();
    let sizes = join_all(disks.iter().map(|(_, drive)| real_size(client, &vm.node, drive))).await;

    for ((slot, drive), real) in disks.into_iter().zip(sizes) {
        let Some(real) = real? else { continue };
        let excess = drive.size().and_then(|noted| real.bytes().checked_sub(noted.bytes()));
        let is_as_asked = wanted(&slot).is_some_and(|wanted| Some(wanted) <= drive.size());
        if excess.is_some_and(|excess| excess == 0 || (is_as_asked && excess < LARGEST_EXTENT)) {
            continue;
        }
        vm.noted_sizes.insert(slot.clone(), drive.size());
        for config in [&mut vm.config, &mut vm.in_force] {
            if let Some(held) = config.drive(&slot).filter(|held| held.volume() == drive.volume()) {
                config.put(&slot, Some(held.with_size(real).to_string()));
            }
        }
    }
    Ok(())
}

/// `None` if the storage does not tell, as some do not while the VM is off. That must not stop the job.
pub async fn real_size(client: &Client, node: &str, drive: &Drive) -> Result<Option<Size>, Fault> {
    let Some(storage) = drive.storage() else { return Ok(None) };
    match client.volume_size(node, storage, drive.volume()).await {
        Err(fault) if fault.failure().code == Code::Intercepted => Err(fault),
        told => Ok(told.ok().flatten()),
    }
}
