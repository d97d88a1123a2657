//! Finding the volumes that new disks are copied from.

use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure, VmSpec};

use super::Cluster;
use crate::proxmox::model::{Config, Image};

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
    /// What `node` can copy for an image: a volume id, or a template's boot disk.
    pub(super) async fn image(&self, path: &str, image: &str, node: &str) -> Result<Image, Fault> {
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
            return Ok(Image { size: volume.disk_size(), volume: volume.volid });
        }
        let template = self.directory.find(&self.client, path, image).await?.filter(|vm| vm.is_template());
        let template = template.ok_or_else(|| missing("there is no such template"))?;
        if template.node != node {
            return Err(missing(&format!("the template is on {}, and the VM on {node}", template.node)));
        }
        let disk = template.in_force.main_disk().ok_or_else(|| missing("the template has no boot disk"))?;
        Ok(Image { volume: disk.volume().to_owned(), size: disk.size() })
    }
}
