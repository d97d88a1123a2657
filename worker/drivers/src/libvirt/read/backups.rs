//! Finding a VM's backups, and the VM that is in one.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use uuid::Uuid;
use vmjobs_engine::{Backup, Backups, Fault};
use vmjobs_schemas::{BackupInfo, Code, Failure};

use super::{
    hosts,
    survey::{refresh_pools, survey_names},
};
use crate::libvirt::{
    client::{Host, Target},
    model::{
        Archive, At, Definition, Domain, Filter, Source, Survey, Vm,
        archive::{self, Manifest},
        volume,
    },
};

/// Oldest first. `home` is the VM's host, which is the one to ask about a pool that several have.
pub async fn archives(
    target: &Target,
    wanted: Backups<'_>,
    vm: Uuid,
    home: Option<&str>,
    marker: Uuid,
) -> Result<Vec<Archive>, Fault> {
    let is_home = |host: &Host| Some(host.name.as_str()) == home;
    let mut hosts: Vec<_> =
        target.hosts.iter().filter(|host| is_home(host) || !matches!(wanted, Backups::Beside(_))).collect();
    hosts.sort_by_key(|host| !is_home(host));
    let mut archives = try_join_all(hosts.into_iter().map(|host| host.archives(vm, marker))).await?.concat();
    archives.retain(|archive| match wanted {
        Backups::Beside(pool) => archive.backup.info.storage == pool.unwrap_or(&target.pool),
        Backups::Named(name) => archive.backup.info.name == name,
        Backups::All => true,
    });
    archives.sort_by_key(|it| (it.backup.info.taken_at, it.backup.info.name.clone()));
    archives.dedup_by_key(|it| it.backup.info.name.clone());
    if let Some(first) = archives.first() {
        // Somebody may have attached one, to get a file out of it, perhaps on a host that does not answer.
        let Survey { claims, is_whole, .. } =
            survey_names(target, &At { node: first.node.clone(), vm: Uuid::nil() }).await?;
        for Archive { backup, volumes, .. } in &mut archives {
            backup.info.protected = !is_whole
                || volumes
                    .values()
                    .any(|it| claims.iter().any(|claim| volume::file_name(&claim.file.path) == it.name));
        }
    }
    Ok(archives)
}

/// The backup that a new VM is made from. `from` may be the UUID of a VM that is deleted.
pub async fn of_source(target: &Target, from: &str, name: &str) -> Result<Archive, Fault> {
    let at = hosts::find(target, from, None).await?.map(|domain| domain.at);
    let missing = || {
        Failure::new(
            Code::NotFound,
            format_args!("params.from: there is no {from}; give the uid of a VM that is deleted"),
        )
    };
    let vm = at.as_ref().map(|at| at.vm).or(from.parse().ok()).ok_or_else(missing)?;
    let archives =
        archives(target, Backups::to_find(name), vm, at.as_ref().map(|at| at.node.as_str()), Uuid::nil())
            .await?;
    Ok(Backups::choose(name, &archives)?.clone())
}

impl Host {
    async fn archives(&self, vm: Uuid, marker: Uuid) -> Result<Vec<Archive>, Fault> {
        // Another host may have written to a pool that they share.
        refresh_pools(self).await?;
        let is_of_vm = |source: &Source| matches!(source, Source::Volume { name, .. } if name.starts_with(&archive::prefix(vm)));
        let sources: Vec<_> = self.list_volumes().await?.into_keys().filter(is_of_vm).collect();
        let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
        for volume in self.volumes(&sources).await?.into_iter().flatten() {
            let Some((stem, ending)) = volume.name.split_once('.') else { continue };
            groups
                .entry((volume.pool.clone(), stem.to_owned()))
                .or_default()
                .insert(ending.to_owned(), volume.clone());
        }
        let archives = groups.into_iter().filter_map(|((pool, stem), volumes)| {
            let info = BackupInfo {
                name: format!("{pool}/{stem}"),
                storage: pool,
                taken_at: archive::time_in(&stem, vm)?,
                bytes: Some(volumes.values().map(|it| it.allocation).fold(0, u64::saturating_add)),
                usable: volumes.contains_key(archive::DONE) && volumes.contains_key(archive::MANIFEST),
                ours: true,
                protected: false,
            };
            Some(Archive {
                backup: Backup { info, is_new: stem.ends_with(&volume::tag(marker)) },
                vm,
                node: self.name.clone(),
                volumes,
            })
        });
        Ok(archives.collect())
    }

    /// The VM as it was, with the backup's volumes behind its drives.
    pub async fn open(&self, archive: &Archive) -> Result<Vm, Fault> {
        let damaged = |what: &str| {
            Failure::new(
                Code::InvalidState,
                format_args!("params.backup: {} has lost its {what}", archive.backup.info.name),
            )
        };
        let volume = |ending: &str| archive.volumes.get(ending).ok_or_else(|| damaged(ending));
        let bytes = self.download(&volume(archive::MANIFEST)?.path).await?.unwrap_or_default();
        let manifest: Manifest = serde_json::from_slice(&bytes).map_err(|_| damaged("definition"))?;
        let next = Definition::parse(&manifest.xml)?;
        let mut backings = BTreeMap::new();
        for (source, ending) in next.drives().filter_map(|drive| drive.source().zip(archive::ending(drive))) {
            backings.insert(source, volume(&ending)?.clone().into());
        }
        let filters = manifest
            .filters
            .into_iter()
            .map(|(name, xml)| Ok((name, Filter::parse(&xml)?)))
            .collect::<Result<_, Failure>>()?;
        let domain = Domain::stopped(At { node: self.name.clone(), vm: archive.vm }, next, String::new());
        Ok(Vm { domain, backings, addresses: Vec::new(), filters })
    }
}
