//! An instance in a job's terms. No metadata value and no encryption key is copied.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use vmjobs_engine::View;
use vmjobs_schemas::{
    Patch, Resource, Size, VmSpec,
    spec::{
        Cpu, Disk, Nic,
        gce::{
            AccessConfig, AliasIpRange, GceDisk, GceNic, GceSpec, ReservationAffinity, Scheduling,
            ServiceAccount, ShieldedVmConfig,
        },
    },
};

use super::{
    instance::{BOOT, Instance, SnapshotSet, fields, images_of, items, labels, long, metadata, power, text},
    place::{Place, name_of, shortest},
    version::{self, is_set},
};
use crate::common::power_in_state;

pub fn view(instance: &Instance, snapshots: Option<&[SnapshotSet]>, place: &Place) -> View {
    let raw = &instance.raw;
    let mut resource = resource(raw, place);
    let keys = |map: serde_json::Map<_, _>| map.into_iter().map(|(key, _)| key).collect::<Value>();
    let set = |set: &SnapshotSet| json!({"name": set.name, "created": set.created, "complete": set.complete});
    let computed = [
        ("api", version::choose(raw, raw, &[]).map_or(Value::Null, |choice| json!(choice))),
        ("cpu_platform", raw["cpuPlatform"].clone()),
        ("metadata_keys", keys(metadata(raw))),
        ("partner_metadata_namespaces", keys(fields(&raw["partnerMetadata"]))),
        ("snapshots", snapshots.map_or(Value::Null, |sets| sets.iter().map(set).collect())),
    ];
    resource.details.extend(
        computed.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)),
    );
    View::new(resource, state(instance, place))
}

pub fn resource(raw: &Value, place: &Place) -> Resource {
    let nics = items(&raw["networkInterfaces"]);
    let internal = nics.iter().flat_map(|nic| [&nic["networkIP"], &nic["ipv6Address"]]);
    let external = nics.iter().flat_map(|nic| items(&nic["accessConfigs"])).map(|config| &config["natIP"]);
    Resource {
        // A name can be given again, and Google's id cannot.
        id: text(raw, "name").into(),
        uid: read(&raw["id"]),
        name: read(&raw["name"]),
        node: Some(place.zone.clone()),
        power: Some(power(raw)),
        addresses: internal.chain(external).filter_map(read).collect(),
        details: fields(&json!({"status": raw["status"]})),
    }
}

/// A spec that plans no change.
pub fn state(instance: &Instance, place: &Place) -> VmSpec {
    let (raw, machine) = (&instance.raw, &instance.machine);
    let disk = |attached: &Value| Disk {
        size: long(&attached["diskSizeGb"]).filter(|size| *size > 0).map(Size::from_gib),
        storage: instance
            .disk(attached)
            .and_then(|disk| disk["type"].as_str())
            .map(|kind| name_of(kind).into()),
        image: None,
    };
    let nic = |nic: &Value| Nic {
        network: nic["network"].as_str().map(|url| shortest(url, |name| place.network(name))),
        model: shown(&nic["nicType"]),
        ..Nic::default()
    };
    let boot_disk = instance.attachment(BOOT).and_then(|attached| instance.disk(attached));
    VmSpec {
        cpu: Patch::observed(
            machine.cpus.try_into().ok().map(|cores: u32| Cpu { cores: cores.into(), ..Cpu::default() }),
        ),
        memory: Size::from_mib(machine.memory_mb).into(),
        disks: by_disk(instance, |attached| disk(attached).into()),
        nics: by_nic(raw, |card| nic(card).into()),
        image: boot_disk.and_then(|disk| images_of(disk).next()).map(String::from),
        labels: labels(raw).into_iter().map(|(key, value)| (key, value.into())).collect(),
        description: shown(&raw["description"]),
        autostart: shown(&raw["scheduling"]["automaticRestart"]),
        power: power_in_state(power(raw)),
        gce: Some(block(instance, place)),
        ..VmSpec::default()
    }
}

