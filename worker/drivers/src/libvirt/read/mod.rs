//! Finds the VM among the hosts, and reads what the ops to come will need. It changes no domain and no volume,
//! though it may have libvirt reread a pool.

use vmjobs_engine::Backups;

use super::model::{Source, Vm};
mod addresses;
mod allocation;
mod backups;
mod destination;
mod domain;
mod filters;
mod hosts;
mod inventory;
mod seeds;
mod site;
mod storage;
mod survey;
mod whereabouts;

use vmjobs_engine::{Fault, Locator, Migration, Needs, lives_on};
use vmjobs_schemas::{Code, Failure, Patch, VmSpec};

pub use self::{
    allocation::allocation,
    inventory::inventory,
    survey::{provenance, survey},
    whereabouts::whereabouts,
};
use self::{site::Wanted, survey::survey_names};
use crate::libvirt::{
    client::{Host, Target},
    model::{Domain, Seen, seed, volume},
};

pub async fn read(target: &Target, locator: &Locator<'_>, needs: &Needs<'_>) -> Result<Seen, Fault> {
    let (pinned, mut seen) = (locator.pin.and_then(|pin| pin.id.parse().ok()), Seen::default());
    if let Some(domain) = hosts::find(target, locator.name, pinned).await? {
        let host = target.host(&domain.at.node)?;
        // Before the VM's own volumes are looked up, since it has the pools reread.
        if needs.destroys_disks() {
            seen.survey = survey(target, &domain.at).await?;
        } else if may_retire_a_seed(&domain, needs) {
            seen.survey = survey_names(target, &domain.at).await?;
        }
        if let Some(name) = needs.rollback.filter(|name| domain.snapshots.iter().any(|it| it == name)) {
            seen.snapshot = host.snapshot(&domain, name).await?;
        }
        if let Some(migration) = needs.migration.filter(|it| it.placement.node != Some(&host.name)) {
            read_for_migration(target, &migration, &domain, &mut seen).await?;
        }
        if needs.snapshots && domain.has_raw_variables() {
            seen.version = host.version().await?;
        }
        if needs.guest {
            seen.agent = host.agent_answers(&domain).await?;
        }
        if needs.usage && domain.live.is_some() {
            seen.usage = Some(Box::new(host.usage(domain.at.vm).await?));
        }
        if needs.deletion.is_some() || needs.migration.is_some() {
            seen.filters = host.filters_of(domain.at.vm).await?;
        }
        let mut vm = host.complete(domain).await?;
        Box::pin(read_for_copies(target, needs, &vm, &mut seen)).await?;
        // A rebuild relies on the survey only once its new disk is in place.
        if needs.deletion.is_some()
            || needs.deletes_disk
            || needs.migration.is_some()
            || vm.disks_made_by(needs.marker).next().is_some()
        {
            vm.domain.busy = vm.domain.busy.take().or(seen.survey.outdated.clone());
        }
        seen.vm = Some(vm);
    } else if let Some(uid) = needs.deleted_uid
        && let Ok(uuid) = uid.parse()
        && let Some(renamed) = hosts::find(target, uid, Some(uuid)).await?
    {
        return Err(lives_on(renamed.next.name()).into());
    } else if let Some((wanted, vm)) = needs.backups.zip(locator.name.parse().ok()) {
        (seen.backups, seen.deleted) =
            (backups::archives(target, wanted, vm, None, needs.marker).await?, Some(vm));
    }
    // A restore that is still to come has read the site for itself, and a rehearsal of what follows it needs no more.
    if let Some(spec) = needs.spec.filter(|_| seen.restored.is_none()) {
        read_for_spec(target, needs, spec.vm(), &mut seen).await?;
    }
    Ok(seen)
}

/// Whether the job has replaced or removed the VM's seed, or is a dry run that may say so.
fn may_retire_a_seed(domain: &Domain, needs: &Needs<'_>) -> bool {
    let Some(spec) = needs.spec.map(|spec| spec.vm()).filter(|_| domain.at.vm != needs.marker) else {
        return false;
    };
    match domain.next.seed() {
        Some(_) if needs.dry_run => {
            !spec.cloud_init.is_absent() || !spec.nics.is_empty() || !spec.disks.is_empty()
        }
        Some(path) => seed::instance(&path).ends_with(&volume::tag(needs.marker)),
        None => needs.is_certain && spec.cloud_init == Patch::Null,
    }
}

