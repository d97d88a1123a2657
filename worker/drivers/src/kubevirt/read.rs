//! Reading a VM, and as much of its namespace as the coming ops need.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use vmjobs_engine::{Fault, Listed, Needs, Source, lives_on};
use vmjobs_schemas::Failure;
use vmjobs_schemas::spec::kubevirt::names;

use super::api::{
    CLAIM, CLONE, DATA_VOLUME, INSTANCE, MIGRATION, NODE_LABEL, RESTORE, SNAPSHOT, SNAPSHOT_CONTENT,
    TAKEN_ANNOTATION, VM, if_available, operation_name,
};
use super::fields::cloud_init;
use super::model::{
    Claim, DataVolume, Instance, InstanceSpec, Metadata, Node, Operation, Snapshot, SnapshotContent,
    VirtualMachine,
};
use super::operation::{Followed, follow};
use super::seen::Seen;
use super::view;
use super::vm::Vm;
use crate::kube::{Client, Kind, Marker, SECRET};

pub async fn read(client: &Client, name: &str, needs: &Needs<'_>) -> Result<Seen, Fault> {
    let (found, marker) = (whole_vm(client, name).await?, &Marker(needs.marker));
    let own_operation = async |kind: Kind| follow(client, &kind, &operation_name(&kind, name, marker)).await;
    // A credential that may not handle Secrets is to fail before the first write.
    if needs.spec.and_then(|spec| spec.vm().cloud_init.value()).is_some_and(cloud_init::gives_secret) {
        client.exists(&client.namespace, &SECRET, &marker.name_for(name, cloud_init::VOLUME)).await?;
    }
    let Some(vm) = found else {
        if needs.deletion.is_some() {
            require_absence(client, name, needs.deleted_uid).await?;
        }
        return match needs.new_vm.and_then(|new| new.source) {
            Some(source) => {
                Ok(Seen { operation: own_operation(CLONE).await?, ..clone_source(client, source).await? })
            }
            None => Ok(Seen::default()),
        };
    };
    let (mut seen, deletes, rebuilds) =
        (Seen::default(), needs.deletion.is_some(), needs.boot_disk.is_some());
    if needs.snapshots {
        seen.snapshots = snapshots(client, &vm).await?;
    }
    if deletes {
        seen.snapshots = if_available(snapshots(client, &vm).await)?;
        seen.own_claims = own(client, &CLAIM, &vm, |claim: &Claim| &claim.metadata).await?;
    }
    if deletes || rebuilds {
        seen.own_volumes = own(client, &DATA_VOLUME, &vm, |volume: &DataVolume| &volume.metadata).await?;
    }
    if deletes || rebuilds || needs.rollback.is_some() {
        seen.other_users = other_users(client, name).await?;
    }
    if needs.rollback.is_some() {
        let own = operation_name(&RESTORE, name, marker);
        let restores = select(client, &RESTORE, |it: &Operation| it.spec.target.name == name).await?;
        for restore in restores {
            if restore.metadata.name == own {
                seen.operation = Some(Followed::own(&RESTORE, restore));
            } else if !restore.status.complete {
                seen.restores.push(Followed::of(&RESTORE, restore));
            }
        }
    }
    if let Some(migration) = needs.migration {
        seen.operation = own_operation(MIGRATION).await?;
        if let Some(node) = migration.placement.node {
            seen.nodes = if_available(nodes(client, node).await.map(Some))?;
        }
    }
    seen.vm = Some(vm);
    if let Some(snapshot) = needs.rollback.and_then(|name| seen.snapshot(name).ok().flatten()) {
        seen.saved = saved_in(client, snapshot).await?;
    }
    Ok(seen)
}

/// Fails if what a delete is about lives on, though there is no VirtualMachine of its name.
async fn require_absence(client: &Client, name: &str, uid: Option<&str>) -> Result<(), Fault> {
    // A credential for the whole cluster is told "not found" in a namespace that is misspelt, too.
    if_available(client.fetch(&format!("/api/v1/namespaces/{}", client.namespace), &[]).await)?;
    let outlives = |instance: &Instance| {
        !instance.metadata.is_deleting()
            && !instance.metadata.owners.iter().any(|owner| owner.kind == VM.name)
    };
    if client.get_as(&INSTANCE, name).await?.as_ref().is_some_and(outlives) {
        let why = format_args!("{name} is an instance with no VirtualMachine, which jobs cannot delete");
        return Err(Failure::unsupported("vm", why).into());
    }
    let Some(uid) = uid else { return Ok(()) };
    let others = select(client, &VM, |vm: &VirtualMachine| vm.metadata.uid == uid).await?;
    others.first().map_or(Ok(()), |vm| Err(lives_on(&vm.metadata.name).into()))
}

/// The VM and its instance alone.
pub async fn run_state(client: &Client, name: &str) -> Result<Option<Vm>, Fault> {
    let Some(object) = client.get_as(&VM, name).await? else { return Ok(None) };
    Ok(Some(Vm { object, instance: client.get_as(&INSTANCE, name).await?, ..Vm::default() }))
}

pub async fn add_data_volumes(client: &Client, vm: &mut Vm) -> Result<(), Fault> {
    for volume in vm.object.template().volumes.iter().filter_map(|volume| volume.data_volume.as_ref()) {
        let found = client.get_as(&DATA_VOLUME, &volume.name).await?;
        vm.data_volumes.extend(found.map(|found| (volume.name.clone(), found)));
    }
    Ok(())
}

async fn add_secrets(client: &Client, vm: &mut Vm) -> Result<(), Fault> {
    for name in cloud_init::own_secrets(vm.template()) {
        let secret = client.get_as(&SECRET, &name).await?;
        vm.secrets.insert(name, secret);
    }
    Ok(())
}

