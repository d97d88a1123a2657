//! Moving a domain to another host.
//!
//! Files that both hosts see stay where they are. A running guest's other disks are mirrored into new volumes there,
//! and the old ones are removed once it has left. The new ones have names that are this run's alone, so that no file
//! is overwritten, and none is removed that turns out to be the copy.

use std::collections::BTreeMap;

use vmjobs_engine::{Migration, Plan, Planned, Request};
use vmjobs_schemas::{Code, Failure};

use super::remove::spared;
use crate::libvirt::model::{
    At, Domain, Drive, Format, Seen, Source, Step, Unshared, Volume, Write, seed,
    volume::{self, file_name},
};

pub fn migrate(
    domain: &Domain,
    seen: &Seen,
    asked: &Migration<'_>,
    request: &Request<'_, Step>,
) -> Result<Plan<Step>, Failure> {
    // Read after the move, the destination would be yet another host.
    let has_moved = request.done.iter().any(|step| matches!(step.write, Write::Migrate { .. }));
    let Some(unshared) = seen.unshared.clone().filter(|_| !has_moved).transpose()? else {
        return Ok(Plan::default());
    };
    let there = At { node: seen.site.node.clone(), vm: domain.at.vm };
    check_can_run_there(domain, seen)?;
    if let Some(other) = request.done.iter().find(|step| step.node != there.node) {
        let message = format!("{} is no longer the best node, and its disks were to go there", other.node);
        return Err(Failure::new(Code::InvalidState, message));
    }

    let (mut plan, mut moved, mut filled) = (Plan::default(), BTreeMap::new(), BTreeMap::<_, u64>::new());
    for (drive, old) in movable(domain, &unshared, &there.node)? {
        let pool = asked.storage.unwrap_or(&old.pool);
        let (name, format) = match drive.is_seed() {
            true => (seed::name_of_copy(&old.path, request.marker), Format::Raw),
            false => (
                volume::disk_name(&domain.next.name(), &drive.slot(), request.marker, Format::Qcow2),
                Format::Qcow2,
            ),
        };
        let new = seen.site.volume(pool, &name, old.capacity).ok_or_else(|| {
            let why = format!("{} has no active pool `{pool}` of type dir, fs or netfs", there.node);
            Failure::new(Code::NotFound, format_args!("params.storage: {why}"))
        })?;
        let bytes = filled.entry(pool).or_default();
        *bytes = bytes.saturating_add(old.allocation);
        if let Some(why) = seen.site.lack_of_room(pool, *bytes) {
            return Err(Failure::new(Code::NoCapacity, format_args!("params.storage: {why}")));
        }
        let what = if drive.is_seed() { seed::in_words(&old.path) } else { drive.slot() };
        plan.push(there.plan_volume(&new, format, None, format!("make room for {what} on {}", there.node)));
        if drive.is_seed() {
            let (node, from) = (domain.at.node.clone(), old.path.clone());
            plan.push(
                there.plan(Write::CopySeed { node, from, path: new.path.clone() }, format!("copy {what}")),
            );
        }
        moved.insert(old.path.clone(), new.path);
    }

    for (name, filter) in &seen.filters {
        plan.push(there.plan_filter(name, filter, format!("define {name} on {}", there.node)));
    }
    let (removals, live) = (leave_behind(domain, seen, &moved, &mut plan), domain.live.is_some());
    let write = Write::Migrate { to: there.node.clone(), live, moved, arrival: None };
    plan.push(domain.at.plan(write, format!("migrate to {}", there.node)));
    // It is a setting of the host, which does not travel.
    plan.steps
        .extend(domain.autostart.then(|| there.plan(Write::SetAutostart { on: true }, "set autostart")));
    plan.steps.extend(removals);
    for name in seen.filters.keys() {
        let write = Write::RemoveFilter { name: name.clone(), unless_used: true };
        plan.push(domain.at.plan(write, format!("remove {name} from {}", domain.at.node)));
    }
    Ok(plan)
}

