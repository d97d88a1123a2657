//! Reading an instance, and whatever else the job's ops will refer to.

use vmjobs_engine::{Backups, Source};
mod backups;
mod snapshots;

use std::collections::BTreeSet;

use serde_json::Value;
use vmjobs_engine::{BOOT, Fault, Locator, Needs, Provenance, lives_on};
use vmjobs_schemas::{
    Code, Failure, VmSpec,
    spec::gce::{NAME_RULE, is_resource_name},
};

use super::{
    catalog::Catalog,
    client::{Client, unless_refused},
    fields::{account, disks, login, machine, nics},
    model::{
        Address, Disk, Image, Instance, JOB_LABEL, Link, Project, REPLACES_LABEL, Resource, Snapshot,
        SnapshotSet, parse,
    },
    place::{is_image, is_network, is_number},
    seen::{Related, Seen},
    version::{self, Version},
};

/// An image that cannot be read may have any labels.
pub async fn provenance(client: &Client, image: &str) -> Result<Provenance, Fault> {
    let Some(link) = Some(client.place.image(image)).filter(is_image) else { return Ok(Provenance::Unknown) };
    let found: Option<Image> = unless_refused(client.get(Version::V1, &link).await)?.flatten();
    Ok(found.map_or(Provenance::Unknown, |image| Provenance::Image(image.labels)))
}

pub async fn read(
    client: &Client,
    catalog: &Catalog,
    vm: &Locator<'_>,
    needs: &Needs<'_>,
) -> Result<Seen, Fault> {
    let instance = read_instance(client, "vm", vm.pin.map_or(vm.name, |pin| &pin.id)).await?;
    let pinned = vm.pin.and_then(|pin| pin.uid.as_deref());
    let to_delete = needs.deleted_uid.or(pinned).filter(|_| needs.deletion.is_some() && instance.is_none());
    if let Some(id) = to_delete.filter(|id| is_number(id))
        && let Some(name) = name_of(client, id).await?
    {
        return Err(lives_on(name).into());
    }
    let mut reader = Reader { client, catalog, needs, related: Related::default() };
    let from = needs.new_vm.and_then(|new| new.source).filter(|_| instance.is_none());
    let source = match from {
        Some(from @ Source { backup: Some(backup), .. }) => Some(reader.backed_up(from.vm, backup).await?),
        Some(from) => read_instance(client, "params.from", from.vm).await?,
        None => None,
    };
    let is_restored = from.is_some_and(|from| from.backup.is_some());
    if let Some(reason) = source.as_ref().filter(|_| !is_restored).and_then(Instance::in_transit) {
        return Err(Fault::Busy(Failure::new(Code::Busy, reason), None));
    }

    let basis = instance.as_ref().or(source.as_ref());
    if let Some(basis) = basis.filter(|_| !is_restored) {
        reader.parts_of(basis).await?;
    }
    if let Some(spec) = needs.spec {
        reader.named_in(spec.vm(), basis).await?;
    }
    let replaces_disks = needs.boot_disk.is_some() || needs.rollback.is_some() || needs.restoration.is_some();
    reader.addresses(instance.as_ref()).await?;
    if replaces_disks {
        reader.policies().await?;
        reader.replaced_disks().await?;
    }
    let is_for_deletion = needs.deletion.is_some();
    let (mut deleted, snapshots) = match &instance {
        Some(instance) if needs.snapshots => (None, Some(snapshots::of(client, instance).await?)),
        Some(instance) if needs.details || is_for_deletion => {
            (None, unless_refused(snapshots::of(client, instance).await)?)
        }
        None if needs.snapshots_left => snapshots::left_by(client, pinned.unwrap_or(vm.name)).await?.unzip(),
        _ => (None, None),
    };
    if replaces_disks {
        reader.tags(instance.as_ref(), snapshots.as_deref().unwrap_or_default()).await?;
    }
    let id = instance.as_ref().map_or(pinned.unwrap_or(vm.name), |instance| &instance.id);
    if (needs.backups.is_some() || needs.restoration.is_some()) && from.is_none() && is_number(id) {
        reader.related.backups = backups::of(client, id, needs.marker).await?;
        if let Some(Ok(saved)) =
            needs.restoration.map(|it| Backups::choose(it.backup, &reader.related.backups))
        {
            needs.check_backup(&saved.image.instance_properties.labels)?;
        }
        if instance.is_none() && name_of(client, id).await?.is_none() {
            deleted = Some(Instance { id: id.into(), ..Instance::default() });
        }
    }
    // A pin keeps the name under which the job locked it.
    let deleted = deleted.map(|it| Instance { name: vm.pin.map_or(vm.name, |pin| &pin.id).into(), ..it });
    let by_name = needs.deleted_snapshot.filter(|_| !needs.is_certain && !is_number(vm.name));
    if let (Some(instance), Some(own), Some(name)) = (&instance, &snapshots, by_name) {
        snapshots::require_no_namesake(client, instance, own, name).await?;
    }
    let related = Related { source, snapshots, ..reader.related };
    Ok(Seen { instance, deleted, related, is_for_deletion })
}

