//! What a read should show after each write. A guest is expected to do as it is asked.

use jiff::Timestamp;
use vmjobs_engine::Backup;
use vmjobs_schemas::{BackupInfo, Power};

use super::model::{
    Archive, At, DEFAULT_CPU, Definition, Device, Domain, Filter, Seen, Snapshot, Source, Step, Vm, Volume,
    Write, archive, in_place_of, point_at,
    xml::{Element, Paths},
};

pub fn predict(step: &Step, seen: &mut Seen) {
    match &step.write {
        Write::Define { xml, stamp, .. } => {
            // It was written from a tree, so it parses.
            if let Ok(next) = Definition::parse(xml) {
                define(step, next, stamp, seen);
            }
        }
        Write::FillSeed { path, seed } => seen.seeds.extend(seed.settings().map(|it| (path.clone(), Ok(it)))),
        Write::CreateVolume { pool, name, capacity, .. } if seen.vm.is_none() => {
            seen.unattached.extend(seen.site.volume(pool, name, *capacity));
        }
        Write::GrowVolume { path, size } => {
            seen.unattached.iter_mut().filter(|it| it.path == *path).for_each(|it| it.capacity = *size);
        }
        Write::DeleteVolume { path } => {
            seen.survey.volumes.retain(|volume| volume.path != *path);
            seen.backups
                .iter_mut()
                .for_each(|archive| archive.volumes.retain(|_, volume| volume.path != *path));
            seen.backups.retain(|archive| !archive.volumes.is_empty());
        }
        Write::CreateVolume { pool, name, .. } if name.starts_with(archive::PREFIX) => {
            let is_last = name.split_once('.').is_some_and(|(_, ending)| ending == archive::DONE);
            seen.backups.extend(is_last.then(|| new_backup(step, pool)));
        }
        Write::DefineFilter { name, xml } => {
            let filters = seen.vm.as_mut().map_or(&mut seen.filters, |vm| &mut vm.filters);
            filters.extend(Filter::parse(xml).map(|filter| (name.clone(), filter)));
        }
        Write::RemoveFilter { name, .. } => drop(seen.filters.remove(name)),
        Write::Undefine { .. } => seen.vm = None,
        Write::PowerOff { .. } => drop(seen.vm.take_if(|vm| !vm.domain.persistent)),
        _ => {}
    }
    let Some(vm) = &mut seen.vm else { return };
    match &step.write {
        Write::CreateVolume { pool, name, capacity, .. } => {
            let volume = seen.site.volume(pool, name, *capacity);
            vm.backings.extend(volume.map(|volume| (Source::Path(volume.path.clone()), volume.into())));
        }
        Write::GrowVolume { path, size } => {
            vm.backings.values_mut().filter(|it| it.is_at(path)).for_each(|it| it.capacity = Some(*size));
        }
        Write::DeleteVolume { path } => vm.backings.retain(|_, backing| !backing.is_at(path)),
        Write::Pivot { slot, path, .. } => {
            for definition in vm.domain.live.iter_mut().chain([&mut vm.domain.next]) {
                let format = definition.disk(slot).map_or("raw", |disk| disk.format().name());
                definition.drive_mut(slot).into_iter().for_each(|disk| point_at(disk, path, format));
            }
        }
        Write::GrowDisk { slot, size } => resize(vm, slot, *size),
        Write::Rollback { name, .. } => {
            vm.domain.current_snapshot = Some(name.clone());
            seen.snapshot.iter().for_each(|snapshot| roll_back(vm, snapshot));
        }
        write => on_domain(write, &mut vm.domain),
    }
}

fn define(step: &Step, mut next: Definition, stamp: &str, seen: &mut Seen) {
    let arch = next.0.value("os/type/@arch").or_else(|| seen.site.capabilities.as_ref()?.value("arch"));
    if next.cpu_model().is_none() && arch.as_deref() == Some("x86_64") {
        next.0.set("cpu/model", DEFAULT_CPU);
    }
    // One may be in a CD drive now.
    let images = seen.site.images.values().map(|it| (Source::Path(it.path.clone()), it.clone().into()));
    if let Some(vm) = &mut seen.vm {
        vm.backings.extend(images);
        (vm.domain.next, vm.domain.digest) = (next, stamp.into());
        return;
    }
    let domain = Domain::stopped(At { node: step.node.clone(), vm: step.vm }, next, stamp.into());
    // A clone shares its source's read-only disks.
    let mut backings = seen.source.as_ref().map(|source| source.backings.clone()).unwrap_or_default();
    backings.extend(seen.unattached.drain(..).map(|it| (Source::Path(it.path.clone()), it.into())));
    backings.extend(images);
    seen.vm =
        Some(Vm { domain, backings, addresses: Vec::new(), filters: std::mem::take(&mut seen.filters) });
}

