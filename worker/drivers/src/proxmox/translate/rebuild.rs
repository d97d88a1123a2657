//! A new boot disk in the old one's slot. Proxmox detaches the old one, which is destroyed once all else has worked.

use vmjobs_engine::{BootDisk, Plan, Planned, change};
use vmjobs_schemas::{Code, Failure, Patch, Size, spec::Disk};

use super::{configure::grow, delete::refuse_if_protected};
use crate::proxmox::{
    fields::disks::{format_for, storage_name},
    model::{Edit, Seen, Step, Vm, Write},
};

/// The disk that a job has replaced.
struct Old<'a> {
    slot: &'a str,
    volume: &'a str,
    size: Option<Size>,
}

impl<'a> Old<'a> {
    fn in_steps(done: &'a [Step]) -> Option<Self> {
        done.iter().find_map(|step| match &step.write {
            Write::Reimage { slot, old_volume, old_size, .. } => {
                Some(Self { slot, volume: old_volume, size: *old_size })
            }
            _ => None,
        })
    }

    /// Its size, if the new disk has yet to grow to that. A size in the spec is for `Configure` to bring about.
    fn size_to_regain(&self, disk: BootDisk<'_>, vm: &Vm) -> Option<Size> {
        let is_given = disk.spec.vm().disks.get(self.slot).and_then(|disk| disk.value()?.size).is_some();
        self.size
            .filter(|_| !is_given && vm.config.drive(self.slot).is_some_and(|new| new.size() < self.size))
    }
}

pub fn replace_boot_disk(
    disk: BootDisk<'_>,
    done: &[Step],
    vm: &Vm,
    seen: &Seen,
) -> Result<Plan<Step>, Failure> {
    if let Some(old) = Old::in_steps(done) {
        return Ok(old.size_to_regain(disk, vm).map(|size| grow(vm, old.slot, size)).into_iter().collect());
    }
    refuse_if_protected(vm)?;
    let unclear = "vm: its boot order does not show that it boots from one of its disks: a NIC, a CD image, a device of \
                   the host or a kernel in `args` must not come first";
    let (slot, old) = vm.config.boot_disk().ok_or_else(|| Failure::new(Code::InvalidState, unclear))?;
    let path = format!("spec.disks.{slot}");
    let storage = match disk.spec.vm().disks.get(slot) {
        Some(Patch::Value(Disk { image: Some(_), .. }) | Patch::Null) => {
            return Err(Failure::invalid(path, "this is the boot disk, which is made from spec.image"));
        }
        given => given.and_then(|given| given.value()?.storage.as_deref()),
    };
    let storage = storage_name(&path, storage.or(old.storage()), vm, seen)?;
    let format = format_for(slot, storage, old.format(), disk.spec.vm(), seen)?;
    let edit = Edit::of(slot, Some(old.clone().import(storage, &seen.image(disk.image)?.volume, format)));
    if vm.is_up() {
        return Ok(Plan::needs_stopped());
    }
    let (old_volume, old_size) = (old.volume().to_owned(), old.size());
    let write = Write::Reimage { edit, digest: vm.digest(), slot: slot.to_owned(), old_volume, old_size };
    let planned = Planned::new(Step::on(vm, write), format!("replace {slot} with {}", disk.image))
        .changing_unseen([change("image", (), disk.image)]);
    Ok(Plan { then_replan: true, ..planned.into() })
}

pub fn is_replaced(disk: BootDisk<'_>, done: &[Step], vm: &Vm) -> Option<bool> {
    let old = Old::in_steps(done)?;
    let is_new = vm.config.drive(old.slot).is_some_and(|drive| drive.volume() != old.volume);
    Some(is_new && old.size_to_regain(disk, vm).is_none())
}
