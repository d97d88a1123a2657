//! Taking, deleting and going back to backups.

use std::collections::BTreeMap;

use vmjobs_engine::{Ownership, Plan, Planned, Request, change};
use vmjobs_schemas::{
    Code, Failure, Power, Thing, ThingKind, VmSpec,
    spec::{DiskFile, DiskFormat, libvirt::LibvirtSpec},
};

use super::remove::{own_volume, spared};
use crate::libvirt::{
    fields::{Draft, disks},
    model::{
        At, Format, Seen, Step, Vm, Volume, Write,
        archive::{self, Manifest},
        seed,
        xml::Paths,
    },
};

/// QEMU writes the disks that it has open, all as of one moment. The others are copied.
pub fn take(
    vm: &Vm,
    seen: &Seen,
    storage: Option<&str>,
    request: &Request<'_, Step>,
) -> Result<Plan<Step>, Failure> {
    let (domain, site) = (&vm.domain, &seen.site);
    let (at, pool) = (&domain.at, storage.unwrap_or(&site.default_pool));
    domain.require_settled()?;
    let stem = archive::stem(at.vm, request.started, request.marker);
    let place = |ending: &str, capacity| {
        let missing = || {
            Failure::new(
                Code::NotFound,
                format_args!(
                    "params.storage: {} has no active pool `{pool}` of type dir, fs or netfs",
                    at.node
                ),
            )
        };
        site.volume(pool, &format!("{stem}.{ending}"), capacity).ok_or_else(missing)
    };
    let (mut plan, mut targets, mut bytes) = (Plan::default(), BTreeMap::new(), 0_u64);
    for (drive, ending) in domain.next.drives().filter_map(|drive| Some((drive, archive::ending(drive)?))) {
        let (slot, backing) = (drive.slot(), vm.backing(drive));
        let is_open = domain
            .live
            .as_ref()
            .and_then(|live| live.disk(&slot))
            .is_some_and(|it| it.source() == drive.source());
        let from = backing.volume.as_ref().filter(|_| !is_open).map(|volume| volume.path.clone());
        if !is_open {
            vm.require_copyable(drive)?;
        }
        let capacity = match backing.capacity {
            _ if drive.is_encrypted() => {
                return Err(domain.unfit(format_args!("has `{slot}` encrypted, and its backup would not be")));
            }
            Some(capacity) if is_open || from.is_some() => capacity,
            _ => {
                return Err(domain.unfit(format_args!(
                    "has `{slot}` outside any pool, where only a running guest can read it"
                )));
            }
        };
        let (copy, format) =
            (place(&ending, capacity)?, if drive.is_seed() { Format::Raw } else { Format::Qcow2 });
        bytes = bytes.saturating_add(backing.volume.map_or(capacity, |volume| volume.allocation));
        let what = if drive.is_seed() { "the cloud-init seed" } else { &slot };
        plan.push(at.plan_volume(
            &copy,
            format,
            from,
            format!("{} {what} in {pool}", if is_open { "make room for" } else { "copy" }),
        ));
        targets.extend(is_open.then_some((slot, copy.path)));
    }
    if !domain.next.disks().any(|disk| archive::ending(disk).is_some()) {
        return Err(domain.unfit("has no disk that a backup would hold"));
    }
    // What it has copied so far is no longer free.
    if let Some(why) = site.lack_of_room(pool, bytes).filter(|_| request.done.is_empty()) {
        return Err(Failure::new(Code::NoCapacity, format_args!("params.storage: {why}")));
    }
    if !targets.is_empty() {
        let agent = domain.live.as_ref().and_then(|live| live.agent()?.value("target/@state"));
        let freeze = domain.power == Power::Running && agent.as_deref() == Some("connected");
        plan.push(at.plan(Write::Backup { targets, freeze, modified: None }, format!("back up to {pool}")));
    }
    let filters = vm.filters.iter().map(|(name, filter)| (name.clone(), filter.to_xml(name))).collect();
    let text = serde_json::json!(Manifest { xml: domain.next.0.to_xml(), filters }).to_string();
    if text.len() as u64 > archive::MANIFEST_BYTES {
        return Err(domain.unfit("has a definition that is too large to back up"));
    }
    let manifest = place(archive::MANIFEST, archive::MANIFEST_BYTES)?;
    plan.push(at.plan_volume(&manifest, Format::Raw, None, "make room for the definition".into()));
    plan.push(at.plan(Write::FillManifest { path: manifest.path, text }, "copy the definition"));
    let has_state = domain.next.0.find("devices/tpm").or(domain.next.0.find("os/nvram")).is_some();
    plan.push(Planned {
        remark: has_state
            .then(|| "without the UEFI variables and the TPM's keys, which libvirt does not give out".into()),
        ..at.plan_volume(&place(archive::DONE, 1)?, Format::Raw, None, "mark the backup as whole".into())
    });
    Ok(plan)
}

