//! Snapshots, and the two actions that replace disks.
//!
//! Google snapshots one disk at a time, and cannot roll one back. So a snapshot is a set, and both
//! `rollback` and `rebuild` make new disks first, then stop the instance and swap them in.

use serde_json::{Value, json};
use uuid::Uuid;
use vmjobs_engine::change;
use vmjobs_schemas::{Code, Failure, Power, spec::WantedPower};

use super::{
    disks::{self, Asked},
    draft::Draft,
    update,
};
use crate::common::Stop;
use crate::gce::{
    instance::{
        BOOT, INSTANCE_LABEL, JOB_LABEL, SavedDisk, SnapshotSet, compact, images_of, items, long, text,
    },
    observe::Observed,
    place::{name_of, path_of},
    steps::{Collection, Edit, Write},
};

/// The name goes in a description, which Google limits.
const LONGEST_NAME: usize = 256;

pub fn take_and_prune(draft: &mut Draft<'_>, sets: &[SnapshotSet]) -> Result<(), Failure> {
    let (request, params) = (draft.request, &draft.request.job.params);
    let taking = (request.action == vmjobs_schemas::Action::Snapshot).then(|| request.snapshot_name());
    if let Some(name) = &taking {
        if request.done.is_empty() && sets.iter().any(|set| set.name == *name) {
            return Err(Failure::new(
                Code::AlreadyExists,
                format_args!("there is already a snapshot {name}"),
            ));
        }
        take(draft, name)?;
    }
    // A set that cannot be rolled back to must not use up one of the places to keep.
    let pruning = params.prefix.as_deref().filter(|_| params.keep.is_some());
    let counted = sets.iter().filter(|set| set.complete || pruning.is_none());
    let old = request.snapshots_to_delete(counted.map(|set| set.name.as_str()));
    let broken = |set: &SnapshotSet| {
        !set.complete
            && Some(&set.name) != taking.as_ref()
            && pruning.is_some_and(|prefix| set.name.starts_with(prefix))
    };
    for set in sets.iter().filter(|set| old.contains(&set.name.as_str()) || broken(set)) {
        for (name, part) in &set.parts {
            let summary = format!("delete snapshot {} of {}", set.name, text(&part.attachment, "deviceName"));
            let gone = change(format!("snapshots.{}", set.name), &set.name, Value::Null);
            draft
                .push(Write::Delete { collection: Collection::Snapshots, name: name.clone() }, summary)
                .changes
                .push(gone);
        }
    }
    Ok(())
}

fn take(draft: &mut Draft<'_>, name: &str) -> Result<(), Failure> {
    if name.len() > LONGEST_NAME {
        return Err(Failure::invalid(
            "params.snapshot",
            format_args!("may have at most {LONGEST_NAME} bytes"),
        ));
    }
    let instance = draft.instance.clone();
    // A read-only disk may be shared, and this instance cannot have changed it.
    let writable: Vec<_> =
        instance.attachments().filter(|(_, attached)| attached["mode"] != "READ_ONLY").collect();
    for (slot, attached) in &writable {
        let elsewhere = || {
            Failure::unsupported(
                format_args!("disks.{slot}"),
                "only disks in the instance's zone can be snapshotted",
            )
        };
        let disk = instance.disk(attached).ok_or_else(elsewhere)?;
        let saved = SavedDisk {
            version: 1,
            snapshot: name.into(),
            of: writable.len(),
            attachment: entry_of(attached),
            disk_type: name_of(text(disk, "type")).into(),
            image: images_of(disk).next().map(String::from),
        };
        // Names are shared by the whole project.
        let unique = Uuid::new_v5(&draft.request.marker, text(attached, "deviceName").as_bytes());
        let body = json!({
            "name": format!("vmjobs-{}", unique.simple()),
            "sourceDisk": path_of(text(attached, "source")),
            "description": json!(saved).to_string(),
            "labels": {JOB_LABEL: draft.request.marker, INSTANCE_LABEL: instance.raw["id"]},
        });
        let planned = draft.push(
            Write::Insert { collection: Collection::Snapshots, body },
            format!("snapshot {slot} as {name}"),
        );
        planned.changes.push(change(format!("snapshots.{name}"), Value::Null, name));
    }
    Ok(())
}