async fn whole_vm(client: &Client, name: &str) -> Result<Option<Vm>, Fault> {
    let Some(mut vm) = run_state(client, name).await? else { return Ok(None) };
    add_data_volumes(client, &mut vm).await?;
    for name in Vec::from_iter(vm.object.template().claim_names()) {
        vm.claims.extend(client.get_as(&CLAIM, name).await?.map(|found| (name.to_owned(), found)));
    }
    add_secrets(client, &mut vm).await?;
    Ok(Some(vm))
}

async fn clone_source(client: &Client, source: Source<'_>) -> Result<Seen, Fault> {
    let mut seen = Seen { source: whole_vm(client, source.vm).await?, ..Seen::default() };
    if let Some((vm, name)) = seen.source.as_ref().zip(source.snapshot) {
        seen.source_snapshot = vm.snapshot_among(&snapshots(client, vm).await?, name)?.cloned();
    }
    if let Some(snapshot) = &seen.source_snapshot {
        seen.saved = saved_in(client, snapshot).await?;
    }
    Ok(seen)
}

async fn snapshots(client: &Client, vm: &Vm) -> Result<Vec<Snapshot>, Fault> {
    // A snapshot can outlive its VM, and is then none of a later VM of that name.
    let is_of_vm = |snapshot: &Snapshot| {
        snapshot.spec.source.name == vm.name()
            && snapshot.status.source_uid.as_ref().is_none_or(|uid| uid == vm.uid())
            && !snapshot.metadata.is_deleting()
    };
    let mut found = select(client, &SNAPSHOT, is_of_vm).await?;
    found.sort_by_cached_key(|Snapshot { metadata, .. }| {
        (metadata.created.clone(), metadata.annotations.get(TAKEN_ANNOTATION).cloned())
    });
    Ok(found)
}

async fn saved_in(client: &Client, snapshot: &Snapshot) -> Result<Option<Vm>, Fault> {
    let content = client.get_as::<SnapshotContent>(&SNAPSHOT_CONTENT, &snapshot.status.content).await;
    let content = if_available(content)?.unwrap_or_default().spec;
    let Some(object) = content.source.vm else { return Ok(None) };
    let claims = content.backups.into_iter().map(|backup| (backup.claim.metadata.name.clone(), backup.claim));
    let mut vm = Vm { object, claims: claims.collect(), ..Vm::default() };
    add_secrets(client, &mut vm).await?;
    Ok(Some(vm))
}

/// What the garbage collector would delete with the VM.
async fn own<T: From<Value> + Send>(
    client: &Client,
    kind: &Kind,
    vm: &Vm,
    metadata: fn(&T) -> &Metadata,
) -> Result<Vec<T>, Fault> {
    select(client, kind, |it| metadata(it).goes_with(vm.uid()) && !metadata(it).is_deleting()).await
}

/// By claim, a VM other than `name` that uses it. Instances count too, since a disk can be plugged into one alone.
pub async fn other_users(client: &Client, name: &str) -> Result<BTreeMap<String, String>, Fault> {
    let uses = |user: &Metadata, spec: &InstanceSpec| {
        let claims = spec.claims_in_use().filter(|_| user.name != name);
        Vec::from_iter(claims.map(|claim| (claim.to_owned(), user.name.clone())))
    };
    let of_vm = |vm: VirtualMachine| uses(&vm.metadata, vm.template());
    let of_instance = |instance: Instance| uses(&instance.metadata, &instance.spec);
    let mut found = client.list(&VM, None, |vm| of_vm(vm.into())).await?;
    found.extend(client.list(&INSTANCE, None, |instance| of_instance(instance.into())).await?);
    Ok(found.into_iter().flatten().collect())
}

async fn select<T: From<Value> + Send>(
    client: &Client,
    kind: &Kind,
    is_wanted: impl Fn(&T) -> bool + Sync,
) -> Result<Vec<T>, Fault> {
    let found = client.list(kind, None, |object| Some(T::from(object)).filter(&is_wanted)).await?;
    Ok(found.into_iter().flatten().collect())
}

/// The nodes that have this name, or this hostname label.
async fn nodes(client: &Client, name: &str) -> Result<Vec<Node>, Fault> {
    // No other text can be either, and in a selector it could mean something else.
    let selectors = [
        names::object_name(name).map(|()| ("fieldSelector", format!("metadata.name={name}"))),
        names::value(name).map(|()| ("labelSelector", format!("{NODE_LABEL}={name}"))),
    ];
    let mut found = Vec::new();
    let selectors = Vec::from_iter(selectors.into_iter().flatten());
    for (option, selector) in selectors {
        let mut list = client.fetch("/api/v1/nodes", &[(option, &selector)]).await?;
        found.extend(list["items"].as_array_mut().into_iter().flatten().map(|node| Node::from(node.take())));
    }
    found.dedup_by(|a, b| a.metadata.name == b.metadata.name);
    Ok(found)
}

pub async fn inventory(client: &Client) -> Result<Vec<Listed>, Fault> {
    let by_name = |instance: Value| {
        let instance = Instance { spec: InstanceSpec::default(), ..instance.into() };
        (instance.metadata.name.clone(), instance)
    };
    let mut instances = HashMap::<_, _>::from_iter(client.list(&INSTANCE, None, by_name).await?);
    let listed = |object: Value| {
        let object = VirtualMachine::from(object);
        let vm = Vm { instance: instances.remove(&object.metadata.name), object, ..Vm::default() };
        Listed {
            subject: vm.name().to_owned(),
            resource: view::resource(&vm),
            labels: vm.object.metadata.labels,
        }
    };
    client.list(&VM, None, listed).await
}