/// Its mark goes first, so that what is left of it is never taken for whole.
pub fn delete(name: &str, seen: &Seen) -> Plan<Step> {
    let Some(archive) = seen.backups.iter().find(|it| it.backup.info.name == name) else {
        return Plan::default();
    };
    let at = At { node: archive.node.clone(), vm: archive.vm };
    let mut volumes: Vec<_> = archive.volumes.iter().collect();
    volumes.sort_by_key(|(ending, _)| *ending != archive::DONE);
    let step = |(ending, volume): (&String, &Volume)| {
        let step =
            at.plan(Write::DeleteVolume { path: volume.path.clone() }, format!("delete {name}.{ending}"));
        step.destroying(Thing::new(ThingKind::Backup, name), Ownership::Sole)
    };
    volumes.into_iter().map(step).collect()
}

/// The disks are copied to new volumes, and one definition then takes the VM from the old ones to those.
pub fn restore(
    vm: &Vm,
    seen: &Seen,
    storage: Option<&str>,
    request: &Request<'_, Step>,
) -> Result<Plan<Step>, Failure> {
    let unread = Failure::new(Code::NotFound, "params.backup: it was not looked for");
    let (domain, (name, saved)) = (&vm.domain, seen.restored.clone().unwrap_or(Err(unread))?);
    domain.require_settled()?;
    if !domain.snapshots.is_empty() {
        return Err(domain.unfit(
            "has snapshots, which live in its disks; delete them, or restore it as a new VM with params.from",
        ));
    }
    if saved.domain.at.node != domain.at.node {
        let why = format_args!(
            "is not on {}, which has {name}; migrate it, or restore it as a new VM with params.from",
            saved.domain.at.node
        );
        return Err(domain.unfit(why));
    }
    let raw = saved.domain.next.disks().filter(|disk| disk.is_raw());
    let disks = raw.map(|disk| (disk.slot(), DiskFile { format: Some(DiskFormat::Raw) })).collect();
    let formats =
        VmSpec { libvirt: Some(LibvirtSpec { disks, ..LibvirtSpec::default() }), ..VmSpec::default() };
    let (mut draft, mut plan) = (Draft::of(vm, seen, &formats, request.marker), Plan::default());
    draft.definition = saved.domain.next.clone();
    draft.definition.0.set("name", domain.next.name());
    draft.definition.set_labels(&domain.next.labels());
    draft.definition.set_description(domain.next.description().as_deref());
    if let Some(why) = saved.domain.next.nics().iter().find_map(|nic| seen.site.lack_of_link(nic)) {
        return Err(domain.unfit(format_args!("would not start as it was: {why}")));
    }
    let mut moved = BTreeMap::new();
    for drive in saved.domain.next.drives().filter(|drive| archive::ending(*drive).is_some()) {
        let (slot, from, old) = (
            drive.slot(),
            saved.backing(drive).volume,
            drive.source().map(|it| it.name()).unwrap_or_default(),
        );
        let today = domain.next.disk(&slot).and_then(|disk| vm.backing(disk).volume);
        let pool = storage
            .or(today.as_ref().map(|it| it.pool.as_str()).filter(|pool| seen.site.pools.contains_key(*pool)))
            .unwrap_or(draft.pool);
        if drive.is_seed() {
            let copy = draft.place(
                "params.storage",
                pool,
                &seed::name_of_copy(&old, request.marker),
                seed::BYTES,
            )?;
            draft.seed.push(draft.at.plan_volume(
                &copy,
                Format::Raw,
                from.map(|it| it.path),
                "copy the cloud-init seed".into(),
            ));
            draft
                .definition
                .drive_mut(&slot)
                .into_iter()
                .for_each(|disk| disk.set("source/@file", &copy.path));
        } else {
            disks::give_new_volume(&mut draft, &slot, pool, from.as_ref(), 0)?;
            moved.extend(
                draft.definition.disk(&slot).and_then(|disk| disk.source()).map(|new| (old, new.name())),
            );
        }
    }
    if domain.live.is_some() {
        return Ok(Plan::needs_stopped());
    }
    let mut detached = domain.next.notes().detached;
    for disk in domain.next.disks().filter(|disk| disk.is_private()) {
        match own_volume(vm, disk) {
            Some(Ok(path)) if saved.domain.next.disk(&disk.slot()).and_then(archive::ending).is_some() => {
                draft.replaced.push(path)
            }
            Some(Ok(path)) => {
                plan.spared.push(spared(&path, "the backup does not have it, so it is detached"));
                detached.insert(path);
            }
            other => plan.spared.extend(other.and_then(Result::err)),
        }
    }
    draft.definition.note(|notes| {
        notes.detached = detached;
        notes.chores.iter_mut().for_each(|chores| chores.follow(&moved));
    });
    let define = draft.define(None).changing_unseen([change("backup", (), name)]);
    plan.steps = draft.seed.into_iter().chain(draft.volumes).chain([define]).collect();
    Ok(plan)
}
