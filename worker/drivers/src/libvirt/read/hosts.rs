//! Which host a VM is on, and which it can go to.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;
use vmjobs_engine::{Fault, Placement};
use vmjobs_schemas::{Code, Failure};

use super::site::kib;
use crate::libvirt::{
    client::{Command, Host, Target, busy},
    model::Domain,
};

/// How long the other hosts have to answer once the VM is found running, so that one that hangs holds up no job.
/// A stopped domain may be what is left of one that runs elsewhere, so for that they have their whole time.
const GRACE: Duration = Duration::from_secs(3);

/// By its UUID if the job has settled on one, or else by what the job calls it.
pub async fn find(target: &Target, called: &str, pinned: Option<Uuid>) -> Result<Option<Domain>, Fault> {
    let (mut matches, mut trouble) = (Vec::new(), None);
    let mut answers: FuturesUnordered<_> =
        target.hosts.iter().map(|host| matching(host, called, pinned)).collect();
    let mut deadline = None;
    loop {
        let answer = match deadline {
            Some(deadline) => timeout_at(deadline, answers.next()).await.ok().flatten(),
            None => answers.next().await,
        };
        let Some(found) = answer else { break };
        if found.as_ref().is_ok_and(|found| found.iter().any(|domain| domain.live.is_some())) {
            deadline.get_or_insert(Instant::now() + GRACE);
        }
        match found {
            Ok(found) => matches.extend(found),
            Err(fault @ (Fault::Down(_) | Fault::Unanswered(_))) => trouble = Some(fault),
            Err(fault) => return Err(fault),
        }
    }
    matches.sort_by(|a: &Domain, b| a.at.node.cmp(&b.at.node));
    // A migration by other hands leaves a definition behind, of which the running one is the VM.
    let running: Vec<_> = matches.iter().filter(|it| it.live.is_some()).map(|it| it.at.vm).collect();
    matches.retain(|domain| domain.live.is_some() || !running.contains(&domain.at.vm));
    if let [first, second, ..] = &matches[..] {
        if first.at.vm == second.at.vm && (first.busy.is_some() || second.busy.is_some()) {
            return Err(busy(format_args!("{called} is migrating")));
        }
        let [first, second] = [first, second].map(|it| format!("{} on {}", it.at.vm, it.at.node));
        return Err(
            Failure::new(Code::AmbiguousVm, format_args!("{called} fits {first} and {second}")).into()
        );
    }
    match (matches.pop(), trouble) {
        (Some(domain), _) => Ok(Some(domain)),
        // It may be on the host that did not answer.
        (None, Some(fault)) => Err(fault),
        (None, None) => Ok(None),
    }
}

async fn matching(host: &Host, called: &str, pinned: Option<Uuid>) -> Result<Vec<Domain>, Fault> {
    let uuids = match pinned {
        Some(uuid) => vec![uuid],
        None => {
            let fits = |(uuid, name): &(Uuid, String)| name == called || called.parse() == Ok(*uuid);
            host.domains().await?.into_iter().filter(fits).map(|(uuid, _)| uuid).collect()
        }
    };
    let mut found = Vec::new();
    for uuid in uuids {
        found.extend(host.domain(uuid).await?);
    }
    Ok(found)
}

/// Of the hosts that `placement` allows, the one with the most free memory. One that has less than
/// `memory` bytes in all comes last.
pub async fn roomiest<'t>(
    target: &'t Target,
    placement: Placement<'_>,
    except: Option<&str>,
    memory: u64,
) -> Result<&'t Host, Failure> {
    let is_candidate = |host: &&Host| placement.allows(&host.name) && Some(host.name.as_str()) != except;
    let hosts: Vec<_> = target.hosts.iter().filter(is_candidate).collect();
    let mut free = Vec::new();
    for host in &hosts {
        match if hosts.len() > 1 { host.ask(Command::new("nodememstats")).await } else { Ok(String::new()) } {
            Ok(stats) if kib(&stats, "total").is_some_and(|total| total < memory / 1024) => {
                free.push((host.name.as_str(), 0))
            }
            Ok(stats) => free.push((host.name.as_str(), available(&stats).max(1))),
            Err(fault) => tracing::warn!(node = host.name, %fault, "leaving out a node"),
        }
    }
    target.host(placement.choose(free)?)
}

/// In KiB. The page cache gives way to a guest.
pub(super) fn available(stats: &str) -> u64 {
    ["free", "buffers", "cached"].into_iter().filter_map(|name| kib(stats, name)).fold(0, u64::saturating_add)
}