/// For a job that copies the VM's disks into a backup, out of one, or to another pool.
async fn read_for_copies(target: &Target, needs: &Needs<'_>, vm: &Vm, seen: &mut Seen) -> Result<(), Fault> {
    let (at, host) = (&vm.domain.at, target.host(&vm.domain.at.node)?);
    if let Some(wanted) = needs.backups {
        seen.backups = backups::archives(target, wanted, at.vm, Some(&at.node), needs.marker).await?;
    }
    let (mut copied, unchanged) = (vm.clone(), VmSpec::default());
    let storage = match (needs.backups, needs.restoration) {
        (Some(Backups::Beside(storage)), _) => storage,
        (Some(_), Some(asked)) => {
            let saved = match Backups::choose(asked.backup, &seen.backups) {
                Ok(archive) => {
                    let saved = target.host(&archive.node)?.open(archive).await?;
                    needs
                        .check_backup(&saved.domain.next.labels())
                        .map(|()| (archive.backup.info.name.clone(), saved))
                }
                Err(refusal) => Err(refusal),
            };
            if let Ok((_, saved)) = seen.restored.insert(saved) {
                copied.domain.next = saved.domain.next.clone();
            }
            asked.storage
        }
        _ if needs.disk_storage.is_some() => needs.disk_storage,
        _ => return Ok(()),
    };
    let spec = needs.spec.map_or(&unchanged, |spec| spec.vm());
    seen.site = host
        .site(
            &target.pool,
            &Wanted { spec, origin: Some(&copied), makes_boot_disk: true, storage, reverting: false },
        )
        .await?;
    Ok(())
}

async fn read_for_migration(
    target: &Target,
    migration: &Migration<'_>,
    domain: &Domain,
    seen: &mut Seen,
) -> Result<(), Fault> {
    let host = target.host(&domain.at.node)?;
    let to = match hosts::roomiest(target, migration.placement, Some(&host.name), domain.next.max_memory())
        .await
    {
        Ok(to) => to,
        Err(refusal) => {
            seen.unshared = Some(Err(refusal));
            return Ok(());
        }
    };
    let unshared = host.unshared_with(to, domain).await?;
    seen.site = to.site_for(domain, &unshared, migration.storage.as_slice()).await?;
    if !unshared.is_empty() && domain.live.is_some() {
        seen.survey = survey(target, &domain.at).await?;
    }
    seen.unshared = Some(Ok(unshared));
    Ok(())
}

async fn read_for_spec(
    target: &Target,
    needs: &Needs<'_>,
    spec: &VmSpec,
    seen: &mut Seen,
) -> Result<(), Fault> {
    let new_vm = needs.new_vm.filter(|new| new.begun || seen.vm.is_none());
    let source = new_vm.and_then(|new| new.source);
    if let Some((from, name)) = source.and_then(|source| Some((source.vm, source.backup?))) {
        let archive = backups::of_source(target, from, name).await?;
        let host = target.host(&archive.node)?;
        let saved = seen.source.insert(host.open(&archive).await?).clone();
        needs.check_backup(&saved.domain.next.labels())?;
        seen.foreign_seeds = host.foreign_seeds(&saved.domain.next).await?;
        seen.restored = Some(Ok((archive.backup.info.name, saved)));
    } else if let Some(source) = source
        && let Some(domain) = hosts::find(target, source.vm, None).await?
    {
        let host = target.host(&domain.at.node)?;
        let source = seen.source.insert(host.complete(domain).await?);
        seen.foreign_seeds = host.foreign_seeds(&source.domain.next).await?;
    }
    let host = match (seen.vm.as_ref().or(seen.source.as_ref()), new_vm) {
        (Some(vm), _) => target.host(&vm.domain.at.node)?,
        (None, Some(new)) if source.is_none() => {
            hosts::roomiest(target, new.placement, None, spec.memory.value().map_or(0, |size| size.bytes()))
                .await?
        }
        (None, _) => return Ok(()),
    };
    let wanted = Wanted {
        spec,
        origin: if new_vm.is_some() { seen.source.as_ref() } else { seen.vm.as_ref() },
        makes_boot_disk: new_vm.is_some() || needs.boot_disk.is_some(),
        storage: source.and_then(|source| source.storage),
        reverting: needs.reverting,
    };
    seen.site = host.site(&target.pool, &wanted).await?;
    // A clone's seed is made anew, and so is one that goes by a MAC address or a boot disk that changes.
    if source.is_some() || needs.boot_disk.is_some() || !spec.cloud_init.is_absent() || !spec.nics.is_empty()
    {
        read_seeds(host, seen).await?;
    }
    Ok(())
}

async fn read_seeds(host: &Host, seen: &mut Seen) -> Result<(), Fault> {
    // The seed of a VM in a backup is at another path than its definition says.
    let place = |vm: &Vm| {
        let path = vm.domain.next.seed()?;
        let volume = vm.backings.get(&Source::Path(path.clone())).and_then(|it| it.volume.clone());
        Some((volume.map_or(path.clone(), |volume| volume.path), path))
    };
    for (place, path) in Vec::from_iter(seen.vm.iter().chain(&seen.source).filter_map(place)) {
        let Some(image) = host.download(&place).await? else { continue };
        let unreadable =
            |cause| Failure::new(Code::InvalidState, format_args!("cannot read {path}: {cause}"));
        let settings = seed::settings_in(image).map_err(unreadable);
        seen.seeds.insert(path, settings);
    }
    Ok(())
}
