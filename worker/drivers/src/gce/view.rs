//! An instance in a job's terms. No metadata value and no encryption key is copied.

use serde_json::{Value, json};
use vmjobs_engine::{Backup, Snapshot, View};
use vmjobs_schemas::{Resource, VmSpec};

use super::{
    fields,
    model::{Instance, SnapshotSet},
    place::Place,
    seen::Seen,
    version,
};

pub fn view(seen: &Seen, place: &Place) -> Option<View> {
    let (instance, related) = (seen.instance.as_ref()?, &seen.related);
    let sets = related.snapshot_sets();
    let mut view = View::new(resource(instance, place), fields::state(instance, related, place));
    view.derived = fields::derived(instance);

    let set = |set: &SnapshotSet<'_>| json!({"name": set.name, "created": set.created, "complete": set.is_complete()});
    let details = [
        ("api", json!(version::in_use(instance))),
        ("cpu_platform", json!(fields::text(&instance.cpu_platform))),
        ("metadata_keys", instance.metadata.entries().into_keys().collect()),
        ("partner_metadata_namespaces", instance.partner_metadata.keys().cloned().collect()),
        ("snapshots", related.snapshots.as_ref().map_or(Value::Null, |_| sets.iter().map(set).collect())),
    ];
    let known = details.into_iter().filter(|(_, value)| !value.is_null());
    view.resource.details.extend(known.map(|(name, value)| (name.into(), value)));

    view.snapshots = snapshots(&sets);
    view.backups = backups(seen);
    let changing = sets.iter().find(|set| set.is_in_transit());
    // An instance that is stuck between states must still be deletable.
    view.busy = (instance.in_transit().filter(|_| !seen.is_for_deletion))
        .or(changing.map(|set| format!("the snapshot {} is being taken or deleted", set.name)));
    Some(view)
}

/// What is left of a deleted instance, for as long as it has snapshots or backups.
pub fn of_deleted(seen: &Seen) -> Option<View> {
    let (instance, sets) = (seen.deleted.as_ref()?, seen.related.snapshot_sets());
    let resource =
        Resource { id: instance.name.clone(), uid: Some(instance.id.clone()), ..Resource::default() };
    let view = View {
        snapshots: snapshots(&sets),
        backups: backups(seen),
        ..View::new(resource, VmSpec::default())
    };
    (!view.snapshots.is_empty() || !view.backups.is_empty()).then_some(view)
}

fn backups(seen: &Seen) -> Vec<Backup> {
    seen.related.backups.iter().map(|saved| saved.as_ref().clone()).collect()
}

fn snapshots(sets: &[SnapshotSet<'_>]) -> Vec<Snapshot> {
    let snapshot = |set: &SnapshotSet<'_>| Snapshot {
        taken_at: set.created.parse().ok(),
        ..Snapshot::new(&set.name, set.is_complete())
    };
    sets.iter().map(snapshot).collect()
}

pub fn resource(instance: &Instance, place: &Place) -> Resource {
    let nics = &instance.network_interfaces;
    let internal = nics.iter().flat_map(|nic| [&nic.network_ip, &nic.ipv6_address]);
    let external = nics.iter().flat_map(|nic| &nic.access_configs).map(|config| &config.nat_ip);
    Resource {
        id: instance.name.clone(),
        uid: fields::text(&instance.id),
        name: fields::text(&instance.name),
        node: Some(place.zone.clone()),
        power: Some(instance.power()),
        addresses: internal.chain(external).filter(|address| !address.is_empty()).cloned().collect(),
        details: [("status".into(), instance.status.as_str().into())].into_iter().collect(),
        ..Resource::default()
    }
}
