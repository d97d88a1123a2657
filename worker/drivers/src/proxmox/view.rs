//! A VM, or a row of the cluster's listing, in the engine's terms.

use std::collections::HashMap;

use serde_json::{Map, Value};
use vmjobs_engine::{Listed, Snapshot, View};
use vmjobs_schemas::{Power, Resource, VmSpec};

use super::{
    client::Guest,
    fields::{self, cloud_init, general::is_id, labels},
    model::{Drive, Seen, Vm, keys::is_unused},
};

pub fn view(seen: &Seen) -> Option<View> {
    let vm = seen.vm.as_ref()?;
    let mut details = details(vm.is_template(), vm.config.get("tags"));
    details.extend(vm.lock().map(|lock| ("lock".into(), lock.into())));
    details.extend(vm.ha.clone().map(|state| ("ha".into(), state.into())));
    details.extend(vm.config.get("cicustom").map(|snippets| ("snippets".into(), snippets.into())));
    let unused = vm.config.0.iter().filter(|(key, _)| is_unused(key));
    let unused: Map<_, _> =
        unused.map(|(key, text)| (key.clone(), Drive::parse(text).volume().into())).collect();
    let detached = unused.values().filter_map(Value::as_str).map(String::from).collect();
    details.extend((!unused.is_empty()).then(|| ("unused".into(), unused.into())));
    let resource = Resource {
        id: vm.id.to_string(),
        uid: vm.uid(),
        name: vm.name().map(String::from),
        node: Some(vm.node.clone()),
        power: Some(vm.power),
        addresses: seen.addresses.iter().map(ToString::to_string).collect(),
        details,
        ..Resource::default()
    };
    let mut view = View::new(resource, fields::state(&vm.config, &seen.firewall));
    (view.defaults, view.noted_sizes) = (fields::defaults(&vm.config), vm.noted_sizes.clone());
    if vm.is_up() {
        note_what_is_staged(&mut view, vm, seen);
    }
    let snapshots = seen.snapshots.iter();
    view.snapshots = snapshots
        .map(|it| Snapshot { taken_at: it.taken_at, ..Snapshot::new(&it.name, it.is_whole) })
        .collect();
    view.backups = seen.backups.iter().map(|archive| archive.backup.clone()).collect();
    (view.usage, view.detached) = (vm.usage.clone(), detached);
    view.differs_in.extend((seen.has_password == Some(false)).then_some("cloud_init.password"));
    (view.hibernated, view.agent) = (vm.is_hibernated(), seen.agent);
    view.busy = vm.lock().filter(|_| !view.hibernated).map(|lock| format!("VM is locked ({lock})"));
    view.no_address = why_no_address(vm, seen).map(String::from);
    Some(view)
}

/// All that is left of a deleted VM is its backups.
pub fn view_deleted(seen: &Seen) -> Option<View> {
    let uid = seen.deleted.clone().filter(|_| !seen.backups.is_empty())?;
    let mut view =
        View::new(Resource { id: uid.clone(), uid: Some(uid), ..Resource::default() }, VmSpec::default());
    view.backups = seen.backups.iter().map(|archive| archive.backup.clone()).collect();
    Some(view)
}

/// A fixed address in `cloud_init` does not count: nothing shows that the guest has taken it.
fn why_no_address(vm: &Vm, seen: &Seen) -> Option<&'static str> {
    if !if vm.is_up() { &vm.in_force } else { &vm.config }.has_agent() {
        return Some(
            "only the guest agent reports an address; set proxmox.agent, which takes effect at a start",
        );
    }
    seen.is_agent_barred
        .then_some("the credential needs VM.GuestAgent.Audit to ask the guest agent for an address")
}

fn note_what_is_staged(view: &mut View, vm: &Vm, seen: &Seen) {
    view.staged.extend(vm.cloud_init_at_start.keys().map(|key| cloud_init::path_of(key)));
    if vm.staged.is_empty() {
        return;
    }
    view.runs_with(fields::state(&vm.in_force, &seen.firewall));
    // Keys that no field shows, such as `boot`, wait for a restart too.
    view.staged.extend(vm.staged.iter().map(|key| format!("pending.{key}")));
    if vm.config.has_cloud_init_drive() && !vm.in_force.has_cloud_init_drive() {
        view.staged.insert("cloud_init".into());
    }
}

/// A VM is listed by its id unless its name leads to it alone.
pub fn inventory(vms: &[(u32, Guest)]) -> Vec<Listed> {
    let mut holders = HashMap::<_, usize>::new();
    vms.iter().for_each(|(_, guest)| *holders.entry(guest.name.text()).or_default() += 1);
    let entry = |(id, guest): &(u32, Guest)| {
        let name = guest.name.text().filter(|name| !name.is_empty());
        let usable = name.filter(|name| holders[&Some(*name)] == 1 && !is_id(name));
        let power = match guest.status.text() {
            Some("running") => Power::Running,
            Some("stopped") => Power::Stopped,
            Some("paused") => Power::Paused,
            _ => Power::Unknown,
        };
        let resource = Resource {
            id: id.to_string(),
            name: name.map(String::from),
            node: Some(guest.node.clone()),
            power: Some(power),
            details: details(guest.template.is_set(), guest.tags.text()),
            ..Resource::default()
        };
        let subject = usable.map_or_else(|| id.to_string(), String::from);
        Listed { subject, resource, labels: labels::shown(guest.tags.text()) }
    };
    vms.iter().map(entry).collect()
}

fn details(is_template: bool, tags: Option<&str>) -> Map<String, Value> {
    let foreign = Some(labels::foreign_tags(tags)).filter(|tags| !tags.is_empty());
    let template = is_template.then(|| ("template".to_owned(), true.into()));
    template.into_iter().chain(foreign.map(|tags| ("tags".to_owned(), tags.into()))).collect()
}
