//! Taking, deleting and going back to backups.

use std::collections::BTreeMap;

use vmjobs_engine::{Ownership, Plan, Planned, Restoration, change};
use vmjobs_schemas::{Code, Failure, Spared, Thing, ThingKind};

use super::delete::refuse_if_protected;
use crate::proxmox::{
    fields::disks::usable_storage,
    model::{Config, Edit, Firewall, FirewallWrite, Restore, RuleRow, Seen, Step, Vm, Write},
};

pub fn take(vm: &Vm, seen: &Seen) -> Result<Plan<Step>, Failure> {
    let storage = seen.backup_storage()?;
    if vm.uid().is_none() {
        return Err(unfit("it has no uuid in smbios1, so its backups could not be told from a later VM's"));
    }
    if vm.in_force.backed_up().next().is_none() {
        return Err(unfit("it has no disk that a backup would hold"));
    }
    let left_out: Vec<_> = vm.in_force.not_backed_up().map(|(slot, _)| slot).collect();
    let remark = (!left_out.is_empty()).then(|| format!("without {}, for `backup=0`", left_out.join(", ")));
    let step = Step::on(vm, Write::Backup { storage: storage.into() });
    Ok(Planned { remark, ..Planned::new(step, format!("back up to {storage}")) }.into())
}

pub fn delete(name: &str, seen: &Seen) -> Plan<Step> {
    let archives = seen.backups.iter().filter(|archive| archive.volume() == name);
    let steps = archives.map(|archive| {
        let step = Step::on_new(archive.vm, &archive.node, Write::DeleteBackup { volume: name.into() });
        Planned::new(step, format!("delete backup {name}"))
            .destroying(Thing::new(ThingKind::Backup, name), Ownership::Sole)
    });
    steps.take(1).collect()
}

pub fn restore(asked: Restoration<'_>, done: &[Step], vm: &Vm, seen: &Seen) -> Result<Plan<Step>, Failure> {
    if let Some(restore) = restore_in(done) {
        let rule = next_for_rules(&restore.rules, vm, &seen.firewall);
        return Ok(
            rule.map_or_else(|| give_back(restore, vm), |step| Plan { then_replan: true, ..step.into() })
        );
    }
    let (archive, saved) = seen.restored()?;
    refuse_if_protected(vm)?;
    if vm.is_template() {
        return Err(unfit("it is a template; restore it as a new VM, with params.from"));
    }
    if !seen.snapshots.is_empty() {
        return Err(unfit(
            "it has snapshots, which a restore destroys; delete them, or restore it as a new VM with params.from",
        ));
    }
    if archive.node != vm.node {
        let (volume, node) = (archive.volume(), &archive.node);
        return Err(unfit(&format!(
            "{volume} is on {node}; migrate the VM there, or restore it as a new VM with params.from"
        )));
    }
    let (config, slots) = (&vm.config, slots_held(saved)?);
    let storage =
        asked.storage.map(|storage| usable_storage("params.storage", storage, &vm.node, seen)).transpose()?;
    if let Some(lost) =
        saved.storages().intersection(&seen.missing.storages).next().filter(|_| storage.is_none())
    {
        return Err(Failure::new(
            Code::NotFound,
            format_args!(
                "params.storage: {} has no storage {lost}, which the disks were on; name another",
                vm.node
            ),
        ));
    }
    if vm.is_up() {
        return Ok(Plan::needs_stopped());
    }
    let mut plan = Plan { then_replan: true, ..Plan::default() };
    let (aside, undo, remark) = set_aside(&slots, vm);
    let mut kept = BTreeMap::from([("description".to_owned(), config.get("description").map(String::from))]);
    for (slot, drive) in config
        .attached_volumes()
        .filter(|(slot, drive)| !drive.is_cd() && !slots.iter().any(|held| held == slot))
    {
        if !drive.is_backed_up() && saved.drive(slot).is_none_or(|theirs| !theirs.is_backed_up()) {
            kept.insert(slot.into(), config.get(slot).map(String::from));
        } else {
            let reason = "the backup does not have it, so it is detached".into();
            plan.spared.push(Spared { thing: Thing::new(ThingKind::Disk, drive.volume()), reason });
        }
    }
    let own =
        ["name", "tags"].into_iter().filter_map(|key| Some((key.into(), config.get(key)?.into()))).collect();
    let restore = Restore {
        archive: archive.volume().into(),
        storage: storage.map(String::from),
        own,
        is_new: false,
        slots,
        kept,
        rules: seen.firewall.rules.clone(),
    };
    let step = Planned::new(Step::on(vm, Write::Restore(restore)), format!("restore {}", archive.volume()));
    plan.steps.extend(aside.into_iter().chain([step.changing_unseen([change(
        "backup",
        (),
        archive.volume(),
    )])]));
    let first = &mut plan.steps[0];
    (first.undo, first.disables, first.remark) = (Some(undo), true, remark);
    Ok(plan)
}

