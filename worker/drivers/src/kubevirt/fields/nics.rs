//! NICs: each is an interface and a network, which KubeVirt pairs by name.

use std::collections::BTreeSet;

use serde_json::json;
use vmjobs_schemas::spec::Nic;
use vmjobs_schemas::spec::kubevirt::{Binding, GENIE, KubevirtNic, KubevirtSpec, names};
use vmjobs_schemas::{Failure, Patch, VmSpec};

use super::edit::{apply, apply_as, invalid, unless_empty};
use crate::kube::object::typed;
use crate::kubevirt::model::{Interface, Network, Opaque, VirtualMachine, find, given, put};
use crate::kubevirt::vm::Vm;

const POD: &str = "pod";
/// The name of the NIC that KubeVirt gives a VM which lists none.
const IMPLICIT: &str = "default";
const MODELS: [&str; 7] = ["virtio", "e1000", "e1000e", "igb", "ne2k_pci", "pcnet", "rtl8139"];

pub fn read(object: &VirtualMachine, spec: &mut VmSpec, block: &mut KubevirtSpec) {
    for interface in &object.template().domain.devices.interfaces {
        let network = find(&object.template().networks, &interface.name);
        let nic = Nic {
            network: network.and_then(|network| read_network(object, network)),
            model: Patch::observed(interface.model.as_deref().and_then(given)),
            mac: interface.mac_address(),
            ..Nic::default()
        };
        let more = KubevirtNic {
            binding: interface.binding(),
            pci_address: Patch::observed(interface.pci_address.as_deref().and_then(given)),
            boot_order: Patch::observed(interface.boot_order),
            ports: Patch::observed(interface.ports.as_ref().and_then(typed)),
        };
        spec.nics.insert(interface.name.clone(), nic.into());
        block.nics.extend(unless_empty(more).map(|more| (interface.name.clone(), more)));
    }
}

fn read_network(object: &VirtualMachine, network: &Network) -> Option<String> {
    match network.multus.as_ref().map(|multus| multus.network_name.as_str()) {
        None => network.pod.as_ref().map(|_| POD.to_owned()),
        // Alone, these words mean something else in a job.
        Some(name @ (POD | "multus" | "genie")) => Some(format!("{}/{name}", object.metadata.namespace)),
        Some(name) => Some(name.to_owned()),
    }
}

/// A VM gets its implicit NIC only while it lists none, so that one is listed before a job adds to it or edits it.
pub fn keep_implicit(
    object: &mut VirtualMachine,
    vm: &Vm,
    spec: &VmSpec,
    block: &KubevirtSpec,
) -> Result<(), Failure> {
    let replaces = |(name, nic): (&String, &Patch<Nic>)| {
        nic.value().and_then(|nic| nic.network.as_deref()).is_some_and(|it| (it == POD) != (name == IMPLICIT))
    };
    let names_one =
        spec.nics.iter().any(|(name, nic)| name == IMPLICIT || *nic != Patch::Null) || !block.nics.is_empty();
    if vm.is_blank() || !vm.template().has_implicit_nic() || !names_one || spec.nics.iter().any(replaces) {
        return Ok(());
    }
    let interface = match vm.boot().map(|boot| find(&boot.spec.domain.devices.interfaces, IMPLICIT)) {
        Some(Some(running)) => running.clone(),
        Some(None) if vm.object.spec.preference.is_some() => return Ok(()),
        None if vm.object.spec.preference.is_some() && !spec.nics.contains_key(IMPLICIT) => {
            let why =
                "the VM's preference decides whether it has this NIC; give it `network: pod`, or `null`";
            return Err(Failure::invalid("spec.nics.default", why));
        }
        _ => Interface { name: IMPLICIT.to_owned(), masquerade: Some(Opaque::new()), ..Interface::default() },
    };
    let template = object.template_mut();
    template.domain.devices.interfaces.push(interface);
    template.networks.push(Network {
        name: IMPLICIT.to_owned(),
        pod: Some(Opaque::new()),
        ..Network::default()
    });
    Ok(())
}

