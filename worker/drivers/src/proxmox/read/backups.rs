//! Finding a VM's backups, and making sure that they are not those of an earlier VM with its id.

use std::{collections::BTreeSet, time::Instant};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use uuid::Uuid;
use vmjobs_engine::{Backup, Backups, Fault, Needs, Source};
use vmjobs_schemas::{BackupInfo, Code, Failure};

use super::{Cluster, deferred, missing};
use crate::proxmox::{
    client::{Client, Storage, Volume},
    fields::labels,
    model::{Archive, Config, Original, Seen, Vm},
};

/// To tell whose another tool's backup is takes a call, in which the node opens it.
const MOST_OF_OTHERS: usize = 100;
const CALLS_AT_ONCE: usize = 4;

/// Whose backups are looked for.
#[derive(Clone, Copy)]
struct Whose<'a> {
    uid: &'a str,
    /// `None` if it is deleted.
    vm: Option<&'a Vm>,
}

impl Cluster {
    pub(super) async fn read_backups(
        &self,
        wanted: Backups<'_>,
        vm: &Vm,
        needs: &Needs<'_>,
        seen: &mut Seen,
    ) -> Result<(), Fault> {
        let storages = self.client.storages().await?;
        if let Backups::Beside(named) = wanted {
            seen.backup_storage = Some(backup_storage(named, &vm.node, &storages));
            seen.privileges = deferred(self.client.privileges().await)?.ok();
        }
        if let Some(uid) = vm.uid() {
            let wanted = if seen.backup_storage.is_some() {
                Backups::Beside(seen.backup_storage().ok())
            } else {
                wanted
            };
            seen.backups = self.archives(wanted, Whose { uid: &uid, vm: Some(vm) }, &storages, needs).await?;
        }
        let Some(asked) = needs.restoration else { return Ok(()) };
        let restored = deferred(self.open(asked.backup, &seen.backups, needs).await)?;
        let had = restored.iter().flat_map(|(_, saved)| saved.storages());
        missing::storages(&self.client, &vm.node, had.chain(asked.storage.map(String::from)).collect(), seen)
            .await?;
        seen.restored = Some(restored);
        Ok(())
    }

    /// For a job that spells the uid of a VM which is deleted.
    pub(super) async fn read_backups_left(
        &self,
        wanted: Backups<'_>,
        uid: &str,
        needs: &Needs<'_>,
        seen: &mut Seen,
    ) -> Result<(), Fault> {
        let storages = self.client.storages().await?;
        seen.backups = self.archives(wanted, Whose { uid, vm: None }, &storages, needs).await?;
        seen.deleted = Some(uid.into());
        Ok(())
    }

    pub(super) async fn original_in_backup(
        &self,
        source: Source<'_>,
        name: &str,
        storages: &[Storage],
        needs: &Needs<'_>,
        began: Instant,
    ) -> Result<Original, Fault> {
        let vm = self.directory.find(&self.client, "params.from", source.vm, began).await?;
        let uid = match &vm {
            Some(vm) => vm.uid().unwrap_or_default(),
            None if Uuid::try_parse(source.vm).is_ok() => source.vm.to_owned(),
            None => {
                let why = format_args!(
                    "params.from: {} does not exist; give the uid of a VM that is deleted",
                    source.vm
                );
                return Err(Failure::new(Code::NotFound, why).into());
            }
        };
        let archives = self
            .archives(Backups::to_find(name), Whose { uid: &uid, vm: vm.as_ref() }, storages, needs)
            .await?;
        let (archive, config) = self.open(name, &archives, needs).await?;
        let volume = Some(archive.volume().to_owned());
        Ok(Original {
            id: archive.vm,
            node: archive.node,
            config,
            is_template: false,
            full: true,
            is_shared: archive.is_shared,
            archive: volume,
        })
    }

    async fn open(
        &self,
        name: &str,
        archives: &[Archive],
        needs: &Needs<'_>,
    ) -> Result<(Archive, Config), Fault> {
        let archive = Backups::choose(name, archives)?.clone();
        let config = Config::of_backup(&self.client.backup_config(&archive.node, archive.volume()).await?);
        needs.check_backup(&labels::shown(config.get("tags")))?;
        Ok((archive, config))
    }