pub fn slots_held(saved: &Config) -> Result<Vec<String>, Failure> {
    let slots: Vec<_> = saved.backed_up().map(|(slot, _)| slot.to_owned()).collect();
    if slots.is_empty() {
        Err(Failure::new(Code::InvalidState, "params.backup: it holds no disk"))
    } else {
        Ok(slots)
    }
}

pub fn restore_in(done: &[Step]) -> Option<&Restore> {
    done.iter().find_map(|step| if let Write::Restore(restore) = &step.write { Some(restore) } else { None })
}

/// The step, if the VM has any of these disks; the way back from a restore that fails; and what that cannot bring back.
fn set_aside(slots: &[String], vm: &Vm) -> (Option<Planned<Step>>, Step, Option<String>) {
    let held: BTreeMap<_, _> = slots
        .iter()
        .filter_map(|slot| Some((slot.clone(), vm.config.drive(slot).filter(|it| !it.is_cd())?)))
        .collect();
    let keys = held.keys().map(String::as_str).chain(["boot"]);
    let back = Edit {
        set: keys
            .filter_map(|key| {
                Some((key.into(), vm.config.get(key).filter(|text| !text.trim().is_empty())?.into()))
            })
            .collect(),
        ..Edit::default()
    };
    let write = Write::SetAside {
        edit: Edit { delete: held.keys().cloned().collect(), ..Edit::default() },
        digest: vm.digest(),
        volumes: held.values().map(|drive| drive.volume().into()).collect(),
    };
    let (whole, lost) = vm.config.to_write_again();
    let edit = if held.is_empty() { Edit::default() } else { back };
    (
        (!held.is_empty()).then(|| Planned::new(Step::on(vm, write), "set the old disks aside")),
        Step::on(vm, Write::PutBack { edit, whole, digest: String::new() }),
        (!lost.is_empty()).then(|| format!("a restore that fails halfway would lose {}", lost.join(", "))),
    )
}

/// The next write towards today's rules. A new rule lands first, so they are added from the last. The VM is off.
fn next_for_rules(wanted: &[RuleRow], vm: &Vm, held: &Firewall) -> Option<Planned<Step>> {
    let (count, digest) = (held.rules.len(), held.rules_digest.clone());
    let (write, summary) = if wanted.ends_with(&held.rules) {
        let at = (wanted.len() - count).checked_sub(1)?;
        (FirewallWrite::AddRule { rule: wanted[at].clone(), digest }, format!("put back rule {at}"))
    } else {
        let summary = format!("remove one of the backup's {count} rules");
        (FirewallWrite::RemoveRule { at: 0, left: count - 1, digest }, summary)
    };
    Some(Planned::new(Step::on(vm, Write::Firewall { write }), summary))
}

/// Proxmox turns a disk that the backup leaves out into a line of the description.
fn give_back(restore: &Restore, vm: &Vm) -> Plan<Step> {
    let mut edit = Edit::default();
    restore.kept.iter().for_each(|(key, value)| edit.include(vm, key.clone(), value.clone()));
    let write = (!edit.is_empty()).then(|| Write::Configure { edit, digest: vm.digest(), in_task: true });
    write
        .map(|write| Planned::new(Step::on(vm, write), "put back what the backup does not hold"))
        .into_iter()
        .collect()
}

fn unfit(why: &str) -> Failure {
    Failure::new(Code::InvalidState, format_args!("vm: {why}"))
}
