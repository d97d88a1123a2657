//! What the driver tells of a target as a whole.

use std::collections::HashMap;

use vmjobs_engine::{Fault, Finding, Listed};
use vmjobs_schemas::Name;

use super::{
    client::{Client, Extras},
    model::as_id,
    unverified, view,
};

pub async fn ping(client: &Client) -> Result<(), Fault> {
    let first = [("page", "1".into()), ("size", "1".into())];
    client.read::<serde_json::Value>("compute/list", &first).await.map(drop)
}

pub async fn check(client: &Client) -> Vec<Finding> {
    if let Err(fault) = ping(client).await {
        return vec![fault.into()];
    }
    let mut findings = vec![Finding::Good(format!("the controller accepts the {}", client.login_kind()))];
    for group in &client.groups {
        let finding = check_group(client, *group).await;
        findings.push(
            finding.unwrap_or_else(|fault| Finding::Problem(format!("resource group {group}: {fault}"))),
        );
    }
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

async fn check_group(client: &Client, group: u64) -> Result<Finding, Fault> {
    let computes = client.group(group).await?;
    let Some(first) = computes.first() else {
        return Ok(Finding::Warning(format!(
            "resource group {group} shows no computes: it is empty, or not open to this login"
        )));
    };
    let compute = client.get(first.id, Extras::ALL).await?;
    let good = format!("resource group {group}: its {} computes can be read", computes.len());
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
    Ok(match hidden.join(", ").as_str() {
        "" => Finding::Good(good),
        hidden => {
            Finding::Warning(format!("{good}, but jobs cannot set what the platform does not show: {hidden}"))
        }
    })
}