pub fn write(object: &mut VirtualMachine, spec: &VmSpec, block: &KubevirtSpec) -> Result<(), Failure> {
    let had_nics = !object.template().domain.devices.interfaces.is_empty();
    for name in BTreeSet::from_iter(spec.nics.keys().chain(block.nics.keys())) {
        let more = block.nics.get(name).cloned().unwrap_or_default();
        let (interface, network) = match spec.nics.get(name).cloned().unwrap_or_default() {
            Patch::Null if sets_anything(&more) => {
                let path = format!("spec.kubevirt.nics.{name}");
                return Err(Failure::invalid(path, "the job removes this NIC"));
            }
            Patch::Null => (None, None),
            nic => {
                let nic = nic.over(None).unwrap_or_default();
                let network = write_network(object, name, &nic)?;
                (Some(write_interface(object, &network, &nic, &more)?), Some(network))
            }
        };
        put(&mut object.template_mut().domain.devices.interfaces, name, interface);
        put(&mut object.template_mut().networks, name, network);
    }
    let template = object.template_mut();
    if let Some(second) = template.networks.iter().filter(|network| network.pod.is_some()).nth(1) {
        let path = format!("spec.nics.{}.network", second.name);
        return Err(Failure::invalid(path, "only one NIC can be on the pod network"));
    }
    // A VM that lists no NIC is given one, which would undo the removal of the last.
    if had_nics && template.domain.devices.interfaces.is_empty() {
        template.domain.devices.autoattach_pod_interface = Some(false);
    }
    Ok(())
}

fn sets_anything(more: &KubevirtNic) -> bool {
    more.binding.is_some()
        || more.pci_address.value().is_some()
        || more.boot_order.value().is_some()
        || more.ports.value().is_some()
}

fn write_network(object: &VirtualMachine, name: &str, nic: &Nic) -> Result<Network, Failure> {
    let path = format!("spec.nics.{name}.network");
    let (current, blank) =
        (find(&object.template().networks, name), Network { name: name.to_owned(), ..Network::default() });
    let mut network = current.unwrap_or(&blank).clone();
    match nic.network.as_deref() {
        None if current.is_none() => return Err(Failure::invalid(path, "a new NIC needs this")),
        Some(wanted) if read_network(object, &network).as_deref() == Some(wanted) => {}
        None => {}
        Some("genie") => return Err(Failure::unsupported(path, GENIE)),
        Some("multus") => {
            return Err(Failure::invalid(path, "give the name of a NetworkAttachmentDefinition"));
        }
        Some(POD) => (network.pod, network.multus) = (Some(Opaque::new()), None),
        Some(attachment) => {
            attachment.splitn(2, '/').try_for_each(names::object_name).map_err(invalid(path))?;
            network.pod = None;
            network.multus.get_or_insert_default().network_name = attachment.to_owned();
        }
    }
    Ok(network)
}

fn write_interface(
    object: &VirtualMachine,
    network: &Network,
    nic: &Nic,
    more: &KubevirtNic,
) -> Result<Interface, Failure> {
    let (name, on_pod) = (&network.name, network.pod.is_some());
    if nic.model.value().is_some_and(|model| !MODELS.contains(&model.as_str())) {
        let why = format!("expected one of: {}", MODELS.join(", "));
        return Err(Failure::invalid(format_args!("spec.nics.{name}.model"), why));
    }
    let current = find(&object.template().domain.devices.interfaces, name);
    if current.is_none() {
        names::short_name(name).map_err(invalid(format_args!("spec.nics.{name}")))?;
    }
    let mut interface = Interface { name: name.clone(), ..current.cloned().unwrap_or_default() };
    let usual = if on_pod { Binding::Masquerade } else { Binding::Bridge };
    let binding = more.binding.or(current.is_none().then_some(usual));
    if let Some(binding) = binding.filter(|binding| interface.binding() != Some(*binding)) {
        interface.bind(binding);
    }
    if let (Some(binding @ Binding::Masquerade), false) | (Some(binding @ Binding::Sriov), true) =
        (interface.binding(), on_pod)
    {
        let why =
            format!("`{binding}` does not work on {} network", if on_pod { "the pod" } else { "a Multus" });
        return Err(Failure::invalid(format_args!("spec.kubevirt.nics.{name}.binding"), why));
    }
    let mac = nic.mac.as_ref().map(|mac| mac.to_lowercase());
    if mac.is_some() && mac != interface.mac_address() {
        interface.mac = mac;
    }
    apply(&mut interface.model, nic.model.as_ref());
    apply(&mut interface.pci_address, more.pci_address.as_ref());
    apply(&mut interface.boot_order, more.boot_order.as_ref());
    let ports = if more.ports.value().is_some_and(Vec::is_empty) { Patch::Null } else { more.ports.as_ref() };
    apply_as(&mut interface.ports, ports, typed, |ports| json!(ports));
    Ok(interface)
}
