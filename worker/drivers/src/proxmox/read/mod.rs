//! Reading all that a job's ops need, and no more: for a simple update that is two calls.

mod allocation;
mod backups;
mod claims;
mod cloud_init;
mod destroying;
mod directory;
mod fit;
mod guest;
mod hints;
mod images;
mod kept;
mod missing;
mod nodes;
mod password;
mod placement;
mod rereads;
mod shared;
mod sizes;
mod spec;
mod storages;
mod survey;
mod vm;

use std::time::Instant;

use futures::future::try_join_all;
use uuid::Uuid;
use vmjobs_engine::{Fault, Locator, Migration, Needs};
use vmjobs_schemas::{Failure, VmSpec, WaitFor, spec::WantedPower};

use self::{claims::Claims, rereads::Rereads, survey::Surveys};
pub use self::{directory::Directory, kept::restart_refusal, password::has_password, sizes::real_size};
use super::{
    client::Client,
    fields::general::is_id,
    model::{Config, Seen, Snapshot, Vm},
};

/// A cluster, with what this worker remembers of it.
pub struct Cluster {
    pub client: Client,
    pub directory: Directory,
    claims: Claims,
    rereads: Rereads,
    surveys: Surveys,
}

impl Cluster {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            directory: Directory::default(),
            claims: Claims::default(),
            rereads: Rereads::default(),
            surveys: Surveys::default(),
        }
    }

    pub async fn read(&self, locator: &Locator<'_>, needs: &Needs<'_>) -> Result<Seen, Fault> {
        let began = self.rereads.begin(needs);
        let destroys = needs.destroys_disks() || needs.rollback.is_some();
        let vm = match locator.pin.and_then(|pin| pin.id.parse().ok()) {
            Some(id) => self.directory.by_id(&self.client, id).await?,
            None if destroys && !is_id(locator.name) => {
                Box::pin(self.directory.by_census(&self.client, locator.name, began)).await?
            }
            None => self.directory.find(&self.client, "vm", locator.name, began).await?,
        };
        // The rest is boxed: few jobs need each part, and every job's future would have room for all.
        let mut seen = Seen::default();
        match (vm, needs.new_vm) {
            (Some(vm), _) => Box::pin(self.read_around(vm, needs, began, &mut seen)).await?,
            (None, Some(new)) if !new.begun => {
                self.rereads.note_absence(needs, began);
                seen.placed =
                    Some(deferred(Box::pin(self.place_new(locator.name, new, needs, began)).await)?);
            }
            (None, _) if needs.deletion.is_some() => {
                Box::pin(self.confirm_absence(locator, needs, began)).await?
            }
            (None, _) => {
                if let Some(wanted) = needs.backups.filter(|_| Uuid::try_parse(locator.name).is_ok()) {
                    Box::pin(self.read_backups_left(wanted, locator.name, needs, &mut seen)).await?;
                }
            }
        }
        Box::pin(self.read_firewall(needs, &mut seen)).await?;
        // An agent that can be asked now has been, which would have shown a lack of the privilege.
        let has_asked = seen.vm.as_ref().is_some_and(|vm| vm.is_up() && vm.in_force.has_agent());
        if needs.wait_for == Some(WaitFor::Address) && !has_asked {
            seen.is_agent_barred = Box::pin(guest::is_agent_barred(&self.client)).await?;
        }
        if let Some(spec) = needs.spec {
            Box::pin(self.read_for_spec(spec.vm(), needs, began, &mut seen)).await?;
        }
        Ok(seen)
    }

    async fn read_around(
        &self,
        mut vm: Vm,
        needs: &Needs<'_>,
        began: Instant,
        seen: &mut Seen,
    ) -> Result<(), Fault> {
        if vm.is_up() && !needs.only_compares {
            vm.cloud_init_at_start = Box::pin(cloud_init::at_start(&self.client, &vm, needs)).await?;
            (seen.addresses, seen.agent) = guest::addresses(&self.client, &vm, needs).await?;
        }
        sizes::correct_sizes(&self.client, &mut vm, needs).await?;
        vm.usage.take_if(|_| !needs.usage);
        if let Some(wanted) = needs.backups {
            Box::pin(self.read_backups(wanted, &vm, needs, seen)).await?;
        }
        if let Some(storage) = needs.disk_storage {
            Box::pin(missing::storages(&self.client, &vm.node, [storage.to_owned()].into(), seen)).await?;
        }
        let destroys_disks = needs.destroys_disks();
        if needs.snapshots || destroys_disks {
            seen.snapshots = self.snapshots(&vm, needs).await?;
        }
        if needs.snapshots && !needs.details && !needs.snapshots_left && needs.rollback.is_none() {
            seen.cannot_snapshot = deferred(self.client.can_snapshot(&vm.node, vm.id).await)? == Ok(false);
        }
        if destroys_disks {
            seen.needed_elsewhere = Box::pin(self.needed_elsewhere(&vm, needs, began)).await?;
        }
        // Any other job is asked just before it stops the VM, since few of them do.
        let is_likely_to_restart = needs.reboot
            || needs.boot_disk.is_some()
            || needs.rollback.is_some()
            || needs.restoration.is_some()
            || (needs.dry_run && needs.spec.is_some() && !needs.only_compares);
        let unchanged = VmSpec::default();
        let spec = needs.spec.map_or(&unchanged, |spec| spec.vm());
        if is_likely_to_restart && spec.power != Some(WantedPower::Stopped) && vm.is_up() {
            let restored = seen.snapshots.iter().find(|it| Some(it.name.as_str()) == needs.rollback);
            let saved = seen.restored().ok().map(|(_, saved)| saved);
            let config = restored.and_then(|it| it.config.as_ref()).or(saved).unwrap_or(&vm.config);
            seen.restart_refusal = Box::pin(restart_refusal(&self.client, &vm, config, spec)).await?;
        }
        if let Some(source) =
            needs.new_vm.filter(|new| new.begun).and_then(|new| new.source).filter(|it| it.backup.is_none())
        {
            let source =
                deferred(Box::pin(self.directory.find(&self.client, "params.from", source.vm, began)).await)?;
            seen.is_from_template = source.ok().flatten().is_some_and(|source| source.is_template());
        }
        let unfinished = needs.new_vm.filter(|new| new.begun && !new.placement.allows(&vm.node));
        let last_move = unfinished.map(|new| Migration { placement: new.placement, storage: None });
        if let Some(migration) = needs.migration.or(last_move) {
            seen.destination = Some(deferred(Box::pin(self.place_moved(&vm, migration, needs, seen)).await)?);
        }
        seen.vm = Some(vm);
        Ok(())
    }

    /// A firewall that no NIC goes through is in no state, so it costs no call unless the job names it.
    async fn read_firewall(&self, needs: &Needs<'_>, seen: &mut Seen) -> Result<(), Fault> {
        let is_named = needs.spec.is_some_and(|spec| spec.vm().names_filters());
        let is_wanted = is_named || needs.restoration.is_some();
        let original =
            seen.placed().ok().and_then(|placed| placed.original.as_ref()).filter(|it| it.archive.is_none());
        let holder = seen
            .vm
            .as_ref()
            .map(|vm| (vm.id, &vm.node, &vm.config))
            .or(original.map(|it| (it.id, &it.node, &it.config)));
        if let Some((id, node, config)) = holder
            && (is_wanted || config.nics().any(|nic| config.is_filtered(nic)))
        {
            seen.firewall = self.client.firewall(node, id, is_wanted).await?;
        }
        if is_named {
            seen.cluster_filters = Some(deferred(self.client.cluster_filters().await)?);
        }
        Ok(())
    }

    /// A delete needs the configuration of each, since saved memory is named nowhere else.
    async fn snapshots(&self, vm: &Vm, needs: &Needs<'_>) -> Result<Vec<Snapshot>, Fault> {
        let rows = self.client.snapshots(&vm.node, vm.id).await?;
        let snapshots = rows.into_iter().map(async |row| {
            let config =
                match needs.deletion.is_some() || needs.deletes_disk || needs.rollback == Some(&row.name) {
                    true => Some(Config(self.client.snapshot_config(&vm.node, vm.id, &row.name).await?)),
                    false => None,
                };
            let taken_at = row.snaptime.number().and_then(|second| jiff::Timestamp::from_second(second).ok());
            Ok(Snapshot { is_whole: !row.snapstate.is_set(), taken_at, name: row.name, config })
        });
        try_join_all(snapshots).await
    }
}

/// Keeps a permanent failure for the op that it matters to, and lets any other fault end the read.
pub fn deferred<T>(result: Result<T, Fault>) -> Result<Result<T, Failure>, Fault> {
    match result {
        Err(Fault::Permanent(failure)) => Ok(Err(failure)),
        other => other.map(Ok),
    }
}