fn check_can_run_there(domain: &Domain, seen: &Seen) -> Result<(), Failure> {
    domain.require_settled()?;
    if !domain.snapshots.is_empty() {
        return Err(domain.unfit("has snapshots, which libvirt cannot migrate"));
    }
    if domain.next.devices("hostdev").next().is_some() {
        return Err(domain.unfit("has a device of its host passed through"));
    }
    if domain.live.is_none() && domain.next.devices("tpm").next().is_some() {
        return Err(domain.unfit("has a TPM, whose state moves only while the VM runs"));
    }
    let mut nics = domain.definitions().flat_map(|it| it.nics());
    if let Some(why) = seen.site.lack_of_memory(domain.next.max_memory()) {
        return Err(Failure::new(Code::NoCapacity, format_args!("params.node: {why}")));
    }
    let lack = nics.find_map(|nic| seen.site.lack_of_link(&nic));
    lack.map_or(Ok(()), |why| Err(domain.unfit(format_args!("cannot run there: {why}"))))
}

/// Each file that `node` lacks, with a drive that holds it. It is refused unless all of them can be taken along.
fn movable<'a>(
    domain: &'a Domain,
    unshared: &'a Unshared,
    node: &str,
) -> Result<Vec<(Drive<'a>, &'a Volume)>, Failure> {
    let mut movable = Vec::new();
    for (source, volume) in unshared {
        let holds_it = |drive: &Drive<'_>| drive.source().as_ref() == Some(source);
        let drive = domain.definitions().flat_map(|it| it.drives()).find(holds_it);
        let is_plugged_in = domain.definitions().all(|it| it.drives().any(|drive| holds_it(&drive)));
        let file = volume.as_ref().filter(|it| it.modified.is_some() && matches!(source, Source::Path(_)));
        let why = match (drive.filter(|_| domain.live.is_some()), file) {
            (None, _) => "files are copied only while the VM runs",
            (_, None) => "only a file in a pool, named by its path, is copied",
            (Some(drive), _) if !drive.is_seed() && (!drive.is_private() || drive.is_transient()) => {
                "it is not the VM's own to move"
            }
            (Some(drive), _) if drive.is_encrypted() => "its copy would not be encrypted",
            (Some(drive), _) if drive.chain().count() > 1 => "it is layered on another image",
            (Some(drive), _) if !drive.is_seed() && !is_plugged_in => "a change to it waits for a restart",
            (Some(drive), Some(file)) => {
                movable.push((drive, file));
                continue;
            }
        };
        let what = drive.map_or_else(|| "its UEFI variables".into(), |drive| format!("`{}`", drive.slot()));
        return Err(domain.unfit(format_args!("has {what} where {node} does not see it, and {why}")));
    }
    Ok(movable)
}

/// The steps that remove what was `moved`, and the seeds that the VM no longer uses. What stays is named in `plan`.
fn leave_behind(
    domain: &Domain,
    seen: &Seen,
    moved: &BTreeMap<String, String>,
    plan: &mut Plan<Step>,
) -> Vec<Planned<Step>> {
    let (survey, node, mut steps) = (&seen.survey, &domain.at.node, Vec::new());
    let detached = domain.next.notes().detached;
    for path in survey.volumes.iter().map(|volume| &volume.path) {
        let is_seed = file_name(path).starts_with(&seed::prefix(domain.at.vm));
        let is_in_use = domain.definitions().any(|it| it.seed().as_ref() == Some(path));
        if moved.contains_key(path) || (is_seed && !is_in_use) {
            let summary = format!("remove {} from {node}", file_name(path));
            match survey.ownership_of_any(path).reason_to_spare() {
                None => steps.push(domain.at.plan(Write::DeleteMoved { path: path.clone() }, summary)),
                Some(reason) => plan.spared.push(spared(path, format!("it stays on {node}: {reason}"))),
            }
        } else if detached.contains(path) {
            plan.spared.push(spared(path, format!("it was detached, so it stays on {node}")));
        }
    }
    steps
}
