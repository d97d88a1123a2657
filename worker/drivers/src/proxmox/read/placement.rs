//! Where a VM is to be made or moved to, from what, and under which id. Proxmox reserves none of this.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use vmjobs_engine::{Fault, Migration, Needs, NewVm, Placement, Source};
use vmjobs_schemas::{Code, Failure, VmSpec};

use super::{
    Cluster,
    directory::parse_id,
    fit::Demand,
    images, kept, missing,
    storages::{is_local, shared},
};
use crate::proxmox::{
    client::Storage,
    fields::{general::is_id, login},
    model::{Config, Drive, Original, Placed, Seen, Vm},
};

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
            Some(source @ Source { backup: Some(name), .. }) => {
                let original = self.original_in_backup(source, name, &storages, needs, began).await?;
                refuse_unless_copyable(&original.config, false)?;
                Some(original)
            }
            Some(source) => Some(self.original(source, new.placement, &storages, began).await?),
            None => None,
        };
        let config = original.as_ref().map(|original| original.config.clone()).unwrap_or_default();
        let is_full = original.as_ref().is_some_and(|original| original.full);
        let mut needed = copied(&config, new.source.and_then(|source| source.storage), |_| is_full);
        for disk in spec.disks.values().filter_map(|disk| disk.value()) {
            let Some(storage) = disk.storage.clone() else { continue };
            let bytes = needed.entry(storage).or_default();
            *bytes = bytes.saturating_add(disk.size.map_or(0, |size| size.bytes()));
        }

        let archive = original.as_ref().and_then(|original| original.archive.as_ref()?.split_once(':'));
        needed.extend(
            archive
                .filter(|(storage, _)| !needed.contains_key(*storage))
                .map(|(storage, _)| (storage.to_owned(), 0)),
        );
        let mut tie = original.as_ref().and_then(|it| Some((it.node.clone(), tie_of_copy(it, &storages)?)));
        let mut lacking = BTreeSet::new();
        for (path, image) in images::named_in(spec, &config, true) {
            if let Some((storage, _)) = image.split_once(':') {
                needed.entry(storage.to_owned()).or_default();
                if new.placement.node.is_none() {
                    lacking.extend(self.nodes_without(image, &storages).await);
                }
                if tie.is_none() {
                    let owner = self.owner_of(image, began).await?;
                    tie = owner.map(|(id, node)| (node, format!("its image is a volume of VM {id}")));
                }
            } else if tie.is_none() {
                let template = self.directory.find(&self.client, &path, image, began).await?;
                tie = template.map(|template| (template.node, "its image is a template".into()));
            }
        }
        let media = spec.cdroms.values().filter_map(|drive| drive.value()?.image.value());
        for image in media.filter(|_| new.placement.node.is_none()) {
            lacking.extend(self.nodes_without(image, &storages).await);
        }
        if let Some((node, why)) = tie.as_ref().filter(|(node, _)| !new.placement.allows(node)) {
            return Err(
                Failure::invalid("params.node", format_args!("the VM stays on {node}, since {why}")).into()
            );
        }
        let home = original.as_ref().map(|original| original.node.as_str());
        let is_template = original.as_ref().is_some_and(|it| it.is_template);
        let snippets =
            kept::local_snippets(&login::inherited_snippets(new, is_template, &config), &config, &storages);
        let only = tie.as_ref().map(|(node, _)| node.as_str());
        let equipped = match home.filter(|_| !snippets.is_empty()) {
            Some(home) if new.placement.allows(home) && only.is_none_or(|only| only == home) => {
                Some([home.to_owned()].into())
            }
            Some(home) => {
                Some(kept::nodes_with(&self.client, &snippets, home, new.placement, &storages).await?)
            }
            None => None,
        };
        let is_candidate = |node: &str| {
            only.is_none_or(|only| only == node)
                && equipped.as_ref().is_none_or(|nodes| nodes.contains(node))
                && !lacking.contains(node)
        };
        let demand = Demand { spec, config: &config, home, storages: needed };
        let node = self.choose_node(new.placement, &demand, &storages, needs, is_candidate).await?;
        if let Some(why) = kept::obstacle(&self.client, &node, &config, spec).await? {
            let message = format!("params.from: a copy would not start, since {why}");
            return Err(Failure::new(Code::InvalidState, message).into());
        }
        Ok(Placed { id: self.choose_id(subject, new.id, needs, began).await?, node, original })
    }

    /// Also notes in `seen` which storages are shared, and what those of the chosen node hold.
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
        let moves = |drive: &Drive| drive.storage().is_some_and(|name| is_local(&storages, name));
        let linked = config.disks().find(|(_, disk)| disk.is_linked() && moves(disk));
        let linked = linked.map(|(slot, _)| format!("{slot} is a linked clone on local storage"));
        if let Some(why) = config.tie_to_node(|name| is_local(&storages, name)).or(linked) {
            let message = format!("vm: it cannot leave {}, since {why}", vm.node);
            return Err(Failure::new(Code::InvalidState, message).into());
        }
        // A clone that has yet to move is about to get its spec.
        let unchanged = VmSpec::default();
        let spec = needs.new_vm.map_or(&unchanged, |new| new.spec.vm());
        let demand =
            Demand { spec, config, home: Some(&vm.node), storages: copied(config, migration.storage, moves) };
        let snippets = match needs.new_vm {
            Some(new) => login::inherited_snippets(new, seen.is_from_template, &vm.config),
            None => vm.config.properties("cicustom"),
        };
        let snippets = kept::local_snippets(&snippets, &vm.config, &storages);
        let equipped = match snippets.is_empty() {
            true => None,
            false => Some(
                kept::nodes_with(&self.client, &snippets, &vm.node, migration.placement, &storages).await?,
            ),
        };
        let is_candidate =
            |node: &str| node != vm.node && equipped.as_ref().is_none_or(|it| it.contains(node));
        let node = self.choose_node(migration.placement, &demand, &storages, needs, is_candidate).await?;
        if let Some(why) = kept::narrow_bridge(&self.client, &node, config, spec).await? {
            return Err(Failure::new(Code::InvalidState, format_args!("params.node: {why}")).into());
        }
        if migration.storage.is_some() || config.attached_volumes().any(|(_, drive)| moves(&drive)) {
            missing::storages(
                &self.client,
                &node,
                migration.storage.map(String::from).into_iter().collect(),
                seen,
            )
            .await?;
        }
        Ok(node)
    }

    async fn original(
        &self,
        source: Source<'_>,
        placement: Placement<'_>,
        storages: &[Storage],
        began: Instant,
    ) -> Result<Original, Fault> {
        let missing = |what: String| Failure::new(Code::NotFound, format_args!("{what} does not exist"));
        let vm = self.directory.find(&self.client, "params.from", source.vm, began).await?;
        let vm = vm.ok_or_else(|| missing(format!("params.from: {}", source.vm)))?;
        let (is_template, is_live) = (vm.is_template(), vm.is_up() && source.snapshot.is_none());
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
        refuse_unless_copyable(&config, is_live)?;
        // On plain LVM, a template's volumes stay as they were.
        let can_be_linked =
            is_template && source.storage.is_none() && config.disks().all(|(_, disk)| disk.is_base());
        if source.full == Some(false) && !can_be_linked {
            let why =
                "a linked clone is made from a template whose storage offers that, and stays on that storage";
            return Err(Failure::invalid("params.full", why).into());
        }
        let shared = shared(storages);
        let is_shared =
            config.storages().is_subset(&shared) && source.storage.is_none_or(|it| shared.contains(it));
        let must_leave = !is_shared && !placement.allows(&vm.node);
        let full = source.full.unwrap_or(!can_be_linked || must_leave);
        Ok(Original { id: vm.id, node: vm.node, config, is_template, full, is_shared, archive: None })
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

fn refuse_unless_copyable(config: &Config, is_live: bool) -> Result<(), Failure> {
    let why = match (config.unshareable_device(), config.unshareable_argument()) {
        (Some(key), _) => format!("its {key} is a device of the host, which a copy must not share"),
        (_, Some(option)) => {
            format!("`{option}` in its args names something of the host, which a copy must not share")
        }
        _ if is_live && config.get("tpmstate0").is_some() => {
            "Proxmox cannot copy a TPM while its VM runs; stop it, or clone a snapshot".into()
        }
        _ => return Ok(()),
    };
    Err(Failure::new(Code::InvalidState, format_args!("params.from: {why}")))
}

/// Why a copy cannot be on another node than its source.
fn tie_of_copy(original: &Original, storages: &[Storage]) -> Option<String> {
    let linked =
        (!original.full && !original.is_shared).then(|| "it is a linked clone on local storage".into());
    let archived =
        (original.archive.is_some() && !original.is_shared).then(|| "its backup is on local storage".into());
    original.config.tie_to_node(|name| is_local(storages, name)).or(linked).or(archived)
}

/// The storages that the VM's volumes will be on, each with the bytes that come to it. Those that `is_copied` picks go
/// to `storage`, if the job names one.
fn copied(
    config: &Config,
    storage: Option<&str>,
    is_copied: impl Fn(&Drive) -> bool,
) -> BTreeMap<String, u64> {
    let mut storages = BTreeMap::<String, u64>::new();
    for (_, drive) in config.attached_volumes() {
        let Some(name) = storage.filter(|_| is_copied(&drive)).or(drive.storage()) else { continue };
        let bytes = storages.entry(name.to_owned()).or_default();
        *bytes =
            bytes.saturating_add(drive.size().filter(|_| is_copied(&drive)).map_or(0, |size| size.bytes()));
    }
    storages
}
