//! Taking and pruning snapshots. Google snapshots one disk at a time, so a job's snapshot is a set.

use serde_json::{Value, json};
use uuid::Uuid;
use vmjobs_engine::change;
use vmjobs_schemas::{Code, Failure};

use super::{disks::entry_of, draft::Draft};
use crate::gce::{
    instance::{INSTANCE_LABEL, JOB_LABEL, SavedDisk, SnapshotSet, images_of, text},
    place::{name_of, path_of},
    steps::{Collection, Write},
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
