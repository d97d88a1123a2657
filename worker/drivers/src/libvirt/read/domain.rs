//! Reading one domain.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use sha2::{Digest, Sha256};
use uuid::Uuid;
use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Power};

use super::storage::volume_queries;
use crate::libvirt::{
    client::{Command, Host, busy, field, found, names},
    model::{At, Backing, Definition, Domain, Snapshot, Source, Vm, power_of, xml::Paths},
};

const MOST_LISTINGS: u32 = 8;

impl Host {
    /// Every domain, with its name.
    pub async fn domains(&self) -> Result<Vec<(Uuid, String)>, Fault> {
        // virsh asks each domain for its state, and reports an error for one that has just been deleted.
        let mut tries = 1..MOST_LISTINGS;
        let listing = loop {
            match self.ask(Command::new("list").flags(&["all", "uuid", "name"])).await {
                Err(Fault::Permanent(failure)) if failure.code == Code::PlatformError => {
                    tries.next().ok_or(Fault::Transient(failure))?;
                }
                answer => break answer?,
            }
        };
        let entry =
            |line: &str| line.split_once(' ').and_then(|(id, name)| Some((id.parse().ok()?, name.into())));
        Ok(names(&listing).filter_map(entry).collect())
    }

    /// Whether a domain that could not be read is no longer there. The daemon says that in its own language.
    pub async fn has_lost(&self, uuid: Uuid) -> Result<bool, Fault> {
        Ok(self.domains().await?.iter().all(|(other, _)| *other != uuid))
    }

    pub async fn domain(&self, uuid: Uuid) -> Result<Option<Domain>, Fault> {
        let on = |name, flags: &[&str]| Command::on(name, uuid).flags(flags);
        let [next, live, info, state, control, job, snapshots, times, current] = self
            .read_each([
                // Journals hold digests of exactly what this prints.
                on("dumpxml", &["inactive", "security-info"]),
                on("dumpxml", &[]),
                on("dominfo", &[]),
                on("domstate", &["reason"]),
                on("domcontrol", &[]),
                on("domjobinfo", &[]),
                on("snapshot-list", &["topological", "name"]),
                on("snapshot-list", &["topological"]),
                on("snapshot-current", &["name"]),
            ])
            .await?;
        // virsh says the same of a domain that is not there as of a lookup that failed.
        if next.is_err() && self.has_lost(uuid).await? {
            return Ok(None);
        }
        let (next, info, state) = (next?, info?, state?);
        let (digest, next) = (hex::encode(Sha256::digest(&next)), Definition::parse(&next)?);
        // Failing an id, virsh tries the same text as a name.
        if next.uuid() != Some(uuid) {
            return Ok(None);
        }
        let (power, live) = (power_of(&state), Definition::parse(&live?)?);
        if power != Power::Stopped && live.run().is_none() {
            return Err(busy("the domain started while it was read"));
        }
        let (snapshots, times) = (snapshots?, times?);
        let busy = activity(&state, &control.unwrap_or_default(), &job.unwrap_or_default(), &live);
        Ok(Some(Domain {
            at: At { node: self.name.clone(), vm: uuid },
            next,
            digest,
            live: Some(live).filter(|_| power != Power::Stopped),
            power,
            busy,
            persistent: field(&info, "Persistent") == Some("yes"),
            autostart: field(&info, "Autostart") == Some("enable"),
            saved: field(&info, "Managed save") == Some("yes"),
            snapshot_times: names(&snapshots)
                .zip(names(&times))
                .filter_map(|(name, row)| Some((name.into(), time_in(row)?)))
                .collect(),
            snapshots: oldest_first(&snapshots, &times),
            current_snapshot: current.ok().map(|name| name.trim().into()),
        }))
    }

    /// Adds what lies outside its XML.
    pub async fn complete(&self, domain: Domain) -> Result<Vm, Fault> {
        let vm = self.look_around(domain).await?;
        let unpooled = vm.backings.iter().filter(|(_, it)| it.capacity.is_some() && it.volume.is_none());
        let unpooled: Vec<_> = unpooled.map(|(source, _)| source.clone()).collect();
        if self.refresh_pools_around(&unpooled).await? { self.look_around(vm.domain).await } else { Ok(vm) }
    }

