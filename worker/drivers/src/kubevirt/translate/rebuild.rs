//! A new boot disk. It is imported beside the old one while the VM runs on, so a bad image harms nothing, and the
//! old one is deleted only when all else has worked.

use url::{Position, Url};
use vmjobs_engine::{BootDisk, Plan, Planned};
use vmjobs_schemas::{Failure, Power, Spared, Thing, ThingKind};

use crate::kube::{Marker, Write};
use crate::kubevirt::api::DATA_VOLUME;
use crate::kubevirt::fields::disks;
use crate::kubevirt::fields::parts::{Parts, boot_disk, has_new_boot_disk, is_bootable};
use crate::kubevirt::model::{DataVolume, Download, Metadata, Named, Texts, find};
use crate::kubevirt::seen::Seen;
use crate::kubevirt::step::{Act, Step, Until};
use crate::kubevirt::vm::Vm;

/// Without it, some storage classes would wait for the VM's next start before importing.
const BIND_AT_ONCE: &str = "cdi.kubevirt.io/storage.bind.immediate.requested";
/// The node that a claim's volume must be within reach of.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

pub fn replace_boot_disk(
    vm: &Vm,
    new: BootDisk<'_>,
    seen: &Seen,
    marker: &Marker,
) -> Result<Plan<Step>, Failure> {
    if has_new_boot_disk(vm, marker) {
        return Ok(Plan::default());
    }
    let disk = bootable_disk(vm)?;
    let (old, mut template) = (Parts::of(vm, disk), disks::replacement(vm, disk, new, marker)?);
    old.template.into_iter().for_each(|old| inherit(&mut template, old.clone()));
    if let Some(name) = old.claim_name() {
        let volume = vm.data_volumes.get(name).map(|it| &it.metadata);
        for stored in volume.into_iter().chain(vm.claims.get(name).map(|it| &it.metadata)) {
            template.metadata.labels.extend(given_by_users(&stored.labels));
            template.metadata.annotations.extend(given_by_users(&stored.annotations));
        }
    }
    // A disk that the VM only refers to is somebody else's to delete.
    let own = old.template.and_then(|template| find(&seen.own_volumes, template.name()));
    let mut plan = match find(&seen.own_volumes, template.name()) {
        None => Plan { then_replan: true, ..import(vm, template, own).into() },
        Some(volume) if !volume.is_filled() => Plan { then_replan: true, ..abandon(volume).into() },
        Some(_) if vm.power() != Power::Stopped => Plan::needs_stopped(),
        Some(_) => {
            let mut object = vm.object.clone();
            disks::put_volume(&mut object, disk, &old, Some(template));
            Planned::new(Step::new(Act::patch(vm, &object), Until::Stored), "switch to the new disk").into()
        }
    };
    plan.spared.extend(old.claim_name().filter(|_| own.is_none()).map(|claim| Spared {
        thing: Thing::new(ThingKind::Disk, claim),
        reason: "the VM only refers to it".to_owned(),
    }));
    Ok(plan)
}

fn bootable_disk(vm: &Vm) -> Result<&str, Failure> {
    match boot_disk(vm.template()) {
        None => Err(Failure::invalid("spec.image", "the VM has no boot disk")),
        Some(disk) if !is_bootable(vm.template(), disk) => {
            Err(Failure::invalid("spec.image", "no disk is in the VM's boot order; give one a `boot_order`"))
        }
        Some(disk) => Ok(&disk.name),
    }
}

/// Gives `new` all the settings of `old` but those that say where its contents came from.
fn inherit(new: &mut DataVolume, mut old: DataVolume) {
    let is_about_contents =
        |key: &str| key.starts_with("cdi.kubevirt.io/") && key.to_lowercase().contains("populated");
    old.metadata.annotations.retain(|key, _| !is_about_contents(key));
    old.spec.rest.remove(&["sourceRef", "checkpoints", "finalCheckpoint"]);
    if let Some((request, old)) = new.request_mut().zip(old.request_mut()) {
        old.rest.remove(&["dataSource", "dataSourceRef", "volumeName"]);
        request.rest = old.rest.clone();
        request.resources.limits = old.resources.limits.clone();
    }
    if old.spec.pvc.is_some() {
        new.spec.pvc = new.spec.storage.take();
    }
    // Credentials and certificates are for one server, and a checksum for one image.
    let server = |it: &Download| Url::parse(&it.url).ok().map(|url| url[..Position::BeforePath].to_owned());
    let (source, was) = (&mut new.spec.source, old.spec.source);
    if let Some((download, was)) =
        source.http.as_mut().or(source.registry.as_mut()).zip(was.http.or(was.registry))
        && server(download) == server(&was)
    {
        download.rest = was.rest;
        download.rest.remove(&["checksum"]);
    }
    (new.metadata.labels, new.metadata.annotations) = (old.metadata.labels, old.metadata.annotations);
    new.spec.rest = old.spec.rest;
}

/// Leaves out the labels or annotations that the cluster puts on a volume, which are true of that one alone.
fn given_by_users(texts: &Texts) -> Texts {
    const DOMAINS: [&str; 5] =
        [".kubernetes.io", ".k8s.io", ".kubevirt.io", ".harvesterhci.io", ".vmjobs.io"];
    let is_clusters = |key: &str, value: &str| match key.split_once('/') {
        Some((domain, _)) => DOMAINS.iter().any(|own| format!(".{domain}").ends_with(own)),
        None => key == "app" && value == "containerized-data-importer",
    };
    let mut texts = texts.clone();
    texts.retain(|key, value| !is_clusters(key, value));
    texts
}

fn import(vm: &Vm, template: DataVolume, old: Option<&DataVolume>) -> Planned<Step> {
    let owners = vm.child(template.name()).owners;
    let mut volume = DataVolume { metadata: Metadata { owners, ..template.metadata }, ..template };
    let annotations = &mut volume.metadata.annotations;
    annotations.insert(BIND_AT_ONCE.to_owned(), "true".to_owned());
    // Storage that is tied to a node or a zone would follow the importer, which can land anywhere.
    let beside_its_disks =
        || vm.claims.values().find_map(|it| it.metadata.annotations.get(SELECTED_NODE).cloned());
    annotations.extend(vm.node().or_else(beside_its_disks).map(|node| (SELECTED_NODE.to_owned(), node)));
    let until = Until::Imported { replaces: old.map(|old| Write::delete(DATA_VOLUME, old)) };
    Planned::new(Step::write(Write::create(DATA_VOLUME, &volume), until), "import the image")
}

/// CDI would go on trying for ever.
fn abandon(volume: &DataVolume) -> Planned<Step> {
    let reason = volume.trouble().unwrap_or_else(|| format!("DataVolume {} made no progress", volume.name()));
    Planned::new(
        Step::write(Write::delete(DATA_VOLUME, volume), Until::Abandoned { reason }),
        "give up the import",
    )
}

/// Deletes the very disk that the import noted, if the VM still owns it and no longer uses it.
pub fn clean_up(vm: &Vm, done: &[Step], seen: &Seen) -> Plan<Step> {
    let mut plan = Plan::default();
    for step in done {
        if let Until::Imported { replaces: Some(delete @ Write::Delete { name, uid, .. }) } = &step.until
            && seen.own_volumes.iter().any(|volume| volume.metadata.uid == *uid)
            && !vm.template().claim_names().any(|claim| claim == name)
        {
            let planned = Planned::new(Step::write(delete.clone(), Until::Stored), "delete the old disk");
            plan.destroy_or_spare(planned, Thing::new(ThingKind::Disk, name), seen.ownership(name));
        }
    }
    plan
}
