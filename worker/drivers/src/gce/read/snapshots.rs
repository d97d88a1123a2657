//! Finding an instance's snapshots by their labels, also after it has been deleted.

use std::collections::BTreeSet;

use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure};

use super::name_of;
use crate::gce::{
    client::Client,
    model::{INSTANCE_LABEL, Instance, NAME_LABEL, Snapshot, SnapshotSet},
    place::is_number,
};

pub async fn of(client: &Client, instance: &Instance) -> Result<Vec<Snapshot>, Fault> {
    labelled(client, INSTANCE_LABEL, &instance.id).await
}

/// The deleted instance of this name or id, and the snapshots that it has left, if there are any.
pub async fn left_by(client: &Client, vm: &str) -> Result<Option<(Instance, Vec<Snapshot>)>, Fault> {
    let mut found = labelled(client, if is_number(vm) { INSTANCE_LABEL } else { NAME_LABEL }, vm).await?;
    // The project's other zones have instances too, and those are other targets'.
    found.retain(|snapshot| client.place.has_disk(&snapshot.source_disk));
    let owners: BTreeSet<_> = found.iter().filter_map(|it| it.labels.get(INSTANCE_LABEL).cloned()).collect();
    let mut deleted = Vec::new();
    for id in owners.into_iter().filter(|id| is_number(id)) {
        // It may only have been renamed.
        if name_of(client, &id).await?.is_none() {
            deleted.push(id);
        }
    }
    match &deleted[..] {
        [] => Ok(None),
        [id] => {
            let instance = Instance { name: vm.into(), id: id.clone(), ..Instance::default() };
            // Some may have an earlier name of it, or none.
            let all = of(client, &instance).await?;
            Ok(Some((instance, all)))
        }
        several => {
            let ids = several.join(" and ");
            let message = format!("the deleted instances {ids} were each called {vm}; give an id");
            Err(Failure::new(Code::AmbiguousVm, message).into())
        }
    }
}

/// Refuses a snapshot that only an earlier instance of this one's name has, since deleting it here would do nothing.
pub async fn require_no_namesake(
    client: &Client,
    instance: &Instance,
    own: &[Snapshot],
    name: &str,
) -> Result<(), Fault> {
    if SnapshotSet::among(own).iter().any(|set| set.name == name) {
        return Ok(());
    }
    let mut found = labelled(client, NAME_LABEL, &instance.name).await?;
    found.retain(|snapshot| client.place.has_disk(&snapshot.source_disk));
    let set = SnapshotSet::among(&found).into_iter().find(|set| set.name == name);
    set.and_then(|set| set.parts.first()?.0.labels.get(INSTANCE_LABEL).cloned()).map_or(Ok(()), |earlier| {
        let Instance { name: vm, id, .. } = instance;
        let message =
            format!("{vm} could mean instance {id}, or the earlier {earlier}, which has {name}; give an id");
        Err(Failure::new(Code::AmbiguousVm, message).into())
    })
}

/// Oldest first.
async fn labelled(client: &Client, label: &str, value: &str) -> Result<Vec<Snapshot>, Fault> {
    let filter = format!("labels.{label} = \"{value}\"");
    let mut found: Vec<Snapshot> = client.list(&client.place.global("snapshots"), Some(&filter)).await?;
    // Whatever the filter does, another instance's snapshots must never be pruned.
    found.retain(|snapshot| snapshot.labels.get(label).is_some_and(|held| held == value));
    // Google's timestamps have offsets, which change with the seasons.
    found.sort_by_key(|snapshot| snapshot.creation_timestamp.parse::<jiff::Timestamp>().ok());
    Ok(found)
}
