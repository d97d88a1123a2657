//! What each write does to a compute that exists. Plans predict with this, and probes compare with it.

use vmjobs_schemas::DataDisks;

use crate::dynamix::{
    model::{Compute, Disk, Grant, Interface, Rule, Snapshot},
    step::Write,
    unverified,
};

impl Write {
    /// Whether the compute is as this write leaves it. `None` if the write leaves no trace there.
    pub fn shows_in(&self, compute: &Compute) -> Option<bool> {
        match self {
            Self::Create { .. }
            | Self::Clone { .. }
            | Self::Delete { .. }
            | Self::Discard { .. }
            | Self::Reset
            | Self::Rollback { .. } => None,
            Self::InsertCd { .. } | Self::EjectCd { .. } if compute.cd().is_none() => None,
            Self::PciDevice { .. } if compute.pci_devices.is_none() => None,
            // That a redeploy gives the boot disk a new id is unverified, so the old id proves nothing.
            Self::Redeploy { image, old_image, old_boot_disk, .. } => {
                let new_disk = compute.boot_disk().is_some_and(|disk| Some(disk.id) != *old_boot_disk);
                let seen =
                    new_disk || compute.image_id != *old_image || compute.summary.status == "REDEPLOYING";
                (seen || image != old_image).then_some(seen)
            }
            _ => {
                let mut after = compute.clone();
                self.apply(&mut after);
                Some(after == *compute)
            }
        }
    }

