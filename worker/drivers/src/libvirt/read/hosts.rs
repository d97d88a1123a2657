//! Which host a VM is on, and which it can go to.

use futures::future::join_all;
use uuid::Uuid;
use vmjobs_engine::{Fault, Placement};
use vmjobs_schemas::{Code, Failure};

use crate::libvirt::{
    client::{Command, Host, Target, busy, field},
    model::{Destination, Domain, Source},
};

/// By its UUID if the job has settled on one, or else by what the job calls it.
pub async fn find(target: &Target, called: &str, pinned: Option<Uuid>) -> Result<Option<Domain>, Fault> {
    let (mut matches, mut trouble) = (Vec::new(), None);
    for found in join_all(target.hosts.iter().map(|host| matching(host, called, pinned))).await {
        match found {
            Ok(found) => matches.extend(found),
            Err(fault @ (Fault::Down(_) | Fault::Unanswered(_))) => trouble = Some(fault),
            Err(fault) => return Err(fault),
        }
    }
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

/// Of the hosts that `placement` allows, the one with the most free memory.
pub async fn roomiest<'t>(
    target: &'t Target,
    placement: Placement<'_>,
    except: Option<&str>,
) -> Result<&'t Host, Failure> {
    let is_candidate = |host: &&Host| placement.allows(&host.name) && Some(host.name.as_str()) != except;
    let hosts: Vec<_> = target.hosts.iter().filter(is_candidate).collect();
    let mut free = Vec::new();
    for host in &hosts {
        match if hosts.len() > 1 { host.ask(Command::new("nodememstats")).await } else { Ok(String::new()) } {
            Ok(stats) => free.push((host.name.as_str(), available(&stats))),
            Err(fault) => tracing::warn!(node = host.name, %fault, "leaving out a node"),
        }
    }
    target.host(placement.choose(free)?)
}

/// In KiB. The page cache gives way to a guest.
fn available(stats: &str) -> u64 {
    let kib = |name| field(stats, name)?.trim_end_matches("KiB").trim().parse::<u64>().ok();
    ["free", "buffers", "cached"].into_iter().filter_map(kib).fold(0, u64::saturating_add)
}

/// What `to` lacks for a domain that is on `from`.
pub async fn destination(domain: &Domain, from: &Host, to: &Host) -> Result<Destination, Fault> {
    let drives = domain.next.drives().filter_map(|it| Some((it.slot(), it.source()?)));
    let (slots, sources): (Vec<_>, Vec<_>) = drives.unzip();
    let (volumes, mut lacks) = (from.volumes(&sources).await?, Vec::new());
    for ((slot, source), volume) in slots.into_iter().zip(sources).zip(volumes) {
        let is_seen = match volume {
            Some(volume) => to.discover(&volume.pool, &source).await?.is_some(),
            None => matches!(source, Source::Remote(_)),
        };
        lacks.extend((!is_seen).then_some(slot));
    }
    Ok(Destination { node: to.name.clone(), lacks })
}