pub fn roll_back(draft: &mut Draft<'_>, sets: &[SnapshotSet]) -> Result<(), Failure> {
    let (name, vm) = (draft.request.snapshot_name(), draft.instance.name());
    let set = match sets.iter().find(|set| set.name == name) {
        Some(set) if set.complete => set,
        Some(_) => {
            return Err(Failure::new(
                Code::InvalidState,
                format_args!("the snapshot {name} does not cover all of its disks"),
            ));
        }
        None => return Err(Failure::new(Code::NotFound, format_args!("{vm} has no snapshot {name}"))),
    };
    let restored = |(snapshot, saved): (&String, &SavedDisk)| {
        let mut entry = entry_of(&saved.attachment);
        let mut disk = disks::new_disk(
            draft,
            text(&entry, "deviceName"),
            Some(&saved.disk_type),
            saved.image.as_deref(),
        );
        disk["sourceSnapshot"] = draft.place.global(&format!("snapshots/{snapshot}")).into();
        // Settings are no part of a snapshot: a disk that has since been marked to stay, stays.
        if let Some(held) =
            items(&draft.instance.raw["disks"]).iter().find(|held| held["deviceName"] == entry["deviceName"])
        {
            (entry, disk["sizeGb"]) = (entry_of(held), held["diskSizeGb"].clone());
        }
        (entry, compact(disk))
    };
    let disks = set.parts.iter().map(restored).collect();
    replace(draft, disks, Stop::UntilDone, &format!("roll back to {name}"))
}

pub fn rebuild(draft: &mut Draft<'_>, observed: &Observed) -> Result<(), Failure> {
    if draft
        .request
        .done
        .iter()
        .any(|step| matches!(step.write, Write::Edit { edit: Edit::SwapDisks(_), .. }))
    {
        return update::plan(draft, observed);
    }
    let mut asked = Asked::of(draft.spec, BOOT)?;
    let mut entry = json!({"deviceName": BOOT, "boot": true, "autoDelete": true});
    if let Some(old) = draft.instance.attachment(BOOT) {
        let kind = draft.instance.disk(old).map(|disk| name_of(text(disk, "type")).to_owned());
        (asked.size_gb, asked.disk.storage) =
            (asked.size_gb.or(long(&old["diskSizeGb"])), asked.disk.storage.or(kind));
        entry = entry_of(old);
    }
    let disk = disks::from_spec(draft, &asked)?;
    let stop = if draft.spec.power == Some(WantedPower::Stopped) { Stop::ForGood } else { Stop::UntilDone };
    replace(draft, vec![(entry, disk)], stop, "swap in the new boot disk")?;
    // The rest is planned on the new disk, but whatever it would refuse is refused now.
    let mut second = Draft::new(draft.request, draft.place, draft.instance.clone());
    update::plan(&mut second, observed)?;
    second.finish(&draft.instance.raw)?;
    draft.plan.then_replan = true;
    Ok(())
}

/// Makes each disk, which proves its source, and only then stops the instance to put them all in.
fn replace(
    draft: &mut Draft<'_>,
    mut disks: Vec<(Value, Value)>,
    stop: Stop,
    summary: &str,
) -> Result<(), Failure> {
    if draft.power() == Power::Paused && stop == Stop::UntilDone {
        return Err(Failure::new(
            Code::InvalidState,
            format_args!("{} is suspended; resume or stop it first", draft.instance.name()),
        ));
    }
    disks.sort_by_key(|(entry, _)| text(entry, "deviceName").to_owned());
    let mut discarded = Vec::new();
    for (entry, disk) in &mut disks {
        let device = text(entry, "deviceName").to_owned();
        entry["source"] = draft.place.disk(text(disk, "name")).into();
        draft.push(
            Write::Insert { collection: Collection::Disks, body: disk.clone() },
            format!("make a new disk for {device}"),
        );
        // One that would have outlived the instance outlives this too.
        let held = items(&draft.instance.raw["disks"])
            .iter()
            .find(|held| held["deviceName"] == device && held["autoDelete"] == true);
        let old = held.and_then(|held| draft.instance.disk(held)).filter(|old| old["name"] != disk["name"]);
        discarded.extend(old.map(|old| (device, text(old, "id").to_owned())));
    }
    draft.stop(stop)?;
    let edit = Edit::SwapDisks(disks.iter().map(|(entry, _)| entry.clone()).collect());
    draft.change(Write::Edit { edit, body: None }, summary, |instance| {
        disks.iter().for_each(|(entry, disk)| disks::put(instance, entry, Some(disk)));
    });
    for (device, id) in discarded {
        draft.push(
            Write::Delete { collection: Collection::Disks, name: id },
            format!("delete the old disk of {device}"),
        );
    }
    Ok(())
}

/// How a disk is attached, whichever disk it is.
fn entry_of(attached: &Value) -> Value {
    compact(
        ["deviceName", "boot", "autoDelete", "interface"]
            .into_iter()
            .map(|field| (field, attached[field].clone()))
            .collect(),
    )
}
