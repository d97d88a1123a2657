//! `rollback` and `rebuild`. Google cannot roll a disk back, so both make new disks first, then stop
//! the instance and swap them in.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Failure, Power, spec::WantedPower};

use super::{
    disks::{self, Asked, entry_of},
    draft::Draft,
    update,
};
use crate::common::Stop;
use crate::gce::{
    instance::{BOOT, SavedDisk, SnapshotSet, compact, items, long, text},
    observe::Observed,
    place::name_of,
    steps::{Collection, Edit, Write},
};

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
