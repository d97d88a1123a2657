//! Reading all that a job's ops need, and no more: for a simple update that is two calls.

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
        let destroys = needs.deletion.is_some() || needs.boot_disk.is_some() || needs.rollback.is_some();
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
            (None, _) => {}
        }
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
        let destroys_disks = needs.deletion.is_some() || needs.boot_disk.is_some();
        if needs.snapshots || destroys_disks {
            seen.snapshots = self.snapshots(&vm, needs).await?;
        }
        if needs.snapshots && !needs.snapshots_left && needs.rollback.is_none() {
            seen.cannot_snapshot = deferred(self.client.can_snapshot(&vm.node, vm.id).await)? == Ok(false);
        }
        if destroys_disks {
            seen.needed_elsewhere = Box::pin(self.needed_elsewhere(&vm, needs, began)).await?;
        }
        // Any other job is asked just before it stops the VM, since few of them do.
        let is_likely_to_restart = needs.reboot
            || needs.boot_disk.is_some()
            || needs.rollback.is_some()
            || (needs.dry_run && needs.spec.is_some() && !needs.only_compares);
        let unchanged = VmSpec::default();
        let spec = needs.spec.map_or(&unchanged, |spec| spec.vm());
        if is_likely_to_restart && spec.power != Some(WantedPower::Stopped) && vm.is_up() {
            let restored = seen.snapshots.iter().find(|it| Some(it.name.as_str()) == needs.rollback);
            let config = restored.and_then(|it| it.config.as_ref()).unwrap_or(&vm.config);
            seen.restart_refusal = Box::pin(restart_refusal(&self.client, &vm, config, spec)).await?;
        }
        if let Some(source) = needs.new_vm.filter(|new| new.begun).and_then(|new| new.source) {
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

    /// A delete needs the configuration of each, since saved memory is named nowhere else.
    async fn snapshots(&self, vm: &Vm, needs: &Needs<'_>) -> Result<Vec<Snapshot>, Fault> {
        let rows = self.client.snapshots(&vm.node, vm.id).await?;
        let snapshots = rows.into_iter().map(async |row| {
            let config = match needs.deletion.is_some() || needs.rollback == Some(&row.name) {
                true => Some(Config(self.client.snapshot_config(&vm.node, vm.id, &row.name).await?)),
                false => None,
            };
            Ok(Snapshot { is_whole: !row.snapstate.is_set(), name: row.name, config })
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
