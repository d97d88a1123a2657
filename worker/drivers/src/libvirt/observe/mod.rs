//! Finds the job's VM among the hosts, and reads what planning will need.

pub(super) mod domain;
pub(super) mod site;
pub(super) mod storage;

use futures::future::join_all;
use uuid::Uuid;
use vmjobs_engine::{Fault, Look, Purpose, choose_node};
use vmjobs_schemas::{Action, Code, Failure, Job, spec::CloudInit};

use self::{
    domain::{Domain, Vm},
    site::Site,
    storage::Survey,
};
use super::{
    Libvirt,
    client::{Command, Host, field},
    definition::Source,
    seed,
};

/// What the driver saw.
#[derive(Debug, Default)]
pub struct Observed {
    pub(super) vm: Option<Vm>,
    /// What `params.from` names, while there is no VM.
    pub(super) source: Option<Vm>,
    /// The host that the VM is on, or is to be made on.
    pub(super) site: Site,
    /// What the seed of the VM, or of the source, was made from.
    pub(super) seed: Option<CloudInit>,
    /// For `delete` and `rebuild`.
    pub(super) survey: Survey,
    /// For `migrate`.
    pub(super) destination: Option<Destination>,
}

#[derive(Debug)]
pub(super) struct Destination {
    pub node: String,
    /// The slots whose volumes that host does not see.
    pub lacks: Vec<String>,
}

impl Libvirt {
    pub(super) async fn look(&self, look: &Look<'_>) -> Result<Observed, Fault> {
        let job = look.job;
        let pinned = look.pin.and_then(|pin| pin.id.parse().ok());
        let mut observed = Observed { vm: self.find(job.subject(), pinned).await?, ..Observed::default() };
        if look.purpose == Purpose::View {
            return Ok(observed);
        }
        match (job.action, &observed.vm) {
            (Action::Create | Action::Clone | Action::Ensure, None) => {
                if let Some(from) = &job.params.from {
                    let missing =
                        || Failure::new(Code::NotFound, format_args!("params.from: there is no {from}"));
                    observed.source = Some(self.find(from, None).await?.ok_or_else(missing)?);
                }
                self.look_around(job, &mut observed).await?;
            }
            (action, Some(_)) if action.takes_spec() => self.look_around(job, &mut observed).await?,
            (Action::Migrate, Some(vm)) => observed.destination = Some(self.destination(job, vm).await?),
            _ => {}
        }
        if let (Action::Delete | Action::Rebuild, Some(vm)) = (job.action, &observed.vm) {
            // Every host, since they may share storage.
            for host in &self.hosts {
                let mut survey = Survey::default();
                host.survey(vm.domain.uuid, &mut survey).await?;
                observed.survey.needed.append(&mut survey.needed);
                if host.name == vm.domain.node {
                    observed.survey.seeds = survey.seeds;
                }
            }
        }
        Ok(observed)
    }

    async fn look_around(&self, job: &Job, observed: &mut Observed) -> Result<(), Fault> {
        let base = observed.vm.as_ref().or(observed.source.as_ref());
        let host = match base {
            Some(vm) => self.host(&vm.domain.node)?,
            None => self.roomiest(job, None).await?,
        };
        observed.site = host.site(job, &self.pool, base).await?;

        let spec = job.vm_spec();
        let may_change =
            observed.source.is_some() || spec.cloud_init.value().is_some() || !spec.nics.is_empty();
        if let Some(path) = base.and_then(|vm| vm.domain.next.seed()).filter(|_| may_change) {
            let unreadable =
                |cause| Failure::new(Code::InvalidState, format_args!("cannot read {path}: {cause}"));
            observed.seed =
                host.download(&path).await?.map(seed::settings_in).transpose().map_err(unreadable)?;
        }
        Ok(())
    }

    /// By its UUID if the job has settled on one, or else by what the job calls it.
    async fn find(&self, called: &str, pinned: Option<Uuid>) -> Result<Option<Vm>, Fault> {
        let (mut matches, mut trouble) = (Vec::new(), None);
        for found in join_all(self.hosts.iter().map(|host| matching(host, called, pinned))).await {
            match found {
                Ok(found) => matches.extend(found),
                Err(fault @ (Fault::Down(_) | Fault::Unanswered(_))) => trouble = Some(fault),
                Err(fault) => return Err(fault),
            }
        }
        // A migration by other hands leaves a definition behind, of which the running one is the VM.
        let running: Vec<_> = matches.iter().filter(|it| it.live.is_some()).map(|it| it.uuid).collect();
        matches.retain(|domain| domain.live.is_some() || !running.contains(&domain.uuid));
        if let [first, second, ..] = &matches[..] {
            if first.uuid == second.uuid && (first.busy || second.busy) {
                return Err(Fault::Transient(Failure::new(
                    Code::Busy,
                    format_args!("{called} is migrating"),
                )));
            }
            let [first, second] = [first, second].map(|it| format!("{} on {}", it.uuid, it.node));
            return Err(
                Failure::new(Code::AmbiguousVm, format_args!("{called} fits {first} and {second}")).into()
            );
        }
        match (matches.pop(), trouble) {
            (Some(domain), _) => Ok(Some(self.host(&domain.node)?.complete(domain).await?)),
            // It may be on the host that did not answer.
            (None, Some(fault)) => Err(fault),
            (None, None) => Ok(None),
        }
    }

    /// The node that the job names, or else the one with the most free memory.
    async fn roomiest(&self, job: &Job, except: Option<&str>) -> Result<&Host, Fault> {
        let hosts: Vec<_> = self.hosts.iter().filter(|host| Some(host.name.as_str()) != except).collect();
        let mut free = Vec::new();
        for host in &hosts {
            let is_choice = hosts.len() > 1 && job.params.node.is_none();
            match if is_choice { host.run(Command::new("nodememstats")).await } else { Ok(String::new()) } {
                Ok(stats) => free.push((host.name.as_str(), available(&stats))),
                Err(fault) => tracing::warn!(node = host.name, %fault, "leaving out a node"),
            }
        }
        Ok(self.host(choose_node(&job.params, free)?)?)
    }

    async fn destination(&self, job: &Job, vm: &Vm) -> Result<Destination, Fault> {
        let here = &vm.domain.node;
        if job.params.node.as_ref() == Some(here) {
            return Ok(Destination { node: here.clone(), lacks: Vec::new() });
        }
        let (host, mut lacks) = (self.roomiest(job, Some(here)).await?, Vec::new());
        let drives: Vec<_> =
            vm.domain.next.drives().filter_map(|it| Some((it.slot(), it.source()?))).collect();
        for (slot, source) in drives {
            let is_seen = match (self.host(here)?.volume(&source).await?, &source) {
                (Some(volume), _) => host.discover(&volume.pool, &source).await?.is_some(),
                (None, Source::Remote(_)) => true,
                (None, _) => false,
            };
            lacks.extend((!is_seen).then_some(slot));
        }
        Ok(Destination { node: host.name.clone(), lacks })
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

/// In KiB. The page cache gives way to a guest.
fn available(stats: &str) -> u64 {
    let kib = |name| field(stats, name)?.trim_end_matches("KiB").trim().parse::<u64>().ok();
    ["free", "buffers", "cached"].into_iter().filter_map(kib).fold(0, u64::saturating_add)
}