    /// Oldest first.
    async fn archives(
        &self,
        wanted: Backups<'_>,
        whose: Whose<'_>,
        storages: &[Storage],
        needs: &Needs<'_>,
    ) -> Result<Vec<Archive>, Fault> {
        let home = whose.vm.map(|vm| vm.node.as_str());
        let mut places: Vec<_> = storages.iter().filter(|row| row.takes("backup")).collect();
        match wanted {
            Backups::Beside(storage) => {
                places.retain(|row| Some(&*row.storage) == storage && Some(&*row.node) == home)
            }
            Backups::Named(name) => places.retain(|row| name.split(':').next() == Some(&row.storage)),
            Backups::All => {}
        }
        let mut unseen = None;
        if places.iter().any(|row| Some(&*row.node) != home) {
            let nodes = self.directory.nodes.list(&self.client).await?;
            let is_online =
                |row: &&Storage| nodes.iter().any(|node| node.node == row.node && node.is_online());
            let offline;
            (places, offline) = places.into_iter().partition::<Vec<_>, _>(is_online);
            let is_reached =
                |row: &&Storage| row.shared.is_set() && places.iter().any(|it| it.storage == row.storage);
            unseen = offline.into_iter().find(|row| !is_reached(row));
        }
        places.sort_by_key(|row| Some(&*row.node) != home);
        let mut asked = BTreeSet::new();
        places.retain(|row| !row.shared.is_set() || asked.insert(&row.storage));
        let (mut ours, mut others) = (Vec::new(), Vec::new());
        for place in places {
            for row in self.client.backups(&place.node, &place.storage, whose.vm.map(|vm| vm.id)).await? {
                let noted = row.notes.text().and_then(Archive::noted_in);
                let is_wanted = !matches!(wanted, Backups::Named(name) if name != row.volid);
                match noted {
                    _ if !is_wanted => {}
                    Some((by, uid)) if uid == whose.uid => {
                        ours.extend(archive(&row, place, true, by == needs.marker))
                    }
                    None if whose.vm.is_some() && !matches!(wanted, Backups::Beside(_)) => {
                        others.extend(archive(&row, place, false, false))
                    }
                    _ => {}
                }
            }
        }
        others.sort_by_key(|archive| std::cmp::Reverse(archive.backup.info.taken_at));
        let checks = others
            .into_iter()
            .take(MOST_OF_OTHERS)
            .map(|archive| if_it_is_of(whose.uid, archive, wanted, &self.client));
        let checked: Vec<_> =
            stream::iter(Vec::from_iter(checks)).buffered(CALLS_AT_ONCE).try_collect().await?;
        ours.extend(checked.into_iter().flatten());
        // A `read` shows what can be seen. No other job may take a backup for absent because its node is down.
        let is_settled = needs.details || matches!(wanted, Backups::Named(_)) && !ours.is_empty();
        if let Some(Storage { storage, node, .. }) = unseen.filter(|_| !is_settled) {
            let why = format_args!(
                "params.backup: {node} is offline, and its storage {storage} may have the one that is meant"
            );
            return Err(Fault::Transient(Failure::new(Code::Unreachable, why)));
        }
        ours.sort_by(|a, b| (a.backup.info.taken_at, a.volume()).cmp(&(b.backup.info.taken_at, b.volume())));
        Ok(ours)
    }
}

/// One that cannot be opened, such as a container's or one that is being written, is nobody's, unless a job names it.
async fn if_it_is_of(
    uid: &str,
    archive: Archive,
    wanted: Backups<'_>,
    client: &Client,
) -> Result<Option<Archive>, Fault> {
    match client.backup_config(&archive.node, archive.volume()).await {
        Err(fault)
            if wanted == Backups::All
                && matches!(
                    fault.failure().code,
                    Code::PlatformError | Code::PermissionDenied | Code::NotFound
                ) =>
        {
            Ok(None)
        }
        text => Ok((Config::of_backup(&text?).uid().as_deref() == Some(uid)).then_some(archive)),
    }
}

fn archive(row: &Volume, place: &Storage, ours: bool, is_new: bool) -> Option<Archive> {
    let info = BackupInfo {
        name: row.volid.clone(),
        storage: place.storage.clone(),
        taken_at: Timestamp::from_second(row.ctime.number()?).ok()?,
        bytes: row.size.number(),
        usable: row.verification["state"] != "failed",
        ours,
        protected: row.protected.is_set(),
    };
    Some(Archive {
        backup: Backup { info, is_new },
        vm: row.vmid.number()?,
        node: place.node.clone(),
        is_shared: place.shared.is_set(),
    })
}

/// Proxmox would take the request for any storage, and fail its task.
fn backup_storage(named: Option<&str>, node: &str, storages: &[Storage]) -> Result<String, Failure> {
    let offered: Vec<_> = storages
        .iter()
        .filter(|row| row.node == node && row.takes("backup"))
        .map(|row| &*row.storage)
        .collect();
    match (named, &offered[..]) {
        (Some(named), _) if offered.contains(&named) => Ok(named.into()),
        (None, [only]) => Ok((*only).into()),
        (None, [_, ..]) => Err(Failure::invalid(
            "params.storage",
            format_args!("say which of {} the backup goes to", offered.join(", ")),
        )),
        _ => {
            let why = format_args!(
                "params.storage: {node} has no storage {}for backups that the credential may use",
                named.map_or(String::new(), |it| format!("{it} "))
            );
            Err(Failure::new(Code::NotFound, why))
        }
    }
}
