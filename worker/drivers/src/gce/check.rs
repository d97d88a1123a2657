//! What `vmjobs-worker check` reports.

use reqwest::Method;
use serde_json::json;
use vmjobs_engine::{Fault, Finding};

use super::{
    client::{Client, Wire},
    model::{Disk, Instance, Project, parse},
    version::Version,
};

/// The permissions that Google will test on an instance, and what each is for.
const ON_INSTANCES: [(&str, &str); 26] = [
    ("get", "every job"),
    ("start", "start, and any change that needs a stop"),
    ("stop", "stop, and any change that needs one"),
    ("reset", "reset"),
    ("suspend", "pause"),
    ("resume", "resume"),
    ("delete", "delete"),
    ("update", "description, rebuild and rollback"),
    ("setLabels", "labels"),
    ("setMetadata", "metadata and cloud_init"),
    ("setTags", "network tags"),
    ("setMachineType", "cpu, memory and machine_type"),
    ("setMinCpuPlatform", "min_cpu_platform"),
    ("setMachineResources", "guest_accelerators"),
    ("addResourcePolicies", "resource_policies"),
    ("removeResourcePolicies", "resource_policies"),
    ("setScheduling", "scheduling and autostart"),
    ("setServiceAccount", "service_account"),
    ("updateNetworkInterface", "nics"),
    ("attachDisk", "new disks"),
    ("detachDisk", "detaching disks"),
    ("setDiskAutoDelete", "auto_delete, and sparing a shared disk"),
    ("addAccessConfig", "access_config"),
    ("deleteAccessConfig", "access_config"),
    ("setDeletionProtection", "deletion_protection"),
    ("updateShieldedVmConfig", "shielded_vm_config"),
];
const ON_DISKS: [(&str, &str); 7] = [
    ("get", "every job"),
    ("getIamPolicy", "seeing that a replaced disk loses no policy"),
    ("use", "new disks"),
    ("resize", "growing disks"),
    ("update", "iops and bandwidth"),
    ("createSnapshot", "snapshot and clone"),
    ("delete", "rebuild and rollback"),
];

pub async fn findings(client: &Client) -> Vec<Finding> {
    let place = &client.place;
    if let Err(fault) = client.log_in().await {
        return vec![fault.into()];
    }
    let mut findings = vec![Finding::Good("the credential gives an access token".into())];
    let mut instance = None;
    // Every job reads through both.
    for version in [Version::Beta, Version::V1] {
        match client.first(version, &place.zonal("instances")).await {
            Ok(first) => instance = first.as_ref().map(parse::<Instance>),
            Err(fault) => return [findings, vec![fault.into()]].concat(),
        }
    }
    findings.push(Finding::Good("the API answers in v1 and beta, the versions that are supported".into()));
    let lists = [
        (place.zonal("operations"), "following a write whose reply was lost"),
        (place.global("operations"), "following a write whose reply was lost"),
        (place.zonal("disks"), "disks"),
        (place.zonal("machineTypes"), "cpu and memory"),
        (place.global("snapshots"), "snapshots"),
        (place.global("machineImages"), "clone and backups"),
        (place.global("images"), "the project's own images"),
        (place.global("networks"), "nics"),
        (place.regional(&place.project, "subnetworks"), "nics"),
        (place.regional(&place.project, "addresses"), "telling a reserved address from an ephemeral one"),
    ];
    for (path, purpose) in lists {
        findings.push(match client.first(Version::V1, &path).await {
            Ok(_) => Finding::Good(format!("{path} can be listed")),
            Err(fault) => Finding::Warning(format!("{path} cannot be listed, for {purpose}: {fault}")),
        });
    }
    findings.push(match client.get::<Project>(Version::V1, &place.project()).await {
        Ok(_) => Finding::Good("the project can be read".into()),
        Err(fault) => Finding::Warning(format!("the project cannot be read, for its SSH keys: {fault}")),
    });
    let Some(instance) = instance else {
        findings
            .push(Finding::Warning(format!("{} has no instance on which to test permissions", place.zone)));
        return findings;
    };
    let mut samples = vec![("instances", place.instance(&instance.name), &ON_INSTANCES[..])];
    let disk = instance.disks.first().filter(|attached| place.has_disk(&attached.source));
    samples.extend(disk.map(|attached| ("disks", attached.source.clone(), &ON_DISKS[..])));
    for (collection, path, needed) in samples {
        findings.extend(
            permissions(client, collection, &path, needed).await.unwrap_or_else(|fault| vec![fault.into()]),
        );
    }
    if let Some(attached) = disk {
        findings.push(match try_tags(client, &attached.source).await {
            Ok(()) => Finding::Good("a disk's tags can be read".into()),
            Err(fault) => {
                Finding::Warning(format!("a disk's tags cannot be read, for rebuild and rollback: {fault}"))
            }
        });
    }
    findings
}

async fn try_tags(client: &Client, disk: &str) -> Result<(), Fault> {
    let disk = client.get::<Disk>(Version::V1, disk).await?.unwrap_or_default();
    client.tags_of_disk(&disk.id).await.map(drop)
}

async fn permissions(
    client: &Client,
    collection: &str,
    path: &str,
    needed: &[(&str, &str)],
) -> Result<Vec<Finding>, Fault> {
    let needed: Vec<_> =
        needed.iter().map(|(verb, purpose)| (format!("compute.{collection}.{verb}"), *purpose)).collect();
    let body = Some(json!({"permissions": needed.iter().map(|(name, _)| name).collect::<Vec<_>>()}));
    let wire = Wire {
        name: "testIamPermissions",
        verb: Method::POST,
        path: format!("{path}/testIamPermissions"),
        query: Vec::new(),
        body,
    };
    let held: Vec<String> = parse(&client.read(Version::V1, &wire).await?["permissions"]);
    let missing = needed.iter().filter(|(name, _)| !held.contains(name));
    let mut findings: Vec<_> = missing
        .map(|(name, purpose)| {
            let finding = if name.ends_with(".get") { Finding::Problem } else { Finding::Warning };
            finding(format!("{name} is missing; it is needed for {purpose}"))
        })
        .collect();
    if findings.is_empty() {
        findings.push(Finding::Good(format!("{} permissions on {collection} are granted", needed.len())));
    }
    Ok(findings)
}
