//! kubevirt/terraform-provider-kubevirt: its resource as it mirrors the VirtualMachine, and the flat one before that.

use serde_json::json;
use vmjobs_schemas::{Size, api::VmView};

use super::{
    attributes::{Attributes, Draft},
    provider::{Provider, Subject},
};

pub const PROVIDER: Provider = Provider {
    types: &["kubevirt_virtual_machine"],
    split,
    convert,
    secrets: &[
        "cloud_init",
        "spec.template.spec.volume.volume_source.cloud_init_config_drive.user_data",
        "spec.template.spec.volume.volume_source.cloud_init_config_drive.user_data_base64",
    ],
    computed: &[
        "id",
        "status",
        "namespace",
        "metadata.namespace",
        "metadata.generation",
        "metadata.resource_version",
        "metadata.self_link",
        "spec.data_volume_templates.metadata.namespace",
        "spec.template.metadata.namespace",
    ],
    defaults: &[("spec.template.spec.domain.devices.disk.disk_device.disk.bus", "virtio")],
};

const TEMPLATE: &str = "spec.template.spec";

fn split(mut attributes: Attributes) -> Vec<Subject> {
    let spelling = attributes.text("metadata.name").or_else(|| attributes.text("name")).unwrap_or_default();
    vec![Subject { spelling, name: None, uid: attributes.text("metadata.uid"), attributes }]
}

fn convert(from: &mut Attributes, spec: &mut Draft, vm: &VmView) {
    spec.set("labels", from.given("metadata.labels"));
    let mut annotations = from.given("metadata.annotations");
    spec.set("description", annotations.as_object_mut().and_then(|all| all.remove("description")));
    spec.set("kubevirt.annotations", Some(annotations).filter(|all| *all != json!({})));
    spec.set("kubevirt.run_strategy", from.given("spec.run_strategy"));
    spec.leave_out("power", from.take("running"));
    for (field, ours) in
        [("labels", "kubevirt.instance_labels"), ("annotations", "kubevirt.instance_annotations")]
    {
        spec.set(ours, from.given(&format!("spec.template.metadata.{field}")));
        spec.set(ours, from.given(field));
    }
    for field in ["cores", "sockets", "threads", "model"] {
        spec.set(&format!("cpu.{field}"), from.given(&format!("cpu.{field}")));
    }
    spec.set("kubevirt.cpu.dedicated", from.given("cpu.dedicated"));
    for bound in ["requests", "limits"] {
        let mut given = |resource: &str| {
            from.text(&format!("{TEMPLATE}.domain.resources.{bound}.{resource}"))
                .or_else(|| from.text(&format!("{resource}.{bound}")))
        };
        spec.set(&format!("kubevirt.cpu.{bound}"), given("cpu"));
        // A request is the guest's memory, unless the VM has another.
        let is_memory = bound == "requests"
            && vm.spec.as_ref().is_some_and(|it| it.pointer("/kubevirt/memory/requests").is_none());
        spec.set(
            &if is_memory { "memory".into() } else { format!("kubevirt.memory.{bound}") },
            given("memory").map(size),
        );
    }
    disks(from, spec, vm);
    nics(from, spec);
    flat_nics(from, spec);
}

fn disks(from: &mut Attributes, spec: &mut Draft, vm: &VmView) {
    let (templates, devices) =
        (from.blocks("spec.data_volume_templates"), from.blocks(&format!("{TEMPLATE}.domain.devices.disk")));
    for volume in from.blocks(&format!("{TEMPLATE}.volume")) {
        let (name, source) = (format!("{volume}.name"), format!("{volume}.volume_source.data_volume.name"));
        let (Some(slot), Some(claim)) = (from.peek(&name), from.peek(&source)) else { continue };
        let Some(template) =
            templates.iter().find(|it| from.peek(&format!("{it}.metadata.name")).as_ref() == Some(&claim))
        else {
            continue;
        };
        let device =
            devices.iter().map(|it| format!("{it}.name")).find(|it| from.peek(it).as_ref() == Some(&slot));
        [name, source, format!("{template}.metadata.name")]
            .into_iter()
            .chain(device)
            .for_each(|path| drop(from.take(&path)));
        spec.set(
            &format!("disks.{slot}.size"),
            from.text(&format!("{template}.spec.pvc.resources.requests.storage")).map(size),
        );
        spec.set(
            &format!("disks.{slot}.storage"),
            from.given(&format!("{template}.spec.pvc.storage_class_name")),
        );
        spec.set(
            &format!("kubevirt.disks.{slot}.access_modes"),
            from.given(&format!("{template}.spec.pvc.access_modes")),
        );
    }
    if vm.state.as_ref().is_some_and(|state| state["image"].is_string()) {
        spec.set("image", from.given("image.url"));
    }
    spec.set("disks.boot.size", from.text("image.storage").map(size));
}

fn nics(from: &mut Attributes, spec: &mut Draft) {
    for network in from.blocks(&format!("{TEMPLATE}.network")) {
        let Some(name) = from.text(&format!("{network}.name")) else { continue };
        let multus = from.text(&format!("{network}.network_source.multus.network_name"));
        let is_pod =
            from.blocks(&format!("{network}.network_source.multus")).is_empty() && !from.has_secret(&network);
        spec.set(&format!("nics.{name}.network"), multus.as_deref().or(is_pod.then_some("pod")));
    }
    for nic in from.blocks(&format!("{TEMPLATE}.domain.devices.interface")) {
        let (Some(name), method) =
            (from.text(&format!("{nic}.name")), format!("{nic}.interface_binding_method"))
        else {
            continue;
        };
        let binding = from.peek(&method).map(|method| method.trim_start_matches("Interface").to_lowercase());
        if let Some(binding) = binding.filter(|binding| binding != "slirp") {
            from.take(&method);
            spec.set(&format!("kubevirt.nics.{name}.binding"), binding);
        }
    }
}

fn flat_nics(from: &mut Attributes, spec: &mut Draft) {
    for nic in from.blocks("interfaces") {
        let Some(name) = from.text(&format!("{nic}.name")) else { continue };
        for (theirs, ours, is_usable) in [
            ("type", format!("kubevirt.nics.{name}.binding"), (|kind| kind != "slirp") as fn(&str) -> bool),
            // It names only the kind of any other.
            ("network", format!("nics.{name}.network"), |kind| kind == "pod"),
        ] {
            if from.peek(&format!("{nic}.{theirs}")).is_some_and(|value| is_usable(&value)) {
                spec.set(&ours, from.take(&format!("{nic}.{theirs}")));
            }
        }
        spec.set(&format!("nics.{name}.model"), from.given(&format!("{nic}.model")));
        spec.set(&format!("nics.{name}.mac"), from.given(&format!("{nic}.mac_address")));
        for field in ["pci_address", "boot_order"] {
            spec.set(&format!("kubevirt.nics.{name}.{field}"), from.given(&format!("{nic}.{field}")));
        }
        spec.set(
            &format!("kubevirt.nics.{name}.ports"),
            from.list(&format!("{nic}.ports"), &["port", "protocol", "name"]),
        );
    }
}

/// In Kubernetes `8G` is decimal, and a bare number is bytes. A job would refuse both as unclear.
fn size(quantity: String) -> String {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let power = ["", "k", "M", "G", "T", "P"].iter().position(|unit| *unit == &quantity[number.len()..]);
    let bytes = number
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| (number * 1000_f64.powi(power as i32)).round());
    bytes.map_or(quantity, |bytes| Size::from_bytes(bytes as u64).to_string())
}
