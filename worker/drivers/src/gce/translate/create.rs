//! Making an instance, from an image, as a copy of another, or from a backup.
//!
//! The spec is in the insert, so that the first boot already has its own keys and user data. Only a clone's disks
//! are left for `Configure`.

use std::collections::BTreeMap;

use serde_json::json;
use vmjobs_engine::{Backups, NewVm, Planned, Source, change};
use vmjobs_schemas::{
    Code, Failure, VmSpec,
    spec::gce::{NAME_RULE, is_resource_name},
};

use super::{draft::Draft, new_disk};
use crate::gce::{
    fields::{self, disks, hardware, login, metadata},
    model::{AccessConfig, AttachedDisk, Instance, JOB_LABEL, Link, Nic},
    step::{Collection, Step, Write},
};

pub fn create(draft: &mut Draft<'_>, name: &str, new: NewVm<'_>) -> Result<(), Failure> {
    let image = format!("vmjobs-{}", draft.marker.simple());
    match new.source {
        // One insert makes all of an instance or nothing.
        _ if new.begun => {}
        _ if !is_resource_name(name) => return Err(Failure::invalid("vm", NAME_RULE)),
        Some(source) => copy(draft, name, new.spec.vm(), source, &image)?,
        None => from_nothing(draft, name, new.spec.vm())?,
    }
    if new.source.is_some_and(|source| source.backup.is_none()) {
        draft.push(
            Write::Delete { collection: Collection::MachineImages, name: image },
            "delete the machine image",
        );
    }
    Ok(())
}

/// Its disks are made along with it, so that a failure leaves nothing behind.
fn from_nothing(draft: &mut Draft<'_>, name: &str, spec: &VmSpec) -> Result<(), Failure> {
    describe(draft, name, spec, None)?;
    for asked in disks::asked(spec)? {
        let (mut entry, new) = new_disk::attachment(draft, &asked)?;
        if let Some(disk) = new {
            entry.disk_encryption_key.clone_from(&disk.disk_encryption_key);
            (entry.source, entry.initialize_params) = (Link::default(), Some(disk.into()));
        }
        draft.instance.disks.push(entry);
    }
    draft.instance.disks.extend(hardware::new_scratch_disks(spec, draft.place));
    insert(draft, "create");
    Ok(())
}

fn copy(
    draft: &mut Draft<'_>,
    name: &str,
    spec: &VmSpec,
    from: Source<'_>,
    image: &str,
) -> Result<(), Failure> {
    if from.snapshot.is_some() {
        return Err(Failure::unsupported("params.snapshot", "a GCE instance is cloned as it is now"));
    }
    let missing = || Failure::new(Code::NotFound, format_args!("params.from: {} does not exist", from.vm));
    let source = draft.seen.related.source.as_ref().ok_or_else(missing)?;
    if let Some(asked) =
        disks::asked(spec)?.iter().find(|it| it.image.is_some() && source.slot(&it.slot).is_some())
    {
        return Err(asked.invalid("image", "a clone's disks come from its source"));
    }
    require_no_own_key(draft, source, "params.from")?;
    describe(draft, name, spec, Some(&inherited(source)))?;
    // Google may take an empty list for no override, which would bring the source's login back.
    if draft.instance.metadata.entries().is_empty() && !source.metadata.entries().is_empty() {
        draft.instance.metadata = BTreeMap::from([("ssh-keys".into(), String::new())]).into();
    }
    if let Some(backup) = from.backup {
        let backup = &Backups::choose(backup, &draft.seen.related.backups)?.image.name;
        draft.instance.source_machine_image = draft.place.global(&format!("machineImages/{backup}")).into();
        insert(draft, &format!("restore {backup}")).unseen.push(change("backup", (), backup));
        return Ok(());
    }
    draft.instance.source_machine_image = draft.place.global(&format!("machineImages/{image}")).into();

    let body = json!({
        "name": image, "sourceInstance": draft.place.instance(&source.name), "labels": {JOB_LABEL: draft.marker},
    });
    draft.push(
        Write::insert(Collection::MachineImages, &body),
        format!("make a machine image of {}", source.name),
    );
    insert(draft, &format!("clone {}", source.name));
    Ok(())
}

