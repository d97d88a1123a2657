//! Applying a spec: the refusals that every platform shares, and the fields that are the driver's to write.

use serde_json::Value;
use vmjobs_schemas::{
    Action, Code, Disruption, Failure, Patch, Power, Spec, VmSpec, limits::FIREWALL_RULES, spec::WantedPower,
};

use super::{Decider, Flow, preserves_fields};
use crate::{
    changes::{is_within, json},
    driver::{BOOT, Op, OpKind},
    secrets,
};

/// Storages round a volume up, LVM to 4 MiB. A disk that is larger by less than this has the size asked for.
const ROUNDING: u64 = 4 << 20;

impl Decider<'_> {
    pub(super) fn configure(&mut self) -> Flow {
        match self.job.spec_or_empty() {
            Spec::Vm(spec) => {
                self.check_system_still_boots(spec)?;
                self.check_number_of_rules(spec)?;
                let spec = self.left_to_write(self.with_disks_checked(spec)?)?;
                self.converge(Op::Configure(&spec.into()))
            }
            spec => self.converge(Op::Configure(spec)),
        }
    }

    /// A job may restart a guest for what it names or has staged itself, and not for another's change.
    pub(super) fn stop_for_what_is_staged(&mut self) -> Flow {
        let (job, record, view) = (self.job, &*self.record, self.vm()?);
        let may_restart = match job.action {
            // A guest that has come back with its memory still has the snapshot's values.
            _ if job.goes_back() => preserves_fields(job),
            action => {
                record.vm_is_new() || job.disruption == Disruption::Restart || action == Action::Rebuild
            }
        };
        let has_restarted = record.has_done(|op| matches!(op, OpKind::StartAgain | OpKind::Reboot));
        let stays_off = self.wanted_power == Some(WantedPower::Stopped) || self.power()? == Power::Stopped;
        if !may_restart || has_restarted || stays_off {
            return Ok(());
        }
        let is_stopping = record.owes_start() && record.has_done(OpKind::stops);
        let is_new = |path: &String| {
            record.has_written() && record.before.as_ref().is_some_and(|it| !it.staged.contains(path))
        };
        let is_ours = |path: &String| {
            preserves_fields(job) || is_new(path) || names(&job.spec_or_empty().to_value(), path)
        };
        if is_stopping || !record.staged.is_empty() || view.staged.iter().any(is_ours) {
            self.stop()
        } else {
            Ok(())
        }
    }

    /// The last stage, since a key that cannot be taken from the guest is no reason to withhold the new ones.
    pub(super) fn check_keys_are_gone(&self) -> Result<(), Failure> {
        let has_new_disk = self.job.action == Action::Rebuild;
        if self.record.keys_left.is_empty() || has_new_disk || (self.rehearsing && !self.job.dry_run) {
            return Ok(());
        }
        let keys = Vec::from_iter(self.record.keys_left.iter().map(|key| format!("`{}`", shortened(key))));
        let message = format!(
            "spec.cloud_init.ssh_keys: the guest still accepts {}; remove that from its authorized_keys",
            keys.join(", ")
        );
        Err(Failure::new(Code::NotApplied, message))
    }

    /// A system is installed for one firmware, and may have sealed its disks' keys in the TPM.
    fn check_system_still_boots(&self, spec: &VmSpec) -> Result<(), Failure> {
        let (state, record) = (self.vm()?.state.vm(), &*self.record);
        let had_disks = record.before.as_ref().is_some_and(|before| before.state["disks"].is_object());
        let is_installed = if record.made_vm { self.job.params.from.is_some() } else { had_disks };
        let (held, has_tpm) =
            (state.firmware.over(None).unwrap_or_default(), state.tpm == Patch::Value(true));
        let wanted = spec.firmware.over(Some(held)).unwrap_or_default();
        let why = if wanted != held && self.job.action != Action::Rebuild {
            format!(
                "spec.firmware: the VM's system is installed for {held}, and may not boot with {wanted}; `rebuild` can change it"
            )
        } else if has_tpm && spec.tpm.over(Some(true)) != Some(true) {
            "spec.tpm: the TPM may hold the keys to the VM's disks".into()
        } else {
            return Ok(());
        };
        if is_installed { Err(Failure::new(Code::UnsafeChange, why)) } else { Ok(()) }
    }

    /// Rules add up over jobs.
    fn check_number_of_rules(&self, spec: &VmSpec) -> Result<(), Failure> {
        let held = self.vm()?.state.vm().firewall.value().cloned().unwrap_or_default();
        if held.patched(&spec.firewall).rules.len() > FIREWALL_RULES.max(held.rules.len()) {
            return Err(Failure::invalid(
                "spec.firewall.rules",
                format_args!("a VM may have {FIREWALL_RULES} at most"),
            ));
        }
        Ok(())
    }

    /// Refuses what no platform does to a disk, and drops the `image` of each disk that has been made.
    fn with_disks_checked(&self, spec: &VmSpec) -> Result<VmSpec, Failure> {
        let (mut spec, state) = (spec.clone(), self.vm()?.state.vm());
        secrets::restore_images(&mut spec, state)?;
        for (slot, disk) in &mut spec.disks {
            let (Patch::Value(disk), Some(Patch::Value(held))) = (disk, state.disks.get(slot)) else {
                continue;
            };
            if let Some((size, held)) = disk.size.zip(held.size)
                && held.bytes() >= size.bytes().saturating_add(ROUNDING)
            {
                let why = format_args!("the disk has {held}, and cannot shrink to {size}");
                return Err(Failure::invalid(format_args!("spec.disks.{slot}.size"), why));
            }
            // Where a state shows the boot disk's image as the VM's, the driver compares the two.
            let shows_image = held.image.is_some() || (slot == BOOT && state.image.is_some());
            if !shows_image && disk.image.take().is_some() && self.changes_only() && self.had_disk(slot) {
                return Err(Failure::unsupported(
                    format_args!("spec.disks.{slot}.image"),
                    "this disk exists already",
                ));
            }
        }
        Ok(spec)
    }

    /// Whether the disk was there before the job, and not only before this run of it.
    fn had_disk(&self, slot: &str) -> bool {
        let (record, path) = (&*self.record, format!("disks.{slot}"));
        let is_first_look = self.rehearsing || record.is_untouched();
        let mut earlier = record.past.iter().flat_map(|past| &past.changes);
        is_first_look
            && record.before.as_ref().is_some_and(|before| before.state["disks"][slot].is_object())
            && !earlier.any(|change| change.from.is_null() && is_within(&change.path, &path))
    }

    /// `ensure` may describe a VM for the day that there is none. Other actions have no such excuse.
    fn changes_only(&self) -> bool {
        matches!(self.job.action, Action::Update | Action::Rebuild)
    }

    /// The spec without `power`, what is only for a new VM, and what was written and is taken on trust.
    fn left_to_write(&self, mut spec: VmSpec) -> Result<VmSpec, Failure> {
        spec.power = None;
        let (support, mut fields) = (self.platform.support(), json(&spec));
        let mut is_shorter = false;
        for path in support.only_when_new.iter().filter(|path| remove(&mut fields, path)) {
            is_shorter = true;
            match (self.job.action, *path) {
                (Action::Rebuild, "image") => {}
                (Action::Update, "image") => {
                    return Err(Failure::unsupported(
                        "spec.image",
                        "`update` keeps the boot disk; `rebuild` replaces it",
                    ));
                }
                _ if self.changes_only() => {
                    return Err(Failure::unsupported(
                        format_args!("spec.{path}"),
                        "only a new VM can be given this",
                    ));
                }
                _ => {}
            }
        }
        let written = || self.record.done.iter().flat_map(|entry| &entry.unseen);
        let differs_in = &self.vm()?.differs_in;
        let trusted = support.write_only.iter().filter(|path| !differs_in.contains(path));
        for path in trusted.filter(|path| written().any(|change| is_within(&change.path, path))) {
            is_shorter |= remove(&mut fields, path);
        }
        if is_shorter {
            serde_json::from_value(fields).map_err(|why| Failure::invalid("spec", why))
        } else {
            Ok(spec)
        }
    }
}

/// A public key with only the end of its base64, which is the part that tells keys apart.
fn shortened(key: &str) -> String {
    let word = |word: &str| match word.char_indices().nth_back(15).filter(|_| word.starts_with("AAAA")) {
        Some((end, _)) => format!("…{}", &word[end..]),
        None => word.to_owned(),
    };
    Vec::from_iter(key.split_whitespace().map(word)).join(" ")
}

/// Whether the field was there.
fn remove(spec: &mut Value, path: &str) -> bool {
    match path.split_once('.') {
        Some((group, rest)) => spec.get_mut(group).is_some_and(|group| remove(group, rest)),
        None => spec.as_object_mut().is_some_and(|fields| fields.remove(path).is_some()),
    }
}

/// A null group names all that is in it, and a disk is staged whole.
pub(crate) fn names(spec: &Value, path: &str) -> bool {
    let depth = if path.starts_with("disks.") { 2 } else { usize::MAX };
    let mut parts = path.split('.').take(depth);
    parts.try_fold(spec, |group, name| if group.is_null() { Some(group) } else { group.get(name) }).is_some()
}