fn block(instance: &Instance, place: &Place) -> GceSpec {
    let raw = &instance.raw;
    let (scheduling, shielded) = (&raw["scheduling"], &raw["shieldedVmConfig"]);
    let (account, reservation) = (&raw["serviceAccounts"][0], &raw["reservationAffinity"]);
    let disk = |attached: &Value| GceDisk {
        source: instance.disk(attached).and_then(|disk| read(&disk["name"])),
        auto_delete: Some(attached["autoDelete"] == true),
        multi_writer: instance.disk(attached).is_some_and(|disk| disk["multiWriter"] == true).then_some(true),
    };
    GceSpec {
        machine_type: Some(instance.machine.name.clone()),
        min_cpu_platform: shown(&raw["minCpuPlatform"]),
        disks: by_disk(instance, disk),
        nics: by_nic(raw, |card| nic(card, place)),
        tags: Patch::Value(read(&raw["tags"]["items"]).unwrap_or_default()),
        scheduling: Patch::Value(Scheduling {
            on_host_maintenance: shown(&scheduling["onHostMaintenance"]),
            provisioning_model: shown(&scheduling["provisioningModel"]),
            preemptible: shown(&scheduling["preemptible"]),
            instance_termination_action: shown(&scheduling["instanceTerminationAction"]),
            min_node_cpus: shown(&scheduling["minNodeCpus"]),
            maintenance_interval: shown(&scheduling["maintenanceInterval"]),
            maintenance_freeze_duration_hours: shown(&scheduling["maintenanceFreezeDurationHours"]),
            protection_tier: shown(&scheduling["protectionTier"]),
        }),
        service_account: shown(&account["email"])
            .map(|email| ServiceAccount { email, scopes: read(&account["scopes"]) }),
        deletion_protection: (raw["deletionProtection"] == true).into(),
        can_ip_forward: (raw["canIpForward"] == true).into(),
        reservation_affinity: shown(&reservation["consumeReservationType"]).map(|consume_reservation_type| {
            ReservationAffinity {
                consume_reservation_type,
                key: read(&reservation["key"]),
                values: read(&reservation["values"]).unwrap_or_default(),
            }
        }),
        local_ssd_encryption_mode: read(&raw["localSsdEncryptionMode"]),
        post_key_revocation_action_type: shown(&raw["postKeyRevocationActionType"]),
        erase_windows_vss_signature: read(&raw["eraseWindowsVssSignature"]),
        shielded_vm_config: Patch::observed(shielded.is_object().then(|| ShieldedVmConfig {
            enable_secure_boot: shown(&shielded["enableSecureBoot"]),
            enable_vtpm: shown(&shielded["enableVtpm"]),
            enable_integrity_monitoring: shown(&shielded["enableIntegrityMonitoring"]),
        })),
        ..GceSpec::default()
    }
}

fn nic(nic: &Value, place: &Place) -> GceNic {
    let range = |range: &Value| AliasIpRange {
        ip_cidr_range: text(range, "ipCidrRange").into(),
        subnetwork_range_name: read(&range["subnetworkRangeName"]),
        candidate_subnetwork_range_names: read(&range["candidateSubnetworkRangeNames"]).unwrap_or_default(),
    };
    // Nothing tells a reserved `natIP` from an ephemeral one, which a stop takes away. So it is in
    // `resource.addresses`, and not here.
    let external = |config: &Value| AccessConfig {
        nat_ip: None,
        network_tier: read(&config["networkTier"]),
        ip_collection: read(&config["ipCollection"]),
    };
    GceNic {
        subnetwork: nic["subnetwork"].as_str().map(|url| shortest(url, |name| place.subnetwork(name))),
        network_ip: read(&nic["networkIP"]),
        alias_ip_ranges: Patch::Value(items(&nic["aliasIpRanges"]).iter().map(range).collect()),
        access_config: Patch::observed(items(&nic["accessConfigs"]).first().map(external)),
    }
}

fn by_disk<T>(instance: &Instance, describe: impl Fn(&Value) -> T) -> BTreeMap<String, T> {
    // A data disk whose device is called `boot` has no name in a spec.
    let named = instance.attachments().filter(|(name, attached)| *name != BOOT || attached["boot"] == true);
    named.map(|(name, attached)| (name.into(), describe(attached))).collect()
}

fn by_nic<T>(raw: &Value, describe: impl Fn(&Value) -> T) -> BTreeMap<String, T> {
    items(&raw["networkInterfaces"]).iter().map(|nic| (text(nic, "name").into(), describe(nic))).collect()
}

fn read<T: DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok().filter(|_| value.is_boolean() || is_set(value))
}

fn shown<T: DeserializeOwned>(value: &Value) -> Patch<T> {
    Patch::observed(read(value))
}