/// A machine image would hold such a disk under Google's key.
pub fn require_no_own_key(draft: &Draft<'_>, instance: &Instance, field: &str) -> Result<(), Failure> {
    // A regional disk is not read, so only its entry shows the key.
    let has_key = |attached: &&AttachedDisk| {
        let disk = draft.related.disks.get(&attached.source);
        attached.disk_encryption_key.is_some() || disk.is_some_and(|disk| disk.disk_encryption_key.is_some())
    };
    instance.disks.iter().find(has_key).map_or(Ok(()), |attached| {
        let why =
            format!("the disk {} has a key of its own, which its copy would lack", attached.source.name());
        Err(Failure::unsupported(field, why))
    })
}

/// Makes the draft's instance the body of the insert, but for its disks.
fn describe(
    draft: &mut Draft<'_>,
    name: &str,
    spec: &VmSpec,
    base: Option<&Instance>,
) -> Result<(), Failure> {
    let mut instance = fields::wanted(base, spec, &draft.related, draft.place)?;
    instance.name = name.into();
    instance.labels.insert(JOB_LABEL.into(), draft.marker.to_string());
    instance.shielded_instance_config = std::mem::take(&mut instance.shielded_vm_config);
    draft.instance = instance;
    Ok(())
}

fn insert<'d>(draft: &'d mut Draft<'_>, summary: &str) -> &'d mut Planned<Step> {
    let (nothing, instance) = (&Instance::default(), &draft.instance);
    let hidden =
        [metadata::hidden_changes(nothing, instance), metadata::hidden_partner_changes(nothing, instance)];
    let (write, name) = (Write::insert(Collection::Instances, instance), instance.name.clone());
    let planned = draft.push(write, summary);
    (planned.creates, planned.new_id, planned.unseen) = (true, Some(name), hidden.concat());
    planned
}

/// What a clone takes from its source and may then change, without the addresses that only the source can have,
/// and without its login, since no instance is a template. The machine image brings the rest.
fn inherited(source: &Instance) -> Instance {
    let external = |config: AccessConfig| AccessConfig {
        name: config.name,
        nat_type: config.nat_type,
        network_tier: config.network_tier,
        ..AccessConfig::default()
    };
    let nic = |nic: Nic| Nic {
        name: nic.name,
        network: nic.network,
        subnetwork: nic.subnetwork,
        nic_type: nic.nic_type,
        stack_type: nic.stack_type,
        ipv6_access_configs: nic.ipv6_access_configs.into_iter().map(external).collect(),
        access_configs: nic.access_configs.into_iter().map(external).collect(),
        ..Nic::default()
    };
    let source = source.clone();
    Instance {
        description: source.description,
        labels: source.labels,
        machine_type: source.machine_type,
        min_cpu_platform: source.min_cpu_platform,
        network_interfaces: source.network_interfaces.into_iter().map(nic).collect(),
        metadata: login::without_login(&source.metadata.entries()).into(),
        partner_metadata: source.partner_metadata,
        tags: source.tags.items.unwrap_or_default().into(),
        scheduling: source.scheduling,
        service_accounts: source.service_accounts,
        deletion_protection: source.deletion_protection,
        can_ip_forward: source.can_ip_forward,
        reservation_affinity: source.reservation_affinity,
        local_ssd_encryption_mode: source.local_ssd_encryption_mode,
        post_key_revocation_action_type: source.post_key_revocation_action_type,
        erase_windows_vss_signature: source.erase_windows_vss_signature,
        guest_accelerators: source.guest_accelerators,
        resource_policies: source.resource_policies,
        confidential_instance_config: source.confidential_instance_config,
        advanced_machine_features: source.advanced_machine_features,
        ..Instance::default()
    }
}