fn new_backup(step: &Step, pool: &str) -> Archive {
    let info = BackupInfo {
        name: format!("{pool}/(new)"),
        storage: pool.into(),
        taken_at: Timestamp::MAX,
        bytes: None,
        usable: true,
        ours: true,
        protected: false,
    };
    let volumes = [(archive::DONE.to_owned(), Volume::default())].into();
    Archive { backup: Backup { info, is_new: true }, vm: step.vm, node: step.node.clone(), volumes }
}

fn on_domain(write: &Write, domain: &mut Domain) {
    match write {
        Write::SetLabels { labels, .. } => domain.next.set_labels(labels),
        Write::SetDescription { text, .. } => domain.next.set_description(Some(text)),
        Write::SetAutostart { on } => domain.autostart = *on,
        Write::Start => {
            (domain.power, domain.live, domain.saved) = (Power::Running, Some(domain.next.clone()), false);
        }
        Write::Shutdown { .. } | Write::PowerOff { .. } => {
            (domain.power, domain.live) = (Power::Stopped, None)
        }
        Write::Pause => domain.power = Power::Paused,
        Write::Resume => domain.power = Power::Running,
        Write::Snapshot { name, .. } => {
            domain.snapshots.push(name.clone());
            domain.current_snapshot = Some(name.clone());
        }
        Write::DeleteSnapshot { name } => domain.snapshots.retain(|other| other != name),
        Write::Migrate { to, moved, .. } => {
            (domain.at.node, domain.autostart) = (to.clone(), false);
            domain.live.iter_mut().chain([&mut domain.next]).for_each(|it| it.move_files(moved));
        }
        write => domain.live.iter_mut().for_each(|live| on_guest(write, live, &domain.next)),
    }
}

fn on_guest(write: &Write, live: &mut Definition, next: &Definition) {
    let device = match write {
        Write::SetMemory { size } => return live.0.set("currentMemory", size / 1024),
        Write::SetOnlineCpus { count } => return live.0.set("vcpu/@current", count),
        Write::Plug { device, .. } | Write::Unplug { device, .. } => device.clone(),
        Write::Relink { mac, .. } => Device::Nic(mac.clone()),
        Write::SetLimits { slot, .. } | Write::ChangeMedium { slot, .. } => {
            let wanted = next.drives().find(|drive| drive.slot() == *slot);
            return live
                .drive_mut(slot)
                .zip(wanted)
                .into_iter()
                .for_each(|(drive, wanted)| *drive = in_place_of(drive, wanted.0));
        }
        _ => return,
    };
    let (old, new) = (live.device(&device).cloned(), next.device(&device).cloned());
    // QEMU plugs nothing into these buses while it runs, so libvirt will refuse.
    let is_fixed = |it: &Element| matches!(it.value("target/@bus").as_deref(), Some("sata" | "ide"));
    if !old.iter().chain(&new).any(is_fixed) {
        let devices = live.0.entry("devices");
        devices.remove(|it| Some(it) == old.as_ref());
        new.into_iter()
            .for_each(|it| devices.push(old.as_ref().map_or(it.clone(), |old| in_place_of(old, &it))));
    }
}

fn roll_back(vm: &mut Vm, snapshot: &Snapshot) {
    let Snapshot { power, next, live, sizes, volumes } = snapshot.clone();
    (vm.domain.power, vm.domain.next, vm.domain.live) = (power, next, live);
    for (source, volume) in volumes {
        vm.backings.entry(source).or_insert_with(|| volume.into());
    }
    sizes.iter().for_each(|(slot, size)| resize(vm, slot, *size));
}

fn resize(vm: &mut Vm, slot: &str, size: u64) {
    if let Some(source) = vm.domain.next.disk(slot).and_then(|disk| disk.source()) {
        vm.backings.entry(source).or_default().capacity = Some(size);
    }
}
