//! Reading all that a job's ops need, and no more: for a simple update that is two calls.

mod destroying;
mod directory;
mod guest;
mod hints;
mod images;
mod missing;
mod nodes;
mod password;
mod placement;
mod shared;
mod sizes;
mod survey;
mod vm;

use std::time::Instant;

use futures::future::try_join_all;
use vmjobs_engine::{Fault, Locator, Migration, Needs};
use vmjobs_schemas::{Failure, Patch, VmSpec, WaitFor};

pub use self::{directory::Directory, password::has_password, sizes::real_size};
use self::{placement::Claims, survey::Surveys};
use super::{
    client::Client,
    fields::{
        cloud_init, cpu,
        general::{is_id, wanted_name},
        login,
    },
    model::{Config, Seen, Snapshot, Vm, keys::is_cloud_init},
};

/// A cluster, with what this worker remembers of it.
pub struct Cluster {
    pub client: Client,
    pub directory: Directory,
    claims: Claims,
    surveys: Surveys,
}

impl Cluster {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            directory: Directory::default(),
            claims: Claims::default(),
            surveys: Surveys::default(),
        }
    }

    pub async fn read(&self, locator: &Locator<'_>, needs: &Needs<'_>) -> Result<Seen, Fault> {
        let began = Instant::now();
        let destroys = needs.deletion.is_some() || needs.boot_disk.is_some() || needs.rollback.is_some();
        let vm = match locator.pin.and_then(|pin| pin.id.parse().ok()) {
            Some(id) => self.directory.by_id(&self.client, id).await?,
            None if destroys && !is_id(locator.name) => {
                Box::pin(self.directory.by_census(&self.client, locator.name)).await?
            }
            None => self.directory.find(&self.client, "vm", locator.name).await?,
        };
        // The rest is boxed: few jobs need each part, and every job's future would have room for all.
        let mut seen = Seen::default();
        match (vm, needs.new_vm) {
            (Some(vm), _) => Box::pin(self.read_around(vm, needs, &mut seen)).await?,
            (None, Some(new)) if !new.begun => {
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
            Box::pin(self.read_for_spec(spec.vm(), needs, &mut seen)).await?;
        }
        Ok(seen)
    }

    async fn read_around(&self, mut vm: Vm, needs: &Needs<'_>, seen: &mut Seen) -> Result<(), Fault> {
        if vm.is_up() {
            let names_cloud_init = needs.spec.is_some_and(|spec| !spec.vm().cloud_init.is_absent());
            if (needs.details || names_cloud_init) && vm.in_force.has_cloud_init_drive() {
                let rows = self.client.cloud_init(&vm.node, vm.id).await?.into_iter();
                let staged = rows.filter(|row| row.is_staged() && is_cloud_init(&row.key));
                vm.cloud_init_at_start = staged.map(|row| (row.key, row.value.0)).collect();
            }
            seen.addresses = guest::addresses(&self.client, &vm, needs).await?;
        }
        sizes::correct_sizes(&self.client, &mut vm, needs).await;
        let destroys_disks = needs.deletion.is_some() || needs.boot_disk.is_some();
        if needs.snapshots || destroys_disks {
            seen.snapshots = self.snapshots(&vm, needs).await?;
        }
        if destroys_disks {
            seen.needed_elsewhere = Box::pin(self.needed_elsewhere(&vm, needs)).await?;
        }
        if let Some(source) = needs.new_vm.filter(|new| new.begun).and_then(|new| new.source) {
            let source =
                deferred(Box::pin(self.directory.find(&self.client, "params.from", source.vm)).await)?;
            seen.is_from_template = source.ok().flatten().is_some_and(|source| source.is_template());
        }
        let unfinished = needs.new_vm.filter(|new| new.begun && !new.placement.allows(&vm.node));
        let last_move = unfinished.map(|new| Migration { placement: new.placement, storage: None });
        if let Some(migration) = needs.migration.or(last_move) {
            seen.destination = Some(deferred(self.place_moved(&vm, migration, needs, seen).await)?);
        }
        seen.vm = Some(vm);
        Ok(())
    }

    async fn read_for_spec(&self, spec: &VmSpec, needs: &Needs<'_>, seen: &mut Seen) -> Result<(), Fault> {
        let blank = Config::default();
        let (node, config) = match (&seen.vm, &seen.placed) {
            (Some(vm), _) => (&vm.node, &vm.config),
            (_, Some(Ok(placed))) => (&placed.node, placed.original.as_ref().map_or(&blank, |it| &it.config)),
            _ => return Ok(()),
        };
        seen.is_root = self.client.user().await? == "root@pam";
        if !spec.cpu.is_absent() {
            let wanted = cpu::processors(spec, config);
            seen.node_processors = self.directory.nodes.processors(&self.client, node, wanted).await?;
        }
        if let Some((vm, password)) = seen.vm.as_ref().zip(cloud_init::password(spec)) {
            seen.has_password = has_password(&self.client, vm, password).await?;
        }
        // A new boot disk has none of the old keys, and a revert has the VM off.
        let keeps_guest = needs.boot_disk.is_none() && !needs.reverting;
        if let Some(vm) =
            seen.vm.as_ref().filter(|vm| keeps_guest && !login::removed_keys(spec, &vm.config).is_empty())
        {
            let files = Box::pin(guest::key_files(&self.client, vm, login::user(spec, &vm.config))).await;
            seen.key_files = Some(deferred(files)?);
        }
        let makes_boot_disk = seen.vm.is_none() || needs.boot_disk.is_some();
        for (path, image) in images::named_in(spec, config, makes_boot_disk) {
            seen.images.insert(image.to_owned(), deferred(self.image(&path, image, node).await)?);
        }
        let is_new =
            |(slot, disk): (&String, &Patch<_>)| disk.value().is_some() && config.get(slot).is_none();
        if spec.disks.iter().any(is_new) || (makes_boot_disk && spec.image.is_some()) {
            seen.formats = deferred(self.client.disk_formats(node).await)?.unwrap_or_default();
        }
        if !needs.reverting {
            // A clone may have yet to move.
            let node = seen.destination.iter().flatten().next().unwrap_or(node);
            let in_force = seen.vm.as_ref().map_or(config, |vm| &vm.in_force);
            seen.missing = missing::missing(&self.client, node, spec, in_force).await?;
        }
        if let Some(name) = wanted_name(spec).filter(|name| seen.vm.as_ref().and_then(Vm::name) != Some(name))
        {
            seen.name_holder = self.directory.by_name(&self.client, name).await?.map(|holder| holder.id);
        }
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
