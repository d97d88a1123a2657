//! Deleting an instance, which takes its local SSDs and each disk that has `auto_delete` with it. Its snapshots stay.

use vmjobs_engine::Ownership;
use vmjobs_schemas::{Code, Failure, Spared, Thing, ThingKind};

use super::draft::Draft;
use crate::gce::step::{Collection, Write};

pub fn delete(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let instance = draft.instance.clone();
    let (name, own) = (&instance.name, draft.place.instance(&instance.name));
    if instance.deletion_protection == Some(true) {
        let message =
            format!("{name} is protected from deletion; set `gce.deletion_protection: false` first");
        return Err(Failure::new(Code::InvalidState, message));
    }
    let mut going = vec![Thing::new(ThingKind::Vm, name)];
    going.extend(instance.local_ssds().map(|ssd| Thing::new(ThingKind::Disk, &ssd.device_name)));
    for attached in instance.disks.iter().filter(|disk| disk.goes_with_instance() && !disk.is_local_ssd()) {
        let thing = Thing::new(ThingKind::Disk, attached.source.name());
        let reason = match draft.related.disks.get(&attached.source).map(|disk| disk.other_user(&own)) {
            Some(None) => {
                going.push(thing);
                continue;
            }
            Some(Some(user)) => format!("{user} also uses it"),
            None => "it cannot be read, so another instance may use it".into(),
        };
        let write = Write::SetAutoDelete { device: attached.device_name.clone(), auto_delete: false };
        draft.push(write, format!("keep disk {}", thing.name));
        draft.plan.spared.push(Spared { thing, reason });
    }
    for set in draft.seen.related.snapshot_sets() {
        let reason =
            format!("it outlives the instance; `delete_snapshot` with `vm: {}` removes it", instance.id);
        draft.plan.spared.push(Spared { thing: Thing::new(ThingKind::Snapshot, set.name), reason });
    }
    // Otherwise the instance goes in the next round, once a read shows that those disks will stay.
    if draft.plan.steps.is_empty() {
        // By its id, so that a late request cannot hit a newer instance of this name.
        let write = Write::Delete { collection: Collection::Instances, name: instance.id.clone() };
        draft.push(write, "delete").destroys =
            going.into_iter().map(|thing| (thing, Ownership::Sole)).collect();
    }
    Ok(())
}
