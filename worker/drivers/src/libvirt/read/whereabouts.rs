//! Which host each domain is on. Unlike the inventory, this does without a host that fails or hangs.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use vmjobs_engine::Whereabouts;

use crate::libvirt::client::Target;

const PATIENCE: Duration = Duration::from_secs(10);

pub async fn whereabouts(target: &Target) -> Whereabouts {
    let answers = join_all(target.hosts.iter().map(|host| timeout(PATIENCE, host.domains()))).await;
    let mut found = Whereabouts { nodes: target.hosts.len(), ..Whereabouts::default() };
    for (host, answer) in target.hosts.iter().zip(answers) {
        let Ok(Ok(domains)) = answer else {
            found.silent = Some(host.name.clone());
            continue;
        };
        let spellings = domains.into_iter().flat_map(|(uuid, name)| [uuid.to_string(), name]);
        found.vms.extend(spellings.map(|spelling| (spelling, host.name.clone())));
    }
    found
}