    /// Does to `compute` what the platform would. Doing it twice changes nothing more.
    pub fn apply(&self, compute: &mut Compute) {
        let summary = &mut compute.summary;
        match self {
            Self::Create { .. }
            | Self::Clone { .. }
            | Self::Delete { .. }
            | Self::Discard { .. }
            | Self::Reset
            | Self::Rollback { .. } => {}
            Self::Redeploy { image, size_gb, data_disks, old_boot_disk, .. } => {
                compute.image_id = *image;
                compute.snap_sets.clear();
                compute
                    .disks
                    .retain(|disk| Some(disk.id) == *old_boot_disk || *data_disks == DataDisks::Keep);
                if old_boot_disk.is_none() {
                    compute.disks.push(Disk { kind: "B".into(), ..Disk::default() });
                }
                let boot = compute.disks.iter_mut().filter(|disk| disk.is_boot()).take(1);
                boot.for_each(|disk| disk.size_max = size_gb.unwrap_or(disk.size_max));
            }
            Self::Restore if summary.is_in_bin() => summary.status = "DISABLED".into(),
            Self::Restore => {}
            Self::Start if matches!(&*summary.tech_status, "STARTED" | "PAUSED") => {}
            Self::Start => {
                summary.tech_status = "STARTED".into();
                compute.recent.set_if_shown(unverified::NEED_REBOOT, false);
            }
            Self::Resume => summary.tech_status = "STARTED".into(),
            Self::ShutDown { .. } | Self::PowerOff if summary.tech_status == "DOWN" => {}
            Self::ShutDown { .. } | Self::PowerOff => summary.tech_status = "STOPPED".into(),
            Self::Pause => summary.tech_status = "PAUSED".into(),
            Self::Enable { enabled } => summary.status = if *enabled { "ENABLED" } else { "DISABLED" }.into(),
            Self::Snapshot { label } => {
                add(
                    &mut compute.snap_sets,
                    |set| set.label == *label,
                    Snapshot { label: label.clone(), timestamp: u64::MAX },
                );
            }
            Self::DeleteSnapshot { label } => compute.snap_sets.retain(|set| set.label != *label),
            Self::Rename { name } => summary.name.clone_from(name),
            Self::Describe { text } if summary.description() == text => {}
            Self::Describe { text } => summary.desc.clone_from(text),
            Self::SetOptions { options } => compute.recent.0.extend(options.clone()),
            Self::Move { rg_id, name } => (summary.rg_id, summary.name) = (*rg_id, name.clone()),
            Self::Resize { cpus, ram_mb, .. } => (compute.cpus, compute.ram) = (*cpus, *ram_mb),
            Self::AddDisk { name, size_gb, pool, .. } => {
                let (pool, desc) = (pool.clone().unwrap_or_default(), Disk::mark(summary.id));
                // Its id is the platform's to choose, and this one only tells it from the others.
                let id = Disk::STAND_IN_IDS + compute.disks.len() as u64;
                let disk = Disk { id, name: name.clone(), size_max: *size_gb, pool, desc, ..Disk::default() };
                add(&mut compute.disks, |disk| disk.name == *name && !disk.is_boot(), disk);
            }
            Self::GrowDisk { id, size_gb, .. } => {
                let disk = compute.disks.iter_mut().filter(|disk| disk.id == *id);
                disk.for_each(|disk| disk.size_max = disk.size_max.max(*size_gb));
            }
            Self::LimitDisk { id, limits } => {
                let disk = compute.disks.iter_mut().filter(|disk| disk.id == *id);
                disk.for_each(|disk| disk.set_limits(limits));
            }
            Self::AttachDisk { id } => {
                add(&mut compute.disks, |disk| disk.id == *id, Disk { id: *id, ..Disk::default() })
            }
            Self::DetachDisk { id } => compute.disks.retain(|disk| disk.id != *id),
            Self::AttachNetwork { network, known } => {
                let mut nic = Interface {
                    net_type: network.net_type.to_string(),
                    net_id: network.net_id,
                    ..Interface::default()
                };
                nic.ip_address = network.address.map(|address| address.to_string()).unwrap_or_default();
                nic.recent.0.extend(network.mtu.map(|mtu| (unverified::MTU.into(), mtu.into())));
                let is_new = |nic: &Interface| known.as_ref().is_some_and(|known| !known.contains(&nic.mac));
                add(&mut summary.interfaces, |nic| is_new(nic) && nic.net_id == network.net_id, nic);
            }
            Self::DetachNetwork { mac } => summary.interfaces.retain(|nic| nic.mac != *mac),
            Self::AddForward { rule } => {
                add(&mut compute.forwards, |other| other.ports() == rule.ports(), rule.clone())
            }
            Self::DeleteForward { id } => compute.forwards.retain(|rule| rule.id != *id),
            Self::PciDevice { id, attached: true } => {
                add(compute.pci_devices.get_or_insert_default(), |other| other == id, *id)
            }
            Self::PciDevice { id, .. } => {
                compute.pci_devices.get_or_insert_default().retain(|other| other != id)
            }
            Self::InsertCd { image } => compute.recent.set_if_shown(unverified::CD_IMAGE, *image),
            Self::EjectCd { .. } => compute.recent.set_if_shown(unverified::CD_IMAGE, 0),
            Self::AffinityLabel { label } => compute.affinity_label.clone_from(label),
            Self::AddRule { anti, rule } => add(rules(compute, *anti), |other| other == rule, rule.clone()),
            Self::RemoveRule { anti, rule, left } => {
                let mut copies = 0..;
                rules(compute, *anti).retain(|other| other != rule || copies.next() < Some(*left));
            }
            Self::SetCustomFields { fields } => compute.custom_fields.clone_from(fields),
            Self::ClearCustomFields => compute.custom_fields.clear(),
            Self::AddTag { key, value } => drop(summary.tags.insert(key.clone(), value.clone())),
            Self::RemoveTag { key } => drop(summary.tags.remove(key)),
            Self::Grant { user, right, .. } => {
                let (grants, grant) = (
                    &mut compute.acl.compute_acl,
                    Grant { user_group_id: user.clone(), right: right.clone() },
                );
                grants.retain(|other| other.user_group_id != *user || *other == grant);
                add(grants, |other| other.user_group_id == *user, grant);
            }
            Self::Revoke { user } => compute.acl.compute_acl.retain(|grant| grant.user_group_id != *user),
            Self::SetBootOrder { order } => compute.boot_order.clone_from(order),
            Self::Pin { pinned } => compute.pinned = *pinned,
        }
    }
}

fn rules(compute: &mut Compute, anti: bool) -> &mut Vec<Rule> {
    if anti { &mut compute.anti_affinity_rules } else { &mut compute.affinity_rules }
}

fn add<T>(set: &mut Vec<T>, is_it: impl Fn(&T) -> bool, item: T) {
    if !set.iter().any(is_it) {
        set.push(item);
    }
}
