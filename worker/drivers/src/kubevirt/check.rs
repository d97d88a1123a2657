//! For `vmjobs-worker check`: the credential's privileges, the versions of KubeVirt and CDI, and what their webhooks say to new objects.

use serde_json::json;
use uuid::Uuid;
use vmjobs_engine::{Fault, Finding};
use vmjobs_schemas::Code;

use super::api::{
    CLONE, DATA_VOLUME, MIGRATION, NEEDS, RESTORE, SNAPSHOT, VM, VM_ACTIONS, if_available, reference,
};
use crate::kube::{Client, Kind, SECRET};

/// The first release in which a clone takes patches, and a migration a node.
const LEAST_VERSION: (u32, u32) = (1, 6);
const LEAST_CDI: (u32, u32) = (1, 60);
/// CDI installs this from 1.59.1 on, and any credential may ask whether it is served.
const RECENT_CDI: Kind =
    Kind::new("forklift.cdi.kubevirt.io/v1beta1", "OvirtVolumePopulator", "ovirtvolumepopulators");

pub async fn check(client: &Client) -> Vec<Finding> {
    let mut findings = client.check(NEEDS).await;
    if findings.iter().any(|finding| matches!(finding, Finding::Problem(_) | Finding::Unreachable(_))) {
        return findings;
    }
    findings.push(version(client).await.unwrap_or_else(Finding::from));
    findings.push(cdi_version(client).await.unwrap_or_else(Finding::from));

    let name = format!("vmjobs-check-{}", Uuid::new_v4().simple());
    let template = json!({"spec": {"domain": {"devices": {}, "memory": {"guest": "1Gi"}}}});
    let vm = json!({"runStrategy": "Halted", "template": template});
    let (source, copy) = (reference(&VM, &name), reference(&VM, &format!("{name}-copy")));
    let disk = json!({"source": {"blank": {}}, "storage": {"resources": {"requests": {"storage": "1Gi"}}}});
    for (kind, mut object) in [
        (VM, json!({"spec": vm})),
        (DATA_VOLUME, json!({"spec": disk})),
        (SECRET, json!({"immutable": true})),
        (SNAPSHOT, json!({"spec": {"source": source}})),
        (RESTORE, json!({"spec": {"target": source, "virtualMachineSnapshotName": name}})),
        (CLONE, json!({"spec": {"source": source, "target": copy}})),
        (MIGRATION, json!({"spec": {"vmiName": name}})),
    ] {
        object["metadata"] = json!({"name": name});
        let answer = match client.try_creating(&kind, object).await {
            // Only this webhook looks for the VM, so its saying so shows that it answers.
            Err(fault) if kind == MIGRATION && fault.failure().message.contains("does not exist") => Ok(()),
            answer => answer,
        };
        findings.extend(verdict(&format!("creating a {}", kind.name), answer));
    }
    findings
}

async fn version(client: &Client) -> Result<Finding, Fault> {
    let answer = client.fetch(&format!("/apis/{}/version", VM_ACTIONS.api_version), &[]).await?;
    Ok(judge("KubeVirt", answer["gitVersion"].as_str().unwrap_or_default(), LEAST_VERSION))
}

/// Only CDI's own object has its version. That is in no namespace, so a Role cannot open it.
async fn cdi_version(client: &Client) -> Result<Finding, Fault> {
    let installed =
        if_available(client.fetch(&format!("/apis/{}/cdis", DATA_VOLUME.api_version), &[]).await)?;
    if let Some(version) = installed["items"][0]["status"]["observedVersion"].as_str() {
        return Ok(judge("CDI", version, LEAST_CDI));
    }
    let rest = format!("the least is {}.{}, and to tell more takes `list cdis`", LEAST_CDI.0, LEAST_CDI.1);
    Ok(if client.serves(&RECENT_CDI).await? {
        Finding::Good(format!("CDI is 1.59.1 or later; {rest}"))
    } else {
        Finding::Warning(format!("CDI seems to be older than 1.59.1; {rest}"))
    })
}

fn judge(product: &str, version: &str, (major, minor): (u32, u32)) -> Finding {
    let mut numbers =
        version.trim_start_matches('v').split('.').map_while(|number| number.parse::<u32>().ok());
    match numbers.next().zip(numbers.next()) {
        Some(found) if found >= (major, minor) => Finding::Good(format!("{product} {version} is supported")),
        Some(_) => {
            Finding::Problem(format!("{product} {version} is not supported; the least is {major}.{minor}"))
        }
        None => Finding::Warning(format!(
            "{product} gives `{version}` as its version; the least is {major}.{minor}"
        )),
    }
}

/// A missing privilege has been named already.
fn verdict(call: &str, answer: Result<(), Fault>) -> Option<Finding> {
    match answer {
        Ok(()) => Some(Finding::Good(format!("a dry run of {call} is answered"))),
        Err(fault) if fault.failure().code == Code::PermissionDenied => None,
        // The cluster's policy may be against this one object, or it may have no snapshots.
        Err(fault) if matches!(fault.failure().code, Code::InvalidSpec | Code::Unsupported) => {
            Some(Finding::Warning(format!("a dry run of {call} is refused: {fault}")))
        }
        Err(fault) => Some(Finding::Problem(format!("a dry run of {call} fails: {fault}"))),
    }
}
