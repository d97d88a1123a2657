//! Choosing an id and a node. Proxmox reserves neither, and its memory figures lag.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use uuid::Uuid;
use vmjobs_engine::{Fault, Look, choose_node, held};
use vmjobs_schemas::{Code, Failure, Job, Size};

use super::{Vm, images, is_id, parse_id};
use crate::proxmox::{Proxmox, client::Storage, config::Config};

/// By then the id is in the listing, and the VM's memory in the node's statistics.
const CLAIMS_HOLD_FOR: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct NewVm {
    pub id: u32,
    pub node: String,
    pub source: Option<Source>,
}

/// What a clone is made from.
#[derive(Debug)]
pub struct Source {
    pub id: u32,
    pub node: String,
    pub config: Config,
    pub full: bool,
    /// Whether the copy can be made straight onto another node. Otherwise it is made here and moved.
    pub is_shared: bool,
}

/// What this worker's jobs have just chosen, so that jobs which run at once choose differently.
/// Between workers, the engine's lock on the id does that.
#[derive(Default)]
pub struct Claims(Mutex<HashMap<Uuid, Claim>>);

struct Claim {
    made: Instant,
    id: Option<u32>,
    memory: Option<(String, u64)>,
}

impl Claims {
    fn current(&self) -> MutexGuard<'_, HashMap<Uuid, Claim>> {
        let mut claims = held(&self.0);
        claims.retain(|_, claim| claim.made.elapsed() < CLAIMS_HOLD_FOR);
        claims
    }

    /// Lets `choose` see the other jobs' claims, and notes its choice unless the job is a dry run.
    fn make<T>(&self, look: &Look<'_>, choose: impl FnOnce(Vec<&Claim>, &mut Claim) -> T) -> T {
        let mut claims = self.current();
        let mut own =
            claims.remove(&look.marker).unwrap_or(Claim { made: Instant::now(), id: None, memory: None });
        let choice = choose(claims.values().collect(), &mut own);
        if !look.job.dry_run {
            claims.insert(look.marker, Claim { made: Instant::now(), ..own });
        }
        choice
    }
}

impl Proxmox {
    pub(super) async fn place_new(&self, look: &Look<'_>, began: Instant) -> Result<NewVm, Fault> {
        let (job, spec) = (look.job, look.job.vm_spec());
        let storages = self.client.storages().await?;
        let source = match &job.params.from {
            Some(from) => Some(self.source(job, from, &storages).await?),
            None => None,
        };
        let mut needed: BTreeSet<_> =
            spec.disks.values().filter_map(|disk| disk.value()?.storage.clone()).collect();
        needed.extend(source.iter().flat_map(|source| storages_after(job, &source.config)));

        let mut tied_to =
            source.as_ref().filter(|source| !source.full && !source.is_shared).map(|s| s.node.clone());
        for image in images(job, None) {
            match image.split_once(':') {
                Some((storage, _)) => drop(needed.insert(storage.to_owned())),
                None => {
                    tied_to = tied_to.or(self.find("spec.image", image).await?.map(|template| template.node))
                }
            }
        }
        if let Some(node) = tied_to.as_ref().filter(|node| !allows(job, node)) {
            let why = format_args!(
                "a linked clone on local storage, or an import from a template, stays on {node}"
            );
            return Err(Failure::invalid("params.node", why).into());
        }
        let inherited = Size::from_mib(source.as_ref().map_or(512, |source| source.config.memory_mib()));
        let memory = spec.memory.value().unwrap_or(&inherited);
        let fits = |node: &str| {
            tied_to.as_ref().is_none_or(|tied| tied == node) && has_all(&storages, node, &needed)
        };
        let node = self.choose_node(look, *memory, fits).await?;
        Ok(NewVm { id: self.choose_id(look, began).await?, node, source })
    }

    pub(super) async fn place_moved(&self, look: &Look<'_>, vm: &Vm) -> Result<String, Fault> {
        if look.job.params.node.as_ref() == Some(&vm.node) {
            return Ok(vm.node.clone());
        }
        let (storages, needed) = (self.client.storages().await?, storages_after(look.job, &vm.in_force));
        let fits = |node: &str| node != vm.node && has_all(&storages, node, &needed);
        self.choose_node(look, Size::from_mib(vm.in_force.memory_mib()), fits).await
    }

