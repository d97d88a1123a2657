//! What each write does to what was seen. Whatever Google chooses itself, such as an address, stays unset.

use serde_json::{Map, Value};

use super::{
    model::{AttachedDisk, Disk, INSTANCE_LABEL, Instance, Long, MachineImage, Nic, Snapshot, parse, patch},
    place::Place,
    seen::{Related, Saved, Seen},
    step::{Collection, Edit, Write},
};

pub fn predict(write: &Write, seen: &mut Seen, place: &Place) {
    match (write, &mut seen.instance) {
        (Write::Insert { collection: Collection::Instances, body }, _) => {
            seen.instance = Some(inserted(parse(body), &mut seen.related, place));
        }
        (Write::Delete { collection: Collection::Instances, .. }, _) => seen.instance = None,
        (_, Some(instance)) => change(write, instance, &mut seen.related, place),
        (_, None) => change(write, &mut Instance::default(), &mut seen.related, place),
    }
}

/// Any write but those that make and delete the instance itself.
pub fn change(write: &Write, instance: &mut Instance, related: &mut Related, place: &Place) {
    match write {
        Write::Insert { collection: Collection::Disks, body } => {
            let disk: Disk = parse(body);
            related.disks.insert(place.disk(&disk.name), disk);
        }
        Write::Delete { collection: Collection::Disks, name: id } => {
            related.disks.retain(|_, disk| disk.id != *id);
        }
        Write::Insert { collection: Collection::Snapshots, body } => {
            related
                .snapshots
                .get_or_insert_default()
                .push(Snapshot { status: "READY".into(), ..parse(body) });
        }
        Write::Delete { collection: Collection::Snapshots, name } => {
            related.snapshots.get_or_insert_default().retain(|snapshot| snapshot.name != *name);
        }
        Write::Insert { collection: Collection::MachineImages, body } => {
            let image = MachineImage { status: "READY".into(), ..parse(body) };
            related
                .backups
                .extend(image.labels.contains_key(INSTANCE_LABEL).then(|| Saved::new(image, true)));
        }
        Write::Delete { collection: Collection::MachineImages, name } => {
            related.backups.retain(|saved| saved.image.name != *name);
        }
        Write::TuneDisk { name, changes } => {
            related.disks.entry(place.disk(name)).and_modify(|disk| patch(disk, changes));
        }
        Write::Insert { .. } | Write::Delete { .. } | Write::Discard { .. } | Write::Reset => {}
        Write::Start | Write::Resume => instance.status = "RUNNING".into(),
        Write::Stop { .. } => halt(instance, "TERMINATED", related),
        Write::Suspend { .. } => halt(instance, "SUSPENDED", related),
        Write::Edit { edit, .. } => apply(edit, instance, related),
        Write::SetMachineType { name } => instance.machine_type = place.machine_type(name),
        Write::SetMinCpuPlatform { platform } => instance.min_cpu_platform.clone_from(platform),
        Write::SetServiceAccount { account } => {
            instance.service_accounts = vec![parse(account)];
            instance.service_accounts.retain(|account| !account.email.is_empty());
        }
        Write::SetShieldedVmConfig { config } => instance.shielded_vm_config = parse(config),
        Write::SetAccelerators { accelerators } => instance.guest_accelerators = parse(accelerators),
        Write::SetResourcePolicy { policy, attached } => {
            instance.resource_policies.retain(|held| **held != *policy);
            instance.resource_policies.extend(attached.then(|| policy.clone().into()));
        }
        Write::SetDeletionProtection { protected } => instance.deletion_protection = Some(*protected),
        Write::SetAutoDelete { device, auto_delete } => {
            for attached in instance.disks.iter_mut().filter(|attached| attached.device_name == *device) {
                attached.auto_delete = Some(*auto_delete);
            }
        }
        Write::AttachDisk { attachment } => attach(parse(attachment), instance, related),
        Write::DetachDisk { device, .. } => instance.disks.retain(|attached| attached.device_name != *device),
        Write::ResizeDisk { name, size_gb } => {
            for attached in instance.disks.iter_mut().filter(|attached| attached.source == place.disk(name)) {
                attached.disk_size_gb = Long(*size_gb);
            }
        }
        Write::AddAccessConfig { nic, config } => {
            with_nic(instance, nic, |nic| nic.access_configs = vec![parse(config)]);
        }
        Write::DeleteAccessConfig { nic, .. } => with_nic(instance, nic, |nic| nic.access_configs.clear()),
    }
}

