//! Finding the volumes that new disks are copied from.

use std::{collections::BTreeSet, time::Instant};

use futures::future::join_all;
use vmjobs_engine::{Fault, Provenance};
use vmjobs_schemas::{Code, Failure, VmSpec};

use super::{Cluster, real_size};
use crate::proxmox::{
    client::Storage,
    model::{Config, Drive, Image},
};

/// The images that `spec` has a VM with `config` import, each after its path.
pub fn named_in<'a>(spec: &'a VmSpec, config: &Config, makes_boot_disk: bool) -> Vec<(String, &'a str)> {
    let new_disks = spec.disks.iter().filter(|(slot, _)| config.get(slot).is_none());
    let images = new_disks.filter_map(|(slot, disk)| {
        Some((format!("spec.disks.{slot}.image"), disk.value()?.image.as_deref()?))
    });
    let boot = spec.image.as_deref().filter(|_| makes_boot_disk);
    images.chain(boot.map(|image| ("spec.image".to_owned(), image))).collect()
}

impl Cluster {
    /// The nodes that lack a volume which some other node has, on a storage that each has its own of.
    pub(super) async fn nodes_without(&self, volume: &str, storages: &[Storage]) -> BTreeSet<String> {
        let storage = volume.split(':').next().unwrap_or_default();
        let own = storages.iter().filter(|row| row.storage == storage && !row.shared.is_set());
        let nodes: Vec<_> = own.map(|row| row.node.clone()).collect();
        let listings = join_all(nodes.iter().map(|node| self.client.volumes(node, storage))).await;
        let (mut without, mut is_anywhere) = (BTreeSet::new(), false);
        for (node, listed) in nodes.into_iter().zip(listings) {
            match listed.map(|listed| listed.iter().any(|it| it.volid == volume)) {
                Ok(true) => is_anywhere = true,
                _ => drop(without.insert(node)),
            }
        }
        if is_anywhere { without } else { BTreeSet::new() }
    }

    /// The VM that a volume belongs to, and its node. Proxmox imports such a volume only there, even from shared storage.
    pub(super) async fn owner_of(
        &self,
        volume: &str,
        began: Instant,
    ) -> Result<Option<(u32, String)>, Fault> {
        let Some(id) = Drive::parse(volume).owner().filter(|_| !volume.contains(":import/")) else {
            return Ok(None);
        };
        Ok(self.directory.listing(&self.client, began).await?.get(&id).map(|guest| (id, guest.node.clone())))
    }

    /// Ids are used again, so a volume with a VM's id in its name is that VM's only while its configuration has it.
    pub async fn provenance(&self, image: &str) -> Result<Provenance, Fault> {
        let Some((_, name)) = image.split_once(':') else { return Ok(Provenance::Vm(image.into())) };
        if name.starts_with("import/") || name.starts_with("iso/") {
            return Ok(Provenance::Image(Default::default()));
        }
        let Some(id) = Drive::parse(image).owner().map(|id| id.to_string()) else {
            return Ok(Provenance::Unknown);
        };
        let vm = self.directory.find(&self.client, "image", &id, Instant::now()).await?;
        let has_it = vm.is_some_and(|vm| vm.in_force.volumes().any(|drive| drive.volume() == image));
        Ok(if has_it { Provenance::Vm(id) } else { Provenance::Unknown })
    }

    /// What `node` can copy for an image: a volume id, or a template's boot disk.
    pub(super) async fn image(
        &self,
        path: &str,
        image: &str,
        node: &str,
        began: Instant,
    ) -> Result<Image, Fault> {
        let missing =
            |why: &str| Fault::from(Failure::new(Code::NotFound, format_args!("{path}: {image}: {why}")));
        if let Some((storage, _)) = image.split_once(':') {
            // These would start another property of the drive.
            let listed = if image.contains([',', '=']) {
                Vec::new()
            } else {
                self.client.volumes(node, storage).await?
            };
            let volume = listed.into_iter().find(|volume| volume.volid == image);
            let volume = volume.ok_or_else(|| missing(&format!("{node} has no such volume")))?;
            if !matches!(volume.content.as_str(), "images" | "import") {
                let why = format_args!("{image} is filed as `{}`; put it under `import`", volume.content);
                return Err(Failure::invalid(path, why).into());
            }
            if let Some((id, home)) = self.owner_of(image, began).await?.filter(|(_, home)| home != node) {
                return Err(missing(&format!(
                    "it belongs to VM {id} on {home}, and can be copied only there"
                )));
            }
            // The listing has the size of the file, and not that of the disk in it.
            let size = real_size(&self.client, node, &Drive::parse(image)).await?;
            return Ok(Image { size, volume: volume.volid });
        }
        let template =
            self.directory.find(&self.client, path, image, began).await?.filter(|vm| vm.is_template());
        let template = template.ok_or_else(|| missing("there is no such template"))?;
        if template.node != node {
            return Err(missing(&format!("the template is on {}, and the VM on {node}", template.node)));
        }
        let config = &template.in_force;
        let disk = config
            .main_disk()
            .filter(|_| config.first_disk_in_order().is_some() || !config.may_boot_from_host());
        let disk = disk.ok_or_else(|| missing("the template has no boot disk"))?;
        Ok(Image { volume: disk.volume().to_owned(), size: disk.size() })
    }
}