    async fn look_around(&self, domain: Domain) -> Result<Vm, Fault> {
        let sources = domain.next.disks().filter_map(|disk| Some((disk.slot(), disk.source()?)));
        let sources: Vec<_> = sources.collect();
        let about_disks = sources.iter().flat_map(|(slot, source)| {
            let [pool, volume] = volume_queries(source);
            [pool, volume, Command::on("domblkinfo", domain.at.vm).with("device", slot)]
        });
        let mut answers = self.read(about_disks.collect()).await?.into_iter();

        let mut backings = BTreeMap::new();
        for (slot, source) in sources {
            let [pool, volume, info] = std::array::from_fn(|_| answers.next().expect("one for each command"));
            let volume = self.volume_in(&source, pool, volume).await?;
            // The guest's own disk is the authority, unless its slot still holds another.
            let is_this = domain
                .live
                .as_ref()
                .is_none_or(|live| live.disk(&slot).and_then(|it| it.source()).as_ref() == Some(&source));
            let seen = info.ok().filter(|_| is_this).and_then(|info| field(&info, "Capacity")?.parse().ok());
            let capacity = seen.or(volume.as_ref().map(|volume| volume.capacity));
            backings.insert(source, Backing { capacity, volume });
        }
        let others = domain
            .definitions()
            .flat_map(|it| it.drives())
            .filter(|drive| !drive.is_disk())
            .filter_map(|drive| drive.source());
        let others = others.chain(domain.next.notes().detached.into_iter().map(Source::Path));
        let others: Vec<_> = BTreeSet::from_iter(others)
            .into_iter()
            .filter(|it| !backings.contains_key(it) && !matches!(it, Source::Remote(_)))
            .collect();
        let volumes = self.volumes(&others).await?;
        backings.extend(
            others.into_iter().zip(volumes).filter_map(|(source, volume)| Some((source, volume?.into()))),
        );
        Ok(Vm {
            addresses: self.addresses(&domain).await?,
            filters: self.filters_in_use(&domain).await?,
            domain,
            backings,
        })
    }

    /// The daemon's, major and minor.
    pub async fn version(&self) -> Result<Option<(u32, u32)>, Fault> {
        let versions = self.ask(Command::new("version").flags(&["daemon"])).await?;
        let mut numbers = field(&versions, "Running against daemon").unwrap_or_default().split('.');
        Ok(numbers.next().and_then(|it| it.parse().ok()).zip(numbers.next().and_then(|it| it.parse().ok())))
    }

    pub async fn snapshot(&self, domain: &Domain, name: &str) -> Result<Option<Snapshot>, Fault> {
        let dump = Command::on("snapshot-dumpxml", domain.at.vm).with("snapshotname", name);
        let Some(text) = found(self.ask(dump).await)? else { return Ok(None) };
        let Some(mut snapshot) = Snapshot::parse(&text)? else { return Ok(None) };
        let sources: Vec<_> = snapshot.next.disks().filter_map(|disk| disk.source()).collect();
        let volumes = self.volumes(&sources).await?;
        snapshot.volumes =
            sources.into_iter().zip(volumes).filter_map(|(source, it)| Some((source, it?))).collect();
        Ok(Some(snapshot))
    }
}

/// What libvirt is doing to a domain, from `domstate`, `domcontrol`, `domjobinfo` and the live XML.
fn activity(state: &str, control: &str, job: &str, live: &Definition) -> Option<String> {
    // A long job leaves QEMU's monitor free, so `domcontrol` does not show it.
    let has_job = field(job, "Job type").is_some_and(|kind| ["Bounded", "Unbounded"].contains(&kind));
    if state.contains("starting up") {
        Some("libvirt is starting the domain".into())
    } else if has_job {
        let operation = field(job, "Operation").unwrap_or("unknown").to_lowercase();
        Some(format!("libvirt is running a job on the domain: {operation}"))
    } else if let Some(disk) = live.disks().find(|disk| disk.0.find("mirror").is_some()) {
        Some(format!("libvirt is running a block job on {}", disk.slot()))
    } else {
        let is_occupied = control.starts_with("occupied") || control.starts_with("background");
        is_occupied.then(|| "libvirt is in the middle of a call on the domain".into())
    }
}

/// Each row of `snapshot-list` ends with the date, the time, the zone and the state.
fn time_in(row: &str) -> Option<Timestamp> {
    let [.., date, time, zone, _] = row.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    format!("{date}T{time}{zone}").parse().ok()
}

/// Times are in whole seconds, so within one the order of descent decides.
fn oldest_first(parents_first: &str, table: &str) -> Vec<String> {
    // One that is newer than the table comes last.
    let times =
        names(table).map(time_in).chain(std::iter::repeat(None)).map(|time| time.unwrap_or(Timestamp::MAX));
    let mut snapshots: Vec<_> = times.zip(names(parents_first)).collect();
    snapshots.sort_by_key(|(time, _)| *time);
    snapshots.into_iter().map(|(_, name)| name.into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snapshots_on_different_branches_are_ordered_by_time() {
        let table = " root    2026-01-01 09:00:00 +0000   running
 new one   2026-01-03 08:00:00 +0000   shutoff
 old     2026-01-02 10:00:00 +0000   running\n";
        assert_eq!(oldest_first("root\nnew one\nold\n", table), ["root", "old", "new one"]);
    }
}
