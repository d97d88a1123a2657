//! Taking and deleting the set of Google's snapshots that makes up one of a job's.

use serde_json::json;
use uuid::Uuid;
use vmjobs_engine::Ownership;
use vmjobs_schemas::{Code, Failure, Thing, ThingKind};

use super::draft::Draft;
use crate::gce::{
    model::{INSTANCE_LABEL, JOB_LABEL, NAME_LABEL, SavedDisk, Snapshot},
    step::{Collection, Write},
};

/// The name goes in a description, which Google limits.
const LONGEST_NAME: usize = 256;
pub const LONGEST_DESCRIPTION: usize = 2048;

pub fn take(draft: &mut Draft<'_>, name: &str) -> Result<(), Failure> {
    if name.len() > LONGEST_NAME {
        return Err(Failure::invalid(
            "params.snapshot",
            format_args!("may have at most {LONGEST_NAME} bytes"),
        ));
    }
    let (instance, related) = (draft.instance.clone(), &draft.seen.related);
    // A read-only disk may be shared, and this instance cannot have changed it.
    let writable: Vec<_> =
        instance.disks.iter().filter(|disk| !disk.is_local_ssd() && disk.mode != "READ_ONLY").collect();
    if writable.is_empty() {
        return Err(Failure::new(Code::InvalidState, format_args!("{} has no writable disk", instance.name)));
    }
    for attached in &writable {
        let device = &attached.device_name;
        let elsewhere = || {
            Failure::unsupported(
                "vm",
                format_args!("the disk {device} is not in the zone, and cannot be snapshotted"),
            )
        };
        let disk = related.disks.get(&attached.source).ok_or_else(elsewhere)?;
        disk.require_usable("vm")?;
        if disk.has_supplied_key() {
            let why =
                format_args!("the disk {device} has a customer-supplied key, and cannot be snapshotted");
            return Err(Failure::unsupported("vm", why));
        }
        let mut saved = SavedDisk {
            version: 1,
            snapshot: name.into(),
            of: writable.len(),
            attachment: attached.without_disk(),
            disk_type: disk.disk_type.name().into(),
            image: disk.images().next().map(String::from),
            settings: disk.settings(),
        };
        // Labels can be long, and matter least.
        if json!(saved).to_string().len() > LONGEST_DESCRIPTION {
            saved.settings.labels.clear();
        }
        let snapshot = Snapshot {
            // Names are shared by the whole project.
            name: format!("vmjobs-{}", Uuid::new_v5(&draft.marker, device.as_bytes()).simple()),
            source_disk: attached.source.clone(),
            description: json!(saved).to_string(),
            labels: [
                (JOB_LABEL.into(), draft.marker.to_string()),
                (INSTANCE_LABEL.into(), instance.id.clone()),
                (NAME_LABEL.into(), instance.name.clone()),
            ]
            .into(),
            ..Snapshot::default()
        };
        let slot = attached.slot().unwrap_or("the data disk boot");
        draft.push(Write::insert(Collection::Snapshots, &snapshot), format!("snapshot {slot} as {name}"));
    }
    Ok(())
}

/// Each part has this instance's id in a label, and no disk depends on the snapshot that it was made from.
pub fn delete(draft: &mut Draft<'_>, name: &str) {
    let sets = draft.seen.related.snapshot_sets();
    for (part, saved) in sets.iter().filter(|set| set.name == name).flat_map(|set| &set.parts) {
        let write = Write::Delete { collection: Collection::Snapshots, name: part.name.clone() };
        let planned =
            draft.push(write, format!("delete snapshot {name} of {}", saved.attachment.device_name));
        planned.destroys.push((Thing::new(ThingKind::Snapshot, name), Ownership::Sole));
    }
}
