//! What has to be known to apply a spec, or to refuse it before the first write.

use std::{collections::BTreeSet, time::Instant};

use vmjobs_engine::{Fault, Needs};
use vmjobs_schemas::{
    Patch, Size, VmSpec,
    spec::{Disk, Nic},
};

use super::{Cluster, deferred, guest, has_password, images, missing};
use crate::proxmox::{
    fields::{cloud_init, cpu, general::wanted_name, login},
    model::{Config, Seen, Vm},
};

impl Cluster {
    pub(super) async fn read_for_spec(
        &self,
        spec: &VmSpec,
        needs: &Needs<'_>,
        began: Instant,
        seen: &mut Seen,
    ) -> Result<(), Fault> {
        let node = match (&seen.vm, &seen.placed) {
            (Some(vm), _) => vm.node.clone(),
            (_, Some(Ok(placed))) => placed.node.clone(),
            _ => return Ok(()),
        };
        let config = seen.config().cloned().unwrap_or_default();
        seen.is_root = self.client.user().await? == "root@pam";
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
        for (path, image) in images::named_in(spec, &config, makes_boot_disk) {
            seen.images.insert(image.to_owned(), deferred(self.image(&path, image, &node, began).await)?);
        }
        if !needs.reverting {
            // A clone may have yet to move.
            let node = seen.destination.iter().flatten().next().cloned().unwrap_or(node);
            Box::pin(self.read_node(&node, spec, &config, needs, seen)).await?;
        }
        if let Some(name) = wanted_name(spec).filter(|name| seen.vm.as_ref().and_then(Vm::name) != Some(name))
        {
            seen.name_holder =
                self.directory.by_name(&self.client, name, began).await?.map(|holder| holder.id);
        }
        Ok(())
    }

    /// What `node` has of all that `spec` asks for beyond `config`.
    async fn read_node(
        &self,
        node: &str,
        spec: &VmSpec,
        config: &Config,
        needs: &Needs<'_>,
        seen: &mut Seen,
    ) -> Result<(), Fault> {
        let (client, makes_boot_disk) = (&self.client, seen.vm.is_none() || needs.boot_disk.is_some());
        let processors = if spec.cpu.is_absent() { 0 } else { cpu::processors(spec, config) };
        let memory = spec.memory.value().copied().unwrap_or(Size::from_bytes(0));
        seen.capacity = self.directory.nodes.capacity(client, node, processors, memory).await?;
        if makes_boot_disk {
            seen.privileges = deferred(client.privileges().await)?.ok();
        }
        if seen.vm.is_none() {
            seen.missing.pool = missing::pool(client, spec).await?;
        }
        missing::cpu(client, node, spec, config, seen).await?;
        let in_force = seen.vm.as_ref().map_or(config, |vm| &vm.in_force);
        let used = in_force.storages();
        seen.missing.bridges = missing::bridges(client, node, spec, in_force).await?;
        for (slot, image) in
            spec.cdroms.iter().filter_map(|(slot, drive)| Some((slot, drive.value()?.image.value()?)))
        {
            let is_new = config.drive(slot).is_none_or(|held| held.volume() != image);
            if is_new && missing::lacks_medium(client, node, image).await? {
                seen.missing.media.insert(image.clone());
            }
        }
        let may_misfit = |(key, nic): (&String, &Patch<Nic>)| {
            nic.value().is_some() && config.properties(key).get("mtu").is_some_and(|mtu| mtu != "1")
        };
        if spec.nics.iter().any(may_misfit) {
            seen.bridge_mtus = deferred(client.bridge_mtus(node).await)?.unwrap_or_default();
        }

        let takes_room = |(slot, disk): (&String, &Patch<Disk>)| {
            disk.value().is_some_and(|disk| config.drive(slot).is_none_or(|held| disk.size > held.size()))
        };
        let may_add_variables = spec.firmware.value().is_some() && config.get("bios") != Some("ovmf");
        if makes_boot_disk || may_add_variables || spec.disks.iter().any(takes_room) {
            let of_disks = spec.disks.values().filter_map(|disk| disk.value()?.storage.clone());
            let of_clone = needs.new_vm.and_then(|new| new.source?.storage).map(String::from);
            let named: BTreeSet<_> = of_disks.chain(of_clone).collect();
            missing::storages(client, node, &named - &used, seen).await?;
        }
        Ok(())
    }
}
