//! Reading an instance, its disks and its snapshots.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;
use tokio::time::Instant;
use vmjobs_engine::{Fault, Look, Purpose, held};
use vmjobs_schemas::{
    Action, Code, Failure, Power,
    spec::gce::{NAME_RULE, is_resource_name},
};

use super::{
    Gce,
    instance::{INSTANCE_LABEL, Instance, SavedDisk, SnapshotSet, items, power, text},
    machine::Machine,
    place::{name_of, path_of},
    version::{Version, complete},
};

/// How long a job waits in place for a passing status to end, before it backs off and tries again.
const PATIENCE: Duration = Duration::from_secs(60);

/// What planning needs to know.
#[derive(Default)]
pub struct Observed {
    pub instance: Option<Instance>,
    /// What a clone copies.
    pub source: Option<Instance>,
    /// The type that `gce.machine_type` names.
    pub named_machine: Option<Machine>,
    /// Oldest first. Read only for the actions that need them.
    pub snapshots: Option<Vec<SnapshotSet>>,
}

impl Gce {
    pub(super) async fn look(&self, look: &Look<'_>) -> Result<Observed, Fault> {
        let (job, plans) = (look.job, look.purpose == Purpose::Plan);
        let subject = look.pin.map_or(job.subject(), |pin| &pin.id);
        let waits = plans && !matches!(job.action, Action::Read | Action::Delete);
        let mut observed =
            Observed { instance: self.instance("vm", subject, waits).await?, ..Observed::default() };
        if !plans {
            return Ok(observed);
        }
        if let Some(name) = job.vm_spec().gce.as_ref().and_then(|gce| gce.machine_type.as_ref()) {
            let unknown = || {
                Failure::invalid("gce.machine_type", format_args!("{} has no type {name}", self.place.zone))
            };
            observed.named_machine = Some(self.machine(name).await?.ok_or_else(unknown)?);
        }
        match (&observed.instance, &job.params.from, job.action) {
            (None, Some(from), _) => observed.source = self.instance("params.from", from, true).await?,
            (
                Some(instance),
                _,
                Action::Snapshot | Action::DeleteSnapshot | Action::Rollback | Action::Read,
            ) => {
                observed.snapshots = match self.snapshots(text(&instance.raw, "id")).await {
                    // An account that may not see snapshots can still read instances.
                    Err(Fault::Permanent(_)) if job.action == Action::Read => None,
                    other => Some(other?),
                };
            }
            _ => {}
        }
        Ok(observed)
    }

    /// Reads both versions, since each hides fields that the other has.
    async fn instance(&self, field: &str, subject: &str, settled: bool) -> Result<Option<Instance>, Fault> {
        if !is_resource_name(subject) && !subject.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(Failure::invalid(field, format_args!("{NAME_RULE}, or an id")).into());
        }
        let path = self.place.instance(subject);
        let beta = if settled {
            self.settled(Version::Beta, &path).await
        } else {
            self.client.get(Version::Beta, &path).await
        };
        let Some(mut raw) = beta? else { return Ok(None) };
        let Some(v1) = self.client.get(Version::V1, &path).await? else { return Ok(None) };
        complete(&mut raw, &v1);

        let kind = name_of(text(&raw, "machineType"));
        let unknown = || {
            Failure::new(
                Code::PlatformError,
                format_args!("Google does not know the instance's own type, {kind}"),
            )
        };
        let machine = self.machine(kind).await?.ok_or_else(unknown)?;
        let mut disks = BTreeMap::new();
        let sources = items(&raw["disks"]).iter().map(|attached| path_of(text(attached, "source")));
        for path in sources.filter(|path| path.starts_with(&self.place.disk(""))) {
            disks.extend(self.client.get(Version::Beta, path).await?.map(|disk| (path.to_owned(), disk)));
        }
        Ok(Some(Instance { raw, machine, disks }))
    }

    /// Reads an instance once it is between states no longer.
    pub(super) async fn settled(&self, version: Version, path: &str) -> Result<Option<Value>, Fault> {
        let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(50));
        loop {
            match self.client.get(version, path).await? {
                Some(raw) if power(&raw) == Power::Unknown && Instant::now() >= deadline => {
                    let message = format!("{} is {}", name_of(path), text(&raw, "status"));
                    return Err(Fault::Transient(Failure::new(Code::Busy, message)));
                }
                Some(raw) if power(&raw) == Power::Unknown => tokio::time::sleep(pause).await,
                settled => return Ok(settled),
            }
            pause = (pause * 2).min(Duration::from_secs(5));
        }
    }

    async fn machine(&self, name: &str) -> Result<Option<Machine>, Fault> {
        let cache = || held(&self.machines);
        if let Some(known) = cache().get(name) {
            return Ok(Some(known.clone()));
        }
        let found = self.client.get(Version::V1, &self.place.zonal(&format!("machineTypes/{name}"))).await?;
        let machine: Option<Machine> = found.and_then(|machine| serde_json::from_value(machine).ok());
        cache().extend(machine.clone().map(|machine| (name.to_owned(), machine)));
        Ok(machine)
    }

    async fn snapshots(&self, instance_id: &str) -> Result<Vec<SnapshotSet>, Fault> {
        let filter = format!("labels.{INSTANCE_LABEL} = \"{instance_id}\"");
        let mut found = self.client.list(Version::V1, &self.place.global("snapshots"), Some(&filter)).await?;
        // Whatever the filter does, another instance's snapshots must never be pruned.
        found.retain(|snapshot| snapshot["labels"][INSTANCE_LABEL] == instance_id);
        // Google's timestamps have offsets, which change with the seasons.
        found.sort_by_key(|snapshot| text(snapshot, "creationTimestamp").parse::<jiff::Timestamp>().ok());
        let mut sets = Vec::<SnapshotSet>::new();
        for snapshot in &found {
            let Ok(saved) = serde_json::from_str::<SavedDisk>(text(snapshot, "description")) else {
                continue;
            };
            let position = sets.iter().position(|set| set.name == saved.snapshot).unwrap_or_else(|| {
                let created = text(snapshot, "creationTimestamp").into();
                sets.push(SnapshotSet {
                    name: saved.snapshot.clone(),
                    created,
                    parts: BTreeMap::new(),
                    complete: true,
                });
                sets.len() - 1
            });
            sets[position].complete &= snapshot["status"] == "READY";
            sets[position].parts.insert(text(snapshot, "name").into(), saved);
        }
        for set in &mut sets {
            set.complete &= set.parts.values().all(|part| part.of == set.parts.len());
        }
        Ok(sets)
    }
}
