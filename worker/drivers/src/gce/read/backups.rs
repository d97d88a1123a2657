//! Finding an instance's backups by their label, also after it has been deleted.

use std::collections::BTreeMap;

use uuid::Uuid;
use vmjobs_engine::Fault;

use crate::gce::{
    client::Client,
    model::{Disk, INSTANCE_LABEL, Instance, JOB_LABEL, Link, Long, MachineImage},
    place::Place,
    seen::Saved,
};

/// Those of the instance with this id, oldest first.
pub async fn of(client: &Client, id: &str, marker: Uuid) -> Result<Vec<Saved>, Fault> {
    let filter = format!("labels.{INSTANCE_LABEL} = \"{id}\"");
    let found: Vec<MachineImage> = client.list(&client.place.global("machineImages"), Some(&filter)).await?;
    // Whatever the filter does. The project's other zones are other targets'.
    let is_its_own = |image: &MachineImage| {
        image.labels.get(INSTANCE_LABEL).is_some_and(|held| held == id)
            && image.source_instance == client.place.instance(image.source_instance.name())
    };
    let saved = |image: MachineImage| {
        let is_new = image.labels.get(JOB_LABEL) == Some(&marker.to_string());
        Saved::new(image, is_new)
    };
    let mut backups = Vec::from_iter(found.into_iter().filter(is_its_own).map(saved));
    backups.sort_by_key(|saved| saved.as_ref().info.taken_at);
    Ok(backups)
}

/// The instance that a backup holds, as a source to copy. Its disks go into `disks`, under names that stand in.
pub fn as_source(image: &MachineImage, place: &Place, disks: &mut BTreeMap<Link, Disk>) -> Instance {
    let mut source = image.instance_properties.clone();
    source.name = image.source_instance.name().into();
    source.machine_type = place.machine_type(source.machine_type.name());
    for card in &mut source.guest_accelerators {
        card.accelerator_type =
            place.zonal(&format!("acceleratorTypes/{}", card.accelerator_type.name())).into();
    }
    for policy in &mut source.resource_policies {
        *policy = place.resource_policy(policy);
    }
    let persistent = source.disks.iter_mut().filter(|attached| !attached.is_local_ssd());
    for (attached, (_, imaged)) in persistent.zip(image.disks()) {
        let name = format!("{}-{}", image.name, attached.device_name);
        (attached.source, attached.disk_size_gb) = (place.disk(&name), Long(imaged.2));
        let disk = Disk { name, disk_type: place.disk_type(&imaged.1), ..Disk::default() };
        disks.insert(attached.source.clone(), disk);
    }
    source
}
