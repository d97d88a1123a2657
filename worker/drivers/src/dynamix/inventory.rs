//! What the driver tells of a target as a whole.

use std::collections::HashMap;

use serde_json::Value;
use vmjobs_engine::{Fault, Finding, Listed};
use vmjobs_schemas::Name;

use super::{
    client::{Client, Extras},
    model::{Compute, Policies, as_id},
    trial, unverified, view,
};

pub async fn ping(client: &Client) -> Result<(), Fault> {
    shortest_list(client).await.map(drop)
}

pub async fn check(client: &Client) -> Vec<Finding> {
    let is_too_old = match shortest_list(client).await {
        Ok(list) => list.is_array(),
        Err(fault) => return vec![fault.into()],
    };
    let mut findings = vec![Finding::Good(format!("the controller accepts the {}", client.login_kind()))];
    let mut sample = None;
    for group in &client.groups {
        match check_group(client, *group, &mut findings).await {
            Ok(compute) => sample = sample.or(compute),
            Err(fault) => findings.push(Finding::Problem(format!("resource group {group}: {fault}"))),
        }
    }
    findings.extend(trial::findings(client).await);
    let policies = match client.policies().await {
        Ok(policies) => policies,
        Err(fault) => return [findings, vec![fault.into()]].concat(),
    };
    findings.push(version(is_too_old, &policies, sample.as_ref()));
    findings.extend(match (&policies, policies.choose(client.default_policy)) {
        (Policies::Unknown, _) => Some(Finding::Warning("this login may not list storage policies".into())),
        (_, Err(why)) => Some(Finding::Warning(format!("storage_policy_id: {why}"))),
        (_, Ok(chosen)) => chosen.map(|id| Finding::Good(format!("the storage policy {id} is enabled"))),
    });
    findings
}

pub async fn list(client: &Client) -> Result<Vec<Listed>, Fault> {
    let (mut computes, mut uses) = (Vec::new(), HashMap::<_, usize>::new());
    for group in &client.groups {
        computes.extend(client.group(*group).await?);
    }
    computes.iter().for_each(|compute| *uses.entry(&compute.name).or_default() += 1);
    let listed = computes.iter().map(|compute| {
        let name = &compute.name;
        let by_name = uses[name] == 1 && as_id(name).is_none() && name.parse::<Name>().is_ok();
        let subject = if by_name { name.clone() } else { compute.id.to_string() };
        Listed { subject, resource: view::resource(compute), labels: compute.tags.clone() }
    });
    Ok(listed.collect())
}

async fn shortest_list(client: &Client) -> Result<Value, Fault> {
    client.read("compute/list", &[("page", "1".into()), ("size", "1".into())]).await
}

/// No call gives the version, so it is told by what each one added.
fn version(is_too_old: bool, policies: &Policies, sample: Option<&Compute>) -> Finding {
    let is_4 = sample.map(|compute| !compute.is_on_platform_3());
    let version = match (policies, is_4) {
        _ if is_too_old => {
            return Finding::Warning("the platform is older than 3.8.7, the least that is supported".into());
        }
        (Policies::Enabled(_), _) => "4.6 or later",
        (Policies::Unsupported, Some(true)) => "4.0 to 4.5",
        (Policies::Unknown, Some(true)) => "4.0 or later",
        (_, Some(false)) => "3.8.7 or a later 3",
        (Policies::Unsupported, None) => "3.8.7 to 4.5",
        (Policies::Unknown, None) => "3.8.7 or later",
    };
    Finding::Good(format!("the platform is {version}, which is supported"))
}

/// Makes each read that a job would, on the group's first compute, and gives that.
async fn check_group(
    client: &Client,
    group: u64,
    findings: &mut Vec<Finding>,
) -> Result<Option<Compute>, Fault> {
    client.require_group(group).await?;
    let computes = client.group(group).await?;
    let Some(first) = computes.first() else {
        findings.push(Finding::Good(format!("resource group {group} can be read, and is empty")));
        return Ok(None);
    };
    let compute = client.get(first.id, Extras::ALL).await?;
    findings
        .push(Finding::Good(format!("resource group {group}: its {} computes can be read", computes.len())));
    let wanted = [
        unverified::NUMA_AFFINITY,
        unverified::CPU_PIN,
        unverified::HP_BACKED,
        unverified::CHIPSET,
        unverified::AUTO_START,
    ];
    let mut hidden: Vec<_> =
        wanted.into_iter().filter(|name| !compute.recent.0.contains_key(*name)).collect();
    hidden.extend(compute.pci_devices.is_none().then_some("PCI devices"));
    if !hidden.is_empty() {
        let hidden = hidden.join(", ");
        findings.push(Finding::Warning(format!("jobs cannot set what the platform does not show: {hidden}")));
    }
    if compute.image_id != 0
        && let Some(flaw) = client.image_flaw(compute.image_id).await?
    {
        findings.push(Finding::Warning(format!("jobs cannot use image {}: {flaw}", compute.image_id)));
    }
    Ok(Some(compute))
}