    async fn source(&self, job: &Job, from: &str, storages: &[Storage]) -> Result<Source, Fault> {
        let missing = |what: String| Failure::new(Code::NotFound, format_args!("{what} does not exist"));
        let params = &job.params;
        let vm =
            self.find("params.from", from).await?.ok_or_else(|| missing(format!("params.from: {from}")))?;
        let is_template = vm.config.flag("template");
        if params.full == Some(false) && (!is_template || params.storage.is_some()) {
            let why = "a linked clone is made from a template, and stays on the template's storage";
            return Err(Failure::invalid("params.full", why).into());
        }
        let config = match &params.snapshot {
            None => vm.in_force,
            Some(name)
                if self.client.snapshots(&vm.node, vm.id).await?.iter().any(|row| row.name == *name) =>
            {
                Config(self.client.snapshot_config(&vm.node, vm.id, name).await?)
            }
            Some(name) => return Err(missing(format!("params.snapshot: snapshot {name} of {from}")).into()),
        };
        let shared = |name: &String| storages.iter().any(|row| row.storage == *name && row.shared.is_set());
        let is_shared = config.storages().iter().chain(&params.storage).all(shared);
        let must_leave = !is_shared && !allows(job, &vm.node);
        let full = params.full.unwrap_or(!is_template || params.storage.is_some() || must_leave);
        Ok(Source { id: vm.id, node: vm.node, config, full, is_shared })
    }

    /// A node that the job names is taken as it is: if it does not fit, Proxmox says why.
    async fn choose_node(
        &self,
        look: &Look<'_>,
        memory: Size,
        fits: impl Fn(&str) -> bool,
    ) -> Result<String, Fault> {
        let params = &look.job.params;
        let mut nodes = self.client.nodes().await?;
        nodes.retain(|node| node.is_online() && (params.node.is_some() || fits(&node.node)));
        nodes.sort_by(|one, other| other.node.cmp(&one.node));
        if nodes.is_empty() {
            let message = "no node can take the VM: it must be online, and have the VM's storages";
            return Err(Failure::new(Code::NotFound, message).into());
        }
        self.claims.make(look, |others, own| {
            let claimed = |name: &str| {
                let here =
                    others.iter().filter_map(|claim| claim.memory.as_ref()).filter(|(node, _)| node == name);
                here.fold(0, |sum: u64, (_, bytes)| sum.saturating_add(*bytes))
            };
            // From the middle of the range, so that nodes still rank when all are overcommitted.
            let free = |free: u64, name| (u64::MAX / 2).saturating_add(free).saturating_sub(claimed(name));
            let ranked = nodes.iter().map(|node| (node.node.as_str(), free(node.free_memory(), &node.node)));
            let node = choose_node(params, ranked)?.to_owned();
            own.memory = Some((node.clone(), memory.bytes()));
            Ok(node)
        })
    }

    async fn choose_id(&self, look: &Look<'_>, began: Instant) -> Result<u32, Fault> {
        let (subject, given) = (look.job.subject(), look.job.params.id.as_deref());
        if is_id(subject) {
            if given.is_some_and(|id| id != subject) {
                return Err(Failure::invalid("params.id", "`vm` gives another id").into());
            }
            return Ok(parse_id("vm", subject)?);
        }
        if let Some(id) = given {
            let id = parse_id("params.id", id)?;
            let taken = Failure::new(Code::AlreadyExists, format_args!("params.id: {id} is taken"));
            return if self.client.is_free(id).await? { Ok(id) } else { Err(taken.into()) };
        }
        let none_left = || Failure::new(Code::PlatformError, "Proxmox offers no free id");
        let lowest = self.client.next_id().await?.ok_or_else(none_left)?;
        let mut used: BTreeSet<_> =
            self.directory.listing(&self.client, began).await?.keys().copied().collect();
        used.remove(&lowest);
        used.extend(look.taken.iter().filter_map(|id| id.parse::<u32>().ok()));
        loop {
            let id = self.claims.make(look, |others, own| {
                used.extend(others.iter().filter_map(|claim| claim.id));
                own.id = (lowest..=999_999_999).find(|id| !used.contains(id));
                own.id.ok_or_else(none_left)
            })?;
            if id == lowest || self.client.is_free(id).await? {
                return Ok(id);
            }
            used.insert(id);
        }
    }
}

fn allows(job: &Job, node: &String) -> bool {
    job.params.node.as_ref().is_none_or(|named| named == node) && !job.params.exclude_nodes.contains(node)
}

/// The storages that a copy of the VM will be on.
fn storages_after(job: &Job, config: &Config) -> BTreeSet<String> {
    job.params.storage.clone().map_or_else(|| config.storages(), |storage| [storage].into())
}

/// A storage that no node is seen to have rules out none: we may only lack the right to see it.
fn has_all(storages: &[Storage], node: &str, needed: &BTreeSet<String>) -> bool {
    needed.iter().all(|name| {
        let mut holders = storages.iter().filter(|row| row.storage == *name).peekable();
        holders.peek().is_none() || holders.any(|row| row.node == node)
    })
}
