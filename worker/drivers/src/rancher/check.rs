//! For `vmjobs-worker check`: the privileges, Rancher's version, and whether a change would be let in.

use serde_json::Value;
use vmjobs_engine::{Fault, Finding};

use super::api::{self, CLUSTER, CLUSTER_API, SETTING};
use super::machines::{Machines, is_stuck};
use crate::kube::Client;
use crate::kube::object::{given, name};

const LEAST: (u32, u32) = (2, 12);

pub async fn check(client: &Client) -> Vec<Finding> {
    let [newer, older] = CLUSTER_API;
    let is_older = matches!(client.serves(&api::deployment(newer)).await, Ok(false));
    let mut findings = client.check(&api::needs(if is_older { older } else { newer })).await;
    if findings.iter().all(|finding| matches!(finding, Finding::Good(_) | Finding::Warning(_))) {
        findings.push(version(client, is_older).await);
        findings.extend(clusters(client).await.unwrap_or_else(|fault| vec![fault.into()]));
    }
    findings
}

/// Every user of Rancher may read its settings. A service account may not, so Cluster API's version has to tell.
async fn version(client: &Client, is_older: bool) -> Finding {
    let setting = client.get_cluster_wide(&SETTING, "server-version").await.ok().flatten();
    let version = setting.and_then(|setting| given(&setting["value"]).or(given(&setting["default"])));
    let version = version.unwrap_or_default();
    let mut numbers =
        version.trim_start_matches('v').split(['.', '-']).map_while(|it| it.parse::<u32>().ok());
    let least = format!("the least is {}.{}", LEAST.0, LEAST.1);
    match numbers.next().zip(numbers.next()) {
        Some(release) if release >= LEAST => Finding::Good(format!("Rancher {version} is supported")),
        Some(_) => Finding::Warning(format!("Rancher {version} is not supported; {least}")),
        None if is_older => Finding::Warning(format!(
            "Rancher is 2.13 or earlier, and its setting server-version cannot be read; {least}"
        )),
        None => Finding::Good("Rancher is 2.14 or later, which is supported".to_owned()),
    }
}

async fn clusters(client: &Client) -> Result<Vec<Finding>, Fault> {
    let summary = |cluster: Value| {
        let stuck = is_stuck(&cluster).then(|| {
            let state = format!("Rancher applies no change to the pools of {}", name(&cluster));
            Finding::Warning(Machines::default().with_complaints(&cluster, state))
        });
        cluster["spec"]["rkeConfig"].is_object().then(|| (name(&cluster).to_owned(), stuck))
    };
    let provisioned = Vec::from_iter(client.list(&CLUSTER, None, summary).await?.into_iter().flatten());
    let Some((first, _)) = provisioned.first() else {
        let message = format!("namespace {} has no cluster that Rancher provisions", client.namespace);
        return Ok(vec![Finding::Warning(message)]);
    };
    client.try_patch(&CLUSTER, first).await?;
    let admitted = Finding::Good(format!("a dry run of a change to {first} is admitted"));
    Ok([admitted].into_iter().chain(provisioned.into_iter().filter_map(|(_, stuck)| stuck)).collect())
}
