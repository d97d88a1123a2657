//! Choosing an id and a node. Proxmox reserves neither, and its memory figures lag.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use uuid::Uuid;
use vmjobs_engine::{Fault, Migration, Needs, NewVm, Placement, Source};
use vmjobs_schemas::{Code, Failure, Size};

use super::{Cluster, directory::parse_id, images};
use crate::proxmox::{
    client::{Node, Storage},
    fields::{cpu, general::is_id, login},
    model::{Config, Original, Placed, Seen, Vm},
};

/// By then the id is in the listing, and the VM's memory in the node's statistics.
const CLAIMS_HOLD_FOR: Duration = Duration::from_secs(60);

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
    /// Lets `choose` see the other jobs' claims, and notes its choice unless the job is a dry run.
    fn make<T>(&self, needs: &Needs<'_>, choose: impl FnOnce(Vec<&Claim>, &mut Claim) -> T) -> T {
        let (mut claims, made) = (self.0.lock(), Instant::now());
        claims.retain(|_, claim| claim.made.elapsed() < CLAIMS_HOLD_FOR);
        let mut own = claims.remove(&needs.marker).unwrap_or(Claim { made, id: None, memory: None });
        let choice = choose(claims.values().collect(), &mut own);
        if !needs.dry_run {
            claims.insert(needs.marker, Claim { made, ..own });
        }
        choice
    }
}

/// What a VM takes of a node.
struct Demand {
    memory: Size,
    processors: u64,
}

impl Cluster {
    pub(super) async fn place_new(
        &self,
        subject: &str,
        new: NewVm<'_>,
        needs: &Needs<'_>,
        began: Instant,
    ) -> Result<Placed, Fault> {
        let (spec, storages) = (new.spec.vm(), self.client.storages().await?);
        let original = match new.source {
            Some(source) => Some(self.original(source, new.placement, &storages).await?),
            None => None,
        };
        let inherited = original.as_ref().map(|original| original.config.clone()).unwrap_or_default();
        let mut needed = storages_after(&inherited, new.source.and_then(|source| source.storage));
        needed.extend(spec.disks.values().filter_map(|disk| disk.value()?.storage.clone()));

        let mut tied_to = original.as_ref().filter(|it| !it.full && !it.is_shared).map(|it| it.node.clone());
        let mut lacking = BTreeSet::new();
        for (path, image) in images::named_in(spec, &inherited, true) {
            if let Some((storage, _)) = image.split_once(':') {
                needed.insert(storage.to_owned());
                if new.placement.node.is_none() {
                    lacking.extend(self.nodes_without(image, &storages).await);
                }
            } else if tied_to.is_none() {
                tied_to =
                    self.directory.find(&self.client, &path, image).await?.map(|template| template.node);
            }
        }
        if let Some(node) = tied_to.as_ref().filter(|node| !new.placement.allows(node)) {
            let why = format_args!(
                "a linked clone on local storage, or an import from a template, stays on {node}"
            );
            return Err(Failure::invalid("params.node", why).into());
        }
        // Proxmox reads snippets at each start, and lists them only to a storage's administrators.
        let keeps_local_snippets = |it: &&Original| {
            let snippets = login::inherited_snippets(new, it.is_template, &it.config);
            let is_local = |row: &Storage, volume: &str| {
                !row.shared.is_set() && volume.split(':').next() == Some(&row.storage)
            };
            snippets.values().any(|volume| storages.iter().any(|row| is_local(row, volume)))
        };
        let home = original.as_ref().filter(keeps_local_snippets).map(|it| it.node.clone());
        let tied_to = tied_to.or(home.filter(|node| new.placement.allows(node)));
        let memory = spec.memory.value().copied().unwrap_or(Size::from_mib(inherited.memory_mib()));
        let demand = Demand { memory, processors: cpu::processors(spec, &inherited) };
        let fits = |node: &str| {
            tied_to.as_ref().is_none_or(|tied| tied == node)
                && has_all(&storages, node, &needed)
                && !lacking.contains(node)
        };
        let node = self.choose_node(new.placement, demand, needs, fits).await?;
        Ok(Placed { id: self.choose_id(subject, new.id, needs, began).await?, node, original })
    }

    /// Also notes in `seen` which storages are shared.
    pub(super) async fn place_moved(
        &self,
        vm: &Vm,
        migration: Migration<'_>,
        needs: &Needs<'_>,
        seen: &mut Seen,
    ) -> Result<String, Fault> {
        if migration.placement.node == Some(&vm.node) {
            return Ok(vm.node.clone());
        }
        let (storages, config) = (self.client.storages().await?, &vm.in_force);
        seen.shared_storages = shared(&storages);
        let needed = storages_after(config, migration.storage);
        let demand = Demand { memory: Size::from_mib(config.memory_mib()), processors: config.processors() };
        let fits = |node: &str| node != vm.node && has_all(&storages, node, &needed);
        self.choose_node(migration.placement, demand, needs, fits).await
    }

