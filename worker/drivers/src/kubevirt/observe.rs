//! Reading a VM, and what else its job needs to know.

use std::collections::HashMap;

use serde_json::Value;
use vmjobs_engine::{Fault, Listed, Look, Purpose};
use vmjobs_schemas::{Action, Job};

use super::api::{CLAIM, DATA_VOLUME, INSTANCE, SNAPSHOT, TAKEN_ANNOTATION, VM, VM_UID_LABEL};
use super::fields::{cloud_init, disks};
use super::vm::Vm;
use crate::kube::object::{is_deleting, items, name, set, text, typed};
use crate::kube::{Client, Marker, SECRET};

/// What a plan is made from.
#[derive(Default)]
pub struct Observed {
    pub(super) vm: Option<Vm>,
    /// The VM to clone.
    pub(super) source: Option<Vm>,
    /// The snapshots that the job could mean, oldest first, by the name that a job uses.
    pub(super) snapshots: Vec<(String, Value)>,
    /// The DataVolume that this job has made for a rebuild.
    pub(super) replacement: Option<Value>,
}

pub async fn observe(client: &Client, look: &Look<'_>) -> Result<Observed, Fault> {
    let job = look.job;
    let mut observed = Observed { vm: whole_vm(client, job.subject()).await?, ..Observed::default() };
    if look.purpose == Purpose::View {
        return Ok(observed);
    }
    if let (None, Some(from)) = (&observed.vm, &job.params.from) {
        observed.source = whole_vm(client, from).await?;
    }
    if let Some(vm) = observed.source.as_ref().or(observed.vm.as_ref()) {
        observed.snapshots = snapshots(client, vm, job).await?;
    }
    if let (Action::Rebuild, Some(vm)) = (job.action, &observed.vm)
        && let Some(disk) = disks::boot_disk(&vm.object)
    {
        observed.replacement =
            client.get(&DATA_VOLUME, &Marker(look.marker).name_for(vm.name(), disk)).await?;
    }
    Ok(observed)
}

/// The VM and its instance alone.
pub async fn run_state(client: &Client, name: &str) -> Result<Option<Vm>, Fault> {
    let Some(object) = client.get(&VM, name).await? else { return Ok(None) };
    Ok(Some(Vm { object, instance: client.get(&INSTANCE, name).await?, ..Vm::default() }))
}

pub async fn add_data_volumes(client: &Client, vm: &mut Vm) -> Result<(), Fault> {
    for volume in items(&vm.template()["volumes"]).to_vec() {
        if let Some(name) = volume["dataVolume"]["name"].as_str() {
            vm.data_volumes
                .extend(client.get(&DATA_VOLUME, name).await?.map(|found| (name.to_owned(), found)));
        }
    }
    Ok(())
}

async fn whole_vm(client: &Client, name: &str) -> Result<Option<Vm>, Fault> {
    let Some(mut vm) = run_state(client, name).await? else { return Ok(None) };
    add_data_volumes(client, &mut vm).await?;
    let volumes = items(&vm.template()["volumes"]).to_vec();
    for name in volumes.iter().filter_map(disks::claim_name) {
        vm.claims.extend(client.get(&CLAIM, name).await?.map(|found| (name.to_owned(), found)));
    }
    for name in cloud_init::own_secrets(vm.template()) {
        let secret = client.get(&SECRET, &name).await?;
        vm.secrets.insert(name, secret.unwrap_or_default());
    }
    Ok(Some(vm))
}

/// Snapshots share one namespace, so those that jobs take are named after their VM too.
pub fn snapshot_object_name(vm: &Vm, snapshot: &str) -> String {
    format!("{}.{snapshot}", vm.name())
}

async fn snapshots(client: &Client, vm: &Vm, job: &Job) -> Result<Vec<(String, Value)>, Fault> {
    if let Some(snapshot) = &job.params.snapshot {
        // The second is for one that somebody else took.
        for name in [&snapshot_object_name(vm, snapshot), snapshot] {
            if let Some(found) = client.get(&SNAPSHOT, name).await?.filter(|found| is_of(found, vm)) {
                return Ok(vec![(snapshot.clone(), found)]);
            }
        }
    }
    if job.params.keep.is_none() {
        return Ok(Vec::new());
    }
    let mut found = client.list(&SNAPSHOT, Some((VM_UID_LABEL, vm.uid())), |snapshot| snapshot).await?;
    found.retain(|snapshot| is_of(snapshot, vm));
    found.sort_by_cached_key(|snapshot| {
        let metadata = &snapshot["metadata"];
        [&metadata["creationTimestamp"], &metadata["annotations"][TAKEN_ANNOTATION]]
            .map(|time| text(time).to_owned())
    });
    let prefix = snapshot_object_name(vm, "");
    Ok(found.into_iter().filter_map(|it| Some((name(&it).strip_prefix(&prefix)?.to_owned(), it))).collect())
}

/// A snapshot can outlive its VM, and is then none of a later VM of that name.
fn is_of(snapshot: &Value, vm: &Vm) -> bool {
    snapshot["spec"]["source"]["name"] == vm.name()
        && snapshot["status"]["sourceUID"].as_str().is_none_or(|source| source == vm.uid())
        && !is_deleting(snapshot)
}

pub async fn inventory(client: &Client) -> Result<Vec<Listed>, Fault> {
    let by_name = |mut instance: Value| {
        set(&mut instance, &["spec"], Value::Null);
        (name(&instance).to_owned(), instance)
    };
    let mut instances = HashMap::<_, _>::from_iter(client.list(&INSTANCE, None, by_name).await?);
    let listed = |object: Value| {
        let vm = Vm { instance: instances.remove(name(&object)), object, ..Vm::default() };
        let labels = typed(&vm.object["metadata"]["labels"]).unwrap_or_default();
        Listed { subject: vm.name().to_owned(), resource: vm.resource(), labels }
    };
    client.list(&VM, None, listed).await
}
