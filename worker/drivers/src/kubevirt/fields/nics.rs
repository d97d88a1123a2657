//! Network cards: each is an interface and a network, which KubeVirt pairs by name.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use vmjobs_schemas::spec::Nic;
use vmjobs_schemas::spec::kubevirt::{Binding, GENIE, KubevirtNic, KubevirtSpec, Port, names};
use vmjobs_schemas::{Failure, Patch, VmSpec};

use super::{invalid, unless_empty};
use crate::kube::object::{apply, apply_plain, get, given, items, named, put_named, set, text, typed};
use crate::kubevirt::vm::Vm;

pub const INTERFACES: [&str; 3] = ["domain", "devices", "interfaces"];
const POD: &str = "pod";
const MODELS: [&str; 7] = ["virtio", "e1000", "e1000e", "igb", "ne2k_pci", "pcnet", "rtl8139"];
/// Every way to give a binding. An interface has exactly one.
const BINDINGS: [&str; 8] =
    ["bridge", "masquerade", "sriov", "passtBinding", "binding", "slirp", "passt", "macvtap"];

pub fn read(vm: &Vm, spec: &mut VmSpec, block: &mut KubevirtSpec) {
    for interface in items(get(vm.template(), &INTERFACES)) {
        let name = text(&interface["name"]);
        let nic = Nic {
            network: named(&vm.template()["networks"], name).and_then(|network| read_network(vm, network)),
            model: Patch::observed(given(&interface["model"])),
            mac: read_mac(&interface["macAddress"]),
            ..Nic::default()
        };
        let more = KubevirtNic {
            binding: read_binding(interface),
            pci_address: Patch::observed(given(&interface["pciAddress"])),
            boot_order: Patch::observed(typed(&interface["bootOrder"])),
            ports: Patch::observed(typed::<Vec<Port>>(&interface["ports"])),
        };
        spec.nics.insert(name.to_owned(), nic.into());
        block.nics.extend(unless_empty(more).map(|more| (name.to_owned(), more)));
    }
}

fn read_network(vm: &Vm, network: &Value) -> Option<String> {
    match network["multus"]["networkName"].as_str() {
        None => network["pod"].is_object().then(|| POD.to_owned()),
        // Alone, these words mean something else in a job.
        Some(name @ (POD | "multus" | "genie")) => {
            Some(format!("{}/{name}", text(&vm.object["metadata"]["namespace"])))
        }
        Some(name) => Some(name.to_owned()),
    }
}

pub fn read_mac(mac: &Value) -> Option<String> {
    given(mac).map(|mac| mac.to_lowercase().replace('-', ":")).filter(|mac| mac.len() == 17)
}

fn read_binding(interface: &Value) -> Option<Binding> {
    BINDINGS.iter().find(|binding| !interface[binding].is_null())?.parse().ok()
}

pub fn write(template: &mut Value, vm: &Vm, spec: &VmSpec, block: &KubevirtSpec) -> Result<(), Failure> {
    let names: BTreeSet<&String> = spec.nics.keys().chain(block.nics.keys()).collect();
    for name in &names {
        let (mut interface, mut network) = (None, None);
        match (spec.nics.get(*name).map_or(Patch::Absent, Patch::as_ref), block.nics.get(*name)) {
            (Patch::Null, None) => {}
            (Patch::Null, Some(_)) => {
                return Err(Failure::invalid(
                    format_args!("kubevirt.nics.{name}"),
                    "the job removes this card",
                ));
            }
            (nic, more) => {
                let nic = nic.value().copied().cloned().unwrap_or_default();
                let network = network.insert(write_network(vm, name, &nic)?);
                interface =
                    Some(write_interface(vm, name, network, &nic, &more.cloned().unwrap_or_default())?);
            }
        }
        put_named(template, &INTERFACES, name, interface);
        put_named(template, &["networks"], name, network);
    }
    let mut on_pod = items(&template["networks"]).iter().filter(|network| !network["pod"].is_null());
    if let Some(second) = on_pod.nth(1) {
        let path = format!("nics.{}.network", text(&second["name"]));
        return Err(Failure::invalid(path, "only one card can be on the pod network"));
    }
    // A VM that lists no card is given one, which would undo the removal of the last.
    if items(get(template, &INTERFACES)).is_empty() && !items(get(vm.template(), &INTERFACES)).is_empty() {
        set(template, &["domain", "devices", "autoattachPodInterface"], false);
    }
    Ok(())
}

fn write_network(vm: &Vm, name: &str, nic: &Nic) -> Result<Value, Failure> {
    let path = format!("nics.{name}.network");
    let current = named(&vm.template()["networks"], name);
    let mut network = current.cloned().unwrap_or_else(|| json!({"name": name}));
    match nic.network.as_deref() {
        None if current.is_none() => return Err(Failure::invalid(path, "a new card needs this")),
        Some(wanted) if read_network(vm, &network).as_deref() == Some(wanted) => {}
        None => {}
        Some("genie") => return Err(Failure::unsupported(path, GENIE)),
        Some("multus") => {
            return Err(Failure::invalid(path, "give the name of a NetworkAttachmentDefinition"));
        }
        Some(POD) => network = json!({"name": name, "pod": {}}),
        Some(attachment) => {
            attachment.splitn(2, '/').try_for_each(names::object_name).map_err(invalid(path))?;
            set(&mut network, &["pod"], Value::Null);
            set(&mut network, &["multus", "networkName"], attachment);
        }
    }
    Ok(network)
}

fn write_interface(
    vm: &Vm,
    name: &str,
    network: &Value,
    nic: &Nic,
    more: &KubevirtNic,
) -> Result<Value, Failure> {
    if nic.model.value().is_some_and(|model| !MODELS.contains(&model.as_str())) {
        let why = format!("expected one of: {}", MODELS.join(", "));
        return Err(Failure::invalid(format_args!("nics.{name}.model"), why));
    }
    let current = named(get(vm.template(), &INTERFACES), name);
    if current.is_none() {
        names::short_name(name).map_err(invalid(format_args!("nics.{name}")))?;
    }
    let mut interface = current.cloned().unwrap_or_else(|| json!({"name": name}));
    let on_pod = !network["pod"].is_null();
    let usual = if on_pod { Binding::Masquerade } else { Binding::Bridge };
    let binding = more.binding.or(current.is_none().then_some(usual));
    if let Some(binding) = binding.filter(|binding| read_binding(&interface) != Some(*binding)) {
        BINDINGS.iter().for_each(|other| set(&mut interface, &[other], Value::Null));
        set(&mut interface, &[&binding.to_string()], json!({}));
    }
    if let (Some(binding @ Binding::Masquerade), false) | (Some(binding @ Binding::Sriov), true) =
        (read_binding(&interface), on_pod)
    {
        let why =
            format!("`{binding}` does not work on {} network", if on_pod { "the pod" } else { "a Multus" });
        return Err(Failure::invalid(format_args!("kubevirt.nics.{name}.binding"), why));
    }
    let mac = Patch::observed(nic.mac.as_ref().map(|mac| mac.to_lowercase()));
    let ports = if more.ports.value().is_some_and(Vec::is_empty) { Patch::Null } else { more.ports.as_ref() };
    apply(&mut interface, &["macAddress"], mac.as_ref(), read_mac, |mac| json!(mac));
    apply_plain(&mut interface, &["model"], nic.model.as_ref());
    apply_plain(&mut interface, &["pciAddress"], more.pci_address.as_ref());
    apply_plain(&mut interface, &["bootOrder"], more.boot_order.as_ref());
    apply_plain(&mut interface, &["ports"], ports);
    Ok(interface)
}
