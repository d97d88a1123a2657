//! Taking and deleting the machine images that serve as backups.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;
use vmjobs_engine::Ownership;
use vmjobs_schemas::{Failure, Thing, ThingKind};

use super::{create::require_no_own_key, draft::Draft, snapshots::LONGEST_DESCRIPTION};
use crate::gce::{
    model::{INSTANCE_LABEL, ImagedDisk, JOB_LABEL, MachineImage},
    step::{Collection, Write},
};

pub fn take(draft: &mut Draft<'_>, started: Timestamp) -> Result<(), Failure> {
    let instance = &draft.instance;
    require_no_own_key(draft, instance, "vm")?;
    let noted = instance.disks.iter().filter_map(|attached| {
        let disk = draft.related.disks.get(&attached.source)?;
        let imaged = ImagedDisk(disk.id.clone(), disk.disk_type.name().into(), attached.disk_size_gb.0);
        Some((&attached.device_name, imaged))
    });
    let description = json!(BTreeMap::from_iter(noted)).to_string();
    if description.len() > LONGEST_DESCRIPTION {
        return Err(Failure::unsupported("vm", "it has more disks than a backup can describe"));
    }
    // Names are shared by the whole project, and have 63 characters at most.
    let stem = &instance.name[..instance.name.floor_char_boundary(38)];
    let image = MachineImage {
        name: format!("{stem}-{}-{:08x}", started.strftime("%Y%m%d-%H%M%S"), draft.marker.as_fields().0),
        description,
        labels: [(JOB_LABEL.into(), draft.marker.to_string()), (INSTANCE_LABEL.into(), instance.id.clone())]
            .into(),
        source_instance: draft.place.instance(&instance.name),
        ..MachineImage::default()
    };
    draft.push(Write::insert(Collection::MachineImages, &image), "back up");
    Ok(())
}

pub fn delete(draft: &mut Draft<'_>, name: &str) {
    let write = Write::Delete { collection: Collection::MachineImages, name: name.into() };
    let thing = Thing::new(ThingKind::Backup, name);
    draft.push(write, format!("delete backup {name}")).destroys.push((thing, Ownership::Sole));
}
