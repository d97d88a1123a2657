//! Reading all that a job's ops need, and no more: for a simple update that is two calls.

mod directory;
mod hints;
mod images;
mod missing;
mod nodes;
mod password;
mod placement;
mod vm;

use std::{collections::BTreeMap, net::IpAddr, time::Instant};

use futures::future::try_join_all;
use vmjobs_engine::{Fault, Locator, Migration, Needs};
use vmjobs_schemas::{Code, Failure, VmSpec, WaitFor};

use self::placement::Claims;
pub use self::{directory::Directory, password::has_password};
use super::{
    client::Client,
    fields::{cloud_init, cpu, general::wanted_name},
    model::{Config, Seen, Snapshot, Vm, keys::is_cloud_init},
};

/// A cluster, with what this worker remembers of it.
pub struct Cluster {
    pub client: Client,
    pub directory: Directory,
    claims: Claims,
}

impl Cluster {
    pub fn new(client: Client) -> Self {
        Self { client, directory: Directory::default(), claims: Claims::default() }
    }

    pub async fn read(&self, locator: &Locator<'_>, needs: &Needs<'_>) -> Result<Seen, Fault> {
        let began = Instant::now();
        let vm = match locator.pin.and_then(|pin| pin.id.parse().ok()) {
            Some(id) => self.directory.by_id(&self.client, id).await?,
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
            (None, _) => {}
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
            seen.addresses = self.addresses(&vm, needs).await?;
        }
        let destroys_disks = needs.deletion.is_some() || needs.boot_disk.is_some();
        if needs.snapshots || destroys_disks {
            seen.snapshots = self.snapshots(&vm, needs).await?;
        }
        if destroys_disks && vm.is_template() {
            seen.linked_clones = self.linked_clones(&vm).await?;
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
        let makes_boot_disk = seen.vm.is_none() || needs.boot_disk.is_some();
        for (path, image) in images::named_in(spec, config, makes_boot_disk) {
            seen.images.insert(image.to_owned(), deferred(self.image(&path, image, node).await)?);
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

    async fn addresses(&self, vm: &Vm, needs: &Needs<'_>) -> Result<Vec<IpAddr>, Fault> {
        let are_awaited = needs.wait_for == Some(WaitFor::Address);
        if !vm.in_force.has_agent() {
            return Ok(cloud_init::static_addresses(&vm.config));
        }
        if !needs.details && !are_awaited {
            return Ok(Vec::new());
        }
        let mut addresses = match self.client.agent_addresses(&vm.node, vm.id).await {
            Err(fault) if are_awaited && fault.failure().code == Code::PermissionDenied => return Err(fault),
            // The agent starts some time after the guest, or never.
            reported => reported.unwrap_or_default(),
        };
        addresses.retain(|address| match address {
            IpAddr::V4(address) => !address.is_loopback() && !address.is_link_local(),
            IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
        });
        addresses.sort_by_key(IpAddr::is_ipv6);
        Ok(addresses)
    }

    /// A delete needs the configuration of each, since a volume may be named nowhere else.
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

    /// A linked clone's volume has its base in its name. If we may not look, Proxmox still refuses to free a base.
    async fn linked_clones(&self, template: &Vm) -> Result<BTreeMap<String, String>, Fault> {
        let mut clones = BTreeMap::new();
        for storage in template.in_force.storages() {
            let listed = deferred(self.client.volumes(&template.node, &storage).await)?.unwrap_or_default();
            for base in template.in_force.volumes() {
                let prefix = format!("{}/", base.volume());
                let clone = listed.iter().find(|volume| volume.volid.starts_with(&prefix));
                clones.extend(clone.map(|clone| (base.volume().to_owned(), clone.volid.clone())));
            }
        }
        Ok(clones)
    }
}

/// Keeps a permanent failure for the op that it matters to, and lets any other fault end the read.
fn deferred<T>(result: Result<T, Fault>) -> Result<Result<T, Failure>, Fault> {
    match result {
        Err(Fault::Permanent(failure)) => Ok(Err(failure)),
        other => other.map(Ok),
    }
}
