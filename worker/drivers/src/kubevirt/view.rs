//! A VM in portable terms.

use std::net::IpAddr;

use vmjobs_engine::{Readiness, Snapshot, View};
use vmjobs_schemas::{Resource, VmSpec, spec::kubevirt::RunStrategy};

use super::{fields, model::given, operation::Course, seen::Seen, staged, vm::Vm};

pub fn view(seen: &Seen) -> Option<View> {
    let vm = seen.vm.as_ref()?;
    let (status, devices) = (&vm.object.status, &vm.template().domain.devices);
    let mut view = View::new(resource(vm), fields::read(vm));
    view.derived = derived(view.state.vm());
    staged::note(vm, &mut view);
    view.snapshots = Vec::from_iter(seen.snapshots.iter().map(|snapshot| Snapshot {
        name: vm.snapshot_name(snapshot).to_owned(),
        usable: vm.can_go_back_to(snapshot),
        failed: snapshot.status.phase == "Failed",
        taken_at: None,
    }));
    // A snapshot has a deadline. A start, a stop or a restore may never end, and only a rollback
    // cannot step in, so only its reads list restores.
    let snapshot =
        status.snapshot_in_progress.as_ref().map(|name| format!("the snapshot {name} is being taken"));
    let restore = seen.restores.iter().find(|restore| matches!(restore.course, Course::Running));
    view.busy = snapshot.or(restore.map(|restore| format!("the restore {} is under way", restore.name())));
    view.readiness = match (view.readiness, vm.start_trouble()) {
        (Readiness::Ready, _) if !status.ready => {
            Readiness::Pending("the VM runs, and does not report ready".to_owned())
        }
        (Readiness::Pending(_), Some(trouble)) => Readiness::Pending(trouble.why),
        (readiness, _) => readiness,
    };
    view.agent = vm.instance.as_ref().map(|instance| instance.status.conditions.hold("AgentConnected"));
    let has_no_nic = devices.interfaces.is_empty() && devices.autoattach_pod_interface == Some(false);
    view.no_address =
        (has_no_nic && view.resource.addresses.is_empty()).then(|| "the VM has no NIC".to_owned());
    Some(view)
}

fn derived(state: &VmSpec) -> Vec<&'static str> {
    let own = state.kubevirt.clone().unwrap_or_default();
    let follows_power = matches!(own.run_strategy, Some(RunStrategy::Always | RunStrategy::Halted));
    let follows_memory = own.memory.field(|memory| &memory.requests) == state.memory.as_ref();
    let paths = [
        ("kubevirt.disks.*.access_modes", true),
        ("kubevirt.run_strategy", follows_power),
        ("kubevirt.memory.requests", follows_memory),
    ];
    paths.into_iter().filter_map(|(path, is_derived)| is_derived.then_some(path)).collect()
}

pub fn resource(vm: &Vm) -> Resource {
    let status = given(&vm.object.status.summary).map(|status| ("status".to_owned(), status.into()));
    let template = vm.is_template().then(|| ("template".to_owned(), true.into()));
    Resource {
        id: vm.name().to_owned(),
        uid: Some(vm.uid().to_owned()),
        name: Some(vm.name().to_owned()),
        node: vm.node(),
        power: Some(vm.power()),
        addresses: addresses(vm),
        details: status.into_iter().chain(template).collect(),
        ..Resource::default()
    }
}

/// An instance that is on its way up or down keeps the address of its pod, at which no guest answers.
fn addresses(vm: &Vm) -> Vec<String> {
    let interfaces = vm.boot().filter(|_| vm.is_up()).into_iter().flat_map(|boot| &boot.status.interfaces);
    let mut addresses = Vec::new();
    for address in interfaces.flat_map(|it| std::iter::once(&it.address).chain(&it.addresses)) {
        if address.parse().is_ok_and(is_reachable) && !addresses.contains(address) {
            addresses.push(address.clone());
        }
    }
    addresses
}

/// A guest gives itself a link-local address when DHCP has failed.
fn is_reachable(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !is_link_local && !address.is_loopback() && !address.is_unspecified()
}
