//! Reading an instance, and whatever else the job's ops will refer to.

use serde_json::Value;
use vmjobs_engine::{Fault, Locator, Needs};
use vmjobs_schemas::{
    Code, Failure, VmSpec,
    spec::gce::{NAME_RULE, is_resource_name},
};

use super::{
    catalog::Catalog,
    client::{Client, unless_refused},
    fields::{account, disks, machine},
    model::{BOOT, Disk, INSTANCE_LABEL, Instance, JOB_LABEL, Link, REPLACES_LABEL, Snapshot, parse},
    place::is_image,
    seen::{Related, Seen},
    version::{self, Version},
};

pub async fn read(
    client: &Client,
    catalog: &Catalog,
    vm: &Locator<'_>,
    needs: &Needs<'_>,
) -> Result<Seen, Fault> {
    let instance = read_instance(client, "vm", vm.pin.map_or(vm.name, |pin| &pin.id)).await?;
    let source = match needs.new_vm.and_then(|new| new.source) {
        Some(source) if instance.is_none() => read_instance(client, "params.from", source.vm).await?,
        _ => None,
    };
    if let Some(reason) = source.as_ref().and_then(Instance::in_transit) {
        return Err(Fault::Busy(Failure::new(Code::Busy, reason), None));
    }

    let mut reader = Reader { client, catalog, needs, related: Related::default() };
    let basis = instance.as_ref().or(source.as_ref());
    if let Some(basis) = basis {
        reader.parts_of(basis).await?;
    }
    if let Some(spec) = needs.spec {
        reader.named_in(spec.vm(), basis).await?;
    }
    if needs.boot_disk.is_some() || needs.rollback.is_some() {
        reader.replaced_disks().await?;
    }
    let snapshots = match &instance {
        Some(instance) if needs.snapshots => Some(read_snapshots(client, instance).await?),
        Some(instance) if needs.details => unless_refused(read_snapshots(client, instance).await)?,
        _ => None,
    };
    let related = Related { source, snapshots, ..reader.related };
    Ok(Seen { instance, related, is_for_deletion: needs.deletion.is_some() })
}

/// Reads both versions, since each hides fields that the other has.
async fn read_instance(client: &Client, field: &str, name: &str) -> Result<Option<Instance>, Fault> {
    if !is_resource_name(name) && !name.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Failure::invalid(field, format_args!("{NAME_RULE}, or an id")).into());
    }
    let path = client.place.instance(name);
    let Some(mut beta) = client.get::<Value>(Version::Beta, &path).await? else { return Ok(None) };
    let Some(v1) = client.get(Version::V1, &path).await? else { return Ok(None) };
    version::complete(&mut beta, &v1);
    Ok(Some(parse(&beta)))
}

async fn read_snapshots(client: &Client, instance: &Instance) -> Result<Vec<Snapshot>, Fault> {
    let filter = format!("labels.{INSTANCE_LABEL} = \"{}\"", instance.id);
    let mut found: Vec<Snapshot> = client.list(&client.place.global("snapshots"), Some(&filter)).await?;
    // Whatever the filter does, another instance's snapshots must never be pruned.
    found.retain(|snapshot| snapshot.labels.get(INSTANCE_LABEL) == Some(&instance.id));
    // Google's timestamps have offsets, which change with the seasons.
    found.sort_by_key(|snapshot| snapshot.creation_timestamp.parse::<jiff::Timestamp>().ok());
    Ok(found)
}

struct Reader<'a> {
    client: &'a Client,
    catalog: &'a Catalog,
    needs: &'a Needs<'a>,
    related: Related,
}

impl Reader<'_> {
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