/// The name of the instance with this id, if it exists.
async fn name_of(client: &Client, id: &str) -> Result<Option<String>, Fault> {
    Ok(client.get::<Resource>(Version::V1, &client.place.instance(id)).await?.map(|found| found.name))
}

/// Reads both versions, since each hides fields that the other has.
async fn read_instance(client: &Client, field: &str, name: &str) -> Result<Option<Instance>, Fault> {
    if !is_resource_name(name) && !is_number(name) {
        return Err(Failure::invalid(field, format_args!("{NAME_RULE}, or an id")).into());
    }
    let path = client.place.instance(name);
    let Some(mut beta) = client.get::<Value>(Version::Beta, &path).await? else { return Ok(None) };
    let Some(v1) = client.get(Version::V1, &path).await? else { return Ok(None) };
    version::complete(&mut beta, &v1);
    Ok(Some(parse(&beta)))
}

struct Reader<'a> {
    client: &'a Client,
    catalog: &'a Catalog,
    needs: &'a Needs<'a>,
    related: Related,
}

impl Reader<'_> {
    /// The instance that a backup holds. `vm` may be the id of one that is deleted.
    async fn backed_up(&mut self, vm: &str, backup: &str) -> Result<Instance, Fault> {
        let id = match read_instance(self.client, "params.from", vm).await? {
            Some(instance) => instance.id,
            None if is_number(vm) => vm.into(),
            None => {
                let message =
                    format_args!("params.from: {vm} does not exist; a deleted instance goes by its id");
                return Err(Failure::new(Code::NotFound, message).into());
            }
        };
        self.related.backups = backups::of(self.client, &id, self.needs.marker).await?;
        let image = &Backups::choose(backup, &self.related.backups)?.image;
        self.needs.check_backup(&image.instance_properties.labels)?;
        let source = backups::as_source(image, &self.client.place, &mut self.related.disks);
        self.machine_type(source.machine_type.name()).await?;
        Ok(source)
    }

    async fn parts_of(&mut self, instance: &Instance) -> Result<(), Fault> {
        let name = instance.machine_type.name();
        self.machine_type(name).await?;
        if self.related.machine_type_of(instance).is_none() {
            let message = format!("Google does not know the instance's own type, {name}");
            return Err(Failure::new(Code::PlatformError, message).into());
        }
        for attached in instance.disks.iter().filter(|attached| !attached.source.is_empty()) {
            if self.client.place.has_disk(&attached.source) {
                self.disk(attached.source.clone()).await?;
            } else if self.needs.deletion.is_some() && attached.goes_with_instance() {
                unless_refused(self.disk(attached.source.clone()).await)?;
            }
        }
        Ok(())
    }

    /// A spec that makes no sense is refused when it is translated, and not here.
    async fn named_in(&mut self, spec: &VmSpec, basis: Option<&Instance>) -> Result<(), Fault> {
        let (client, place) = (self.client, &self.client.place);
        let current = basis.and_then(|instance| self.related.machine_type_of(instance));
        if let Ok(Some(name)) = machine::asked_for(spec, current) {
            self.machine_type(&name).await?;
        }
        if account::asks_for_default(spec) {
            self.related.default_account = self.catalog.default_account(client).await?;
        }
        let held = || basis.iter().flat_map(|instance| &instance.network_interfaces);
        let is_held = |link: &Link| held().any(|nic| nic.network == *link || nic.subnetwork == *link);
        for link in nics::networks(spec, place).into_iter().filter(|link| is_network(link) && !is_held(link))
        {
            if unless_refused(client.get::<Resource>(Version::V1, &link).await)? == Some(None) {
                self.related.missing_networks.insert(link);
            }
        }
        if login::is_in(spec) {
            let project = unless_refused(client.get::<Project>(Version::V1, &place.project()).await)?;
            self.related.project_metadata =
                project.flatten().unwrap_or_default().common_instance_metadata.entries();
        }
        let is_new = |slot: &str| {
            basis.is_none_or(|instance| instance.slot(slot).is_none())
                || (slot == BOOT && self.needs.boot_disk.is_some())
        };
        let new: Vec<_> = disks::asked(spec).into_iter().flatten().filter(|it| is_new(&it.slot)).collect();
        for asked in new {
            if let Some(name) = &asked.source {
                self.disk(place.disk(name)).await?;
            }
            let image = asked.image.map(|image| place.image(&image));
            if let Some(image) = image.filter(is_image) {
                let found = unless_refused(client.get(Version::V1, &image).await)?;
                self.related.images.extend(found.map(|found| (image, found)));
            }
        }
        Ok(())
    }

    /// Which of the instance's and the spec's external addresses are reserved.
    async fn addresses(&mut self, instance: Option<&Instance>) -> Result<(), Fault> {
        let (place, held) = (&self.client.place, instance.map_or(&[][..], |it| &it.network_interfaces));
        let in_use = held.iter().flat_map(|nic| &nic.access_configs).map(|config| config.nat_ip.clone());
        let asked = self.needs.spec.map(|spec| nics::external_addresses(spec.vm())).unwrap_or_default();
        let addresses: BTreeSet<_> = in_use.chain(asked).filter(|address| !address.is_empty()).collect();
        // One may belong to the host project of a shared network.
        let mut networks: Vec<_> = held.iter().map(|nic| nic.network.clone()).collect();
        networks.extend(self.needs.spec.into_iter().flat_map(|spec| nics::networks(spec.vm(), place)));
        let projects: BTreeSet<_> =
            networks.iter().filter_map(Link::project).chain([&*place.project]).collect();

        for address in addresses {
            let (filter, mut found, mut saw_all) = (format!("address = \"{address}\""), None, true);
            for project in &projects {
                let path = place.regional(project, "addresses");
                let listed = unless_refused(self.client.list::<Address>(&path, Some(&filter)).await)?;
                saw_all &= listed.is_some();
                found = found.or(listed.into_iter().flatten().find(|it| it.address == address));
            }
            if found.is_some() || saw_all {
                self.related.addresses.insert(address, found);
            }
        }
        Ok(())
    }

    /// Which of the disks have an IAM policy of their own, as far as the account may see.
    async fn policies(&mut self) -> Result<(), Fault> {
        for link in self.related.disks.keys() {
            let path = format!("{link}/getIamPolicy");
            let policy = unless_refused(self.client.get::<Value>(Version::V1, &path).await)?.flatten();
            if policy.is_some_and(|policy| policy["bindings"].as_array().is_some_and(|all| !all.is_empty())) {
                self.related.with_iam_policy.insert(link.clone());
            }
        }
        Ok(())
    }

    /// The tags of the disks that new ones are to follow, until those are in place. The project may have Resource
    /// Manager turned off, which must not stand in the way of a rollback.
    async fn tags(&mut self, instance: Option<&Instance>, snapshots: &[Snapshot]) -> Result<(), Fault> {
        let (disks, marker) = (&self.related.disks, self.needs.marker.to_string());
        if disks.values().any(|disk| disk.labels.get(JOB_LABEL) == Some(&marker)) {
            return Ok(());
        }
        let attached = instance.map_or(&[][..], |instance| &instance.disks);
        let mut ids = BTreeSet::new();
        for attached in attached.iter().filter(|it| it.boot || self.needs.boot_disk.is_none()) {
            ids.extend(disks.get(&attached.source).map(|disk| disk.id.clone()));
        }
        let sets = SnapshotSet::among(snapshots);
        if let Some(set) = sets.iter().find(|set| Some(set.name.as_str()) == self.needs.rollback) {
            ids.extend(set.parts.iter().map(|(part, _)| part.source_disk_id.clone()));
        }
        for id in ids {
            let tags = unless_refused(self.client.tags_of_disk(&id).await)?;
            self.related.tags.extend(tags.map(|tags| (id, tags)));
        }
        Ok(())
    }

    /// The disks that this job has taken off the instance, and is to delete.
    async fn replaced_disks(&mut self) -> Result<(), Fault> {
        let marker = self.needs.marker.to_string();
        let ours = self.related.disks.values().filter(|disk| disk.labels.get(JOB_LABEL) == Some(&marker));
        let ids: Vec<_> = ours.filter_map(|disk| disk.labels.get(REPLACES_LABEL).cloned()).collect();
        let place = &self.client.place;
        for id in ids {
            let found = self.client.get::<Disk>(Version::Beta, &place.disk(&id)).await?;
            self.related.disks.extend(found.map(|disk| (place.disk(&disk.name), disk)));
        }
        Ok(())
    }

    async fn disk(&mut self, link: Link) -> Result<(), Fault> {
        let found = self.client.get(Version::Beta, &link).await?;
        self.related.disks.extend(found.map(|disk| (link, disk)));
        Ok(())
    }

    async fn machine_type(&mut self, name: &str) -> Result<(), Fault> {
        if let Some(found) = self.catalog.machine_type(self.client, name).await? {
            self.related.machine_types.extend([name, &found.name].map(|name| (name.into(), found.clone())));
        }
        Ok(())
    }
}