    async fn original(
        &self,
        source: Source<'_>,
        placement: Placement<'_>,
        storages: &[Storage],
    ) -> Result<Original, Fault> {
        let missing = |what: String| Failure::new(Code::NotFound, format_args!("{what} does not exist"));
        let vm = self.directory.find(&self.client, "params.from", source.vm).await?;
        let vm = vm.ok_or_else(|| missing(format!("params.from: {}", source.vm)))?;
        let is_template = vm.is_template();
        let can_be_linked = is_template && source.storage.is_none();
        if source.full == Some(false) && !can_be_linked {
            let why = "a linked clone is made from a template, and stays on the template's storage";
            return Err(Failure::invalid("params.full", why).into());
        }
        let config = match source.snapshot {
            None => vm.in_force,
            Some(name)
                if self.client.snapshots(&vm.node, vm.id).await?.iter().any(|row| row.name == name) =>
            {
                Config(self.client.snapshot_config(&vm.node, vm.id, name).await?)
            }
            Some(name) => {
                return Err(missing(format!("params.snapshot: snapshot {name} of {}", source.vm)).into());
            }
        };
        let shared = shared(storages);
        let is_shared =
            config.storages().is_subset(&shared) && source.storage.is_none_or(|it| shared.contains(it));
        let must_leave = !is_shared && !placement.allows(&vm.node);
        let full = source.full.unwrap_or(!can_be_linked || must_leave);
        Ok(Original { id: vm.id, node: vm.node, config, is_template, full, is_shared })
    }

    /// A node that the job names is taken as it is: if it does not fit, Proxmox says why.
    async fn choose_node(
        &self,
        placement: Placement<'_>,
        demand: Demand,
        needs: &Needs<'_>,
        fits: impl Fn(&str) -> bool,
    ) -> Result<String, Fault> {
        let mut nodes = self.directory.nodes.list(&self.client).await?;
        nodes.retain(|node| node.is_online() && (placement.node.is_some() || fits(&node.node)));
        nodes.sort_by(|one, other| other.node.cmp(&one.node));
        if nodes.is_empty() {
            let message = "no node can take the VM: it must be online, and have the VM's storages";
            return Err(Failure::new(Code::NotFound, message).into());
        }
        // If none is large enough, the check of the spec names the field.
        let can_start =
            |node: &Node| placement.allows(&node.node) && node.processors() >= Some(demand.processors);
        if nodes.iter().any(can_start) {
            nodes.retain(can_start);
        }
        self.claims.make(needs, |others, own| {
            let claimed = |name: &str| {
                let here =
                    others.iter().filter_map(|claim| claim.memory.as_ref()).filter(|(node, _)| node == name);
                here.fold(0, |sum: u64, (_, bytes)| sum.saturating_add(*bytes))
            };
            // From the middle of the range, so that nodes still rank when all are overcommitted.
            let free = |free: u64, name| (u64::MAX / 2).saturating_add(free).saturating_sub(claimed(name));
            let ranked = nodes.iter().map(|node| (node.node.as_str(), free(node.free_memory(), &node.node)));
            let node = placement.choose(ranked)?.to_owned();
            own.memory = Some((node.clone(), demand.memory.bytes()));
            Ok(node)
        })
    }

    async fn choose_id(
        &self,
        subject: &str,
        given: Option<&str>,
        needs: &Needs<'_>,
        began: Instant,
    ) -> Result<u32, Fault> {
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
        used.extend(needs.taken_ids.iter().filter_map(|id| id.parse::<u32>().ok()));
        loop {
            let id = self.claims.make(needs, |others, own| {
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

/// The storages that a copy of the VM will be on, if the job sends it to `storage`.
fn storages_after(config: &Config, storage: Option<&str>) -> BTreeSet<String> {
    storage.map_or_else(|| config.storages(), |storage| [storage.to_owned()].into())
}

pub(super) fn shared(storages: &[Storage]) -> BTreeSet<String> {
    storages.iter().filter(|row| row.shared.is_set()).map(|row| row.storage.clone()).collect()
}

/// A storage that no node is seen to have rules out none: we may only lack the right to see it.
fn has_all(storages: &[Storage], node: &str, needed: &BTreeSet<String>) -> bool {
    needed.iter().all(|name| {
        let mut holders = storages.iter().filter(|row| row.storage == *name).peekable();
        holders.peek().is_none() || holders.any(|row| row.node == node)
    })
}