/// An instance that does not run has no ephemeral address.
fn halt(instance: &mut Instance, status: &str, related: &Related) {
    instance.status = status.into();
    for config in instance.network_interfaces.iter_mut().flat_map(|nic| &mut nic.access_configs) {
        if related.addresses.get(&config.nat_ip) == Some(&None) {
            config.nat_ip.clear();
        }
    }
}

fn apply(edit: &Edit, instance: &mut Instance, related: &Related) {
    match edit {
        Edit::Labels(changes) => patch(&mut instance.labels, changes),
        Edit::Metadata(changes) => {
            let mut entries = instance.metadata.entries();
            patch(&mut entries, changes);
            instance.metadata = entries.into();
        }
        Edit::Tags(tags) => instance.tags = parse::<Vec<String>>(tags).into(),
        Edit::Scheduling(changes) => patch(&mut instance.scheduling, changes),
        Edit::PartnerMetadata(changes) => merge(&mut instance.partner_metadata, &parse(changes)),
        Edit::Nic { name, changes } => with_nic(instance, name, |nic| {
            if !changes.contains_key("aliasIpRanges") && !changes.contains_key("stackType") {
                (nic.network, nic.subnetwork, nic.network_ip) = Default::default();
            }
            patch(nic, changes);
        }),
        Edit::Live(changes) | Edit::Stopped(changes) => patch(instance, changes),
        Edit::SwapDisks(entries) => entries.iter().for_each(|entry| attach(parse(entry), instance, related)),
    }
}

/// Google starts every new instance.
fn inserted(mut instance: Instance, related: &mut Related, place: &Place) -> Instance {
    instance.status = "RUNNING".into();
    instance.shielded_vm_config = instance.shielded_instance_config.clone();
    for mut attached in std::mem::take(&mut instance.disks) {
        if let Some(params) = attached.initialize_params.take().filter(|_| !attached.is_local_ssd()) {
            attached.source = place.disk(&params.disk_name);
            let disk = Disk { disk_encryption_key: attached.disk_encryption_key.clone(), ..params.into() };
            related.disks.insert(attached.source.clone(), disk);
        }
        attach(attached, &mut instance, related);
    }
    for mut attached in related.source.take().into_iter().flat_map(|source| source.disks) {
        if let Some(original) = related.disks.get(&attached.source) {
            // Google names the copies, so this path only stands in for the real one.
            attached.source = place.disk(&format!("copy-of-{}", original.name));
            related.disks.insert(attached.source.clone(), original.settings());
        }
        instance.disks.push(attached);
    }
    instance
}

/// Puts a disk under its device name, in place of any that is there.
fn attach(mut entry: AttachedDisk, instance: &mut Instance, related: &Related) {
    entry.disk_size_gb = related.disks.get(&entry.source).map(|disk| disk.size_gb).unwrap_or_default();
    match instance.disks.iter_mut().find(|attached| attached.device_name == entry.device_name) {
        Some(attached) => *attached = entry,
        None => instance.disks.push(entry),
    }
}

fn with_nic(instance: &mut Instance, name: &str, change: impl FnMut(&mut Nic)) {
    instance.network_interfaces.iter_mut().filter(|nic| nic.name == name).for_each(change);
}

/// Applies a JSON merge patch.
fn merge(target: &mut Map<String, Value>, changes: &Map<String, Value>) {
    for (key, change) in changes {
        let merged = match (target.remove(key), change) {
            (_, Value::Null) => continue,
            (Some(Value::Object(mut held)), Value::Object(changes)) => {
                merge(&mut held, changes);
                held.into()
            }
            _ => change.clone(),
        };
        target.insert(key.clone(), merged);
    }
}
