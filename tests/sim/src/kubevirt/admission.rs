//! KubeVirt's webhooks for a VirtualMachine, which hold most of its rules.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::run_strategy;
use crate::kube::Reply;
use crate::kube::object::{canonicalize, items, merge, name, quantity, text};

const INLINE_CLOUD_INIT_BYTES: usize = 2048;
const MODELS: [&str; 7] = ["virtio", "e1000", "e1000e", "igb", "ne2k_pci", "pcnet", "rtl8139"];
const BINDINGS: [&str; 6] = ["bridge", "masquerade", "sriov", "passtBinding", "binding", "slirp"];
const RESERVED_LABELS: [&str; 2] = ["kubevirt.io/created-by", "kubevirt.io/nodeName"];

type Verdict = Result<(), String>;

fn refuse_if(broken: bool, text: impl Into<String>) -> Verdict {
    if broken { Err(text.into()) } else { Ok(()) }
}

pub fn mutate_vm(body: &mut Value, creating: bool) {
    let Some(spec) = body.pointer_mut("/spec/template/spec") else { return };
    let quantities = ["requests/cpu", "requests/memory", "limits/cpu", "limits/memory"];
    let paths = quantities.map(|it| format!("/domain/resources/{it}"));
    for path in paths.iter().map(String::as_str).chain(["/domain/memory/guest"]) {
        spec.pointer_mut(path).map(canonicalize);
    }
    if creating {
        let firmware = json!({"uuid": uuid::Uuid::new_v4(), "serial": uuid::Uuid::new_v4()});
        let mut filled =
            json!({"architecture": "amd64", "domain": {"machine": {"type": "q35"}, "firmware": firmware}});
        merge(&mut filled, spec);
        *spec = filled;
    }
}

pub fn admit_vm(old: Option<&Value>, vm: &Value) -> Result<(), Reply> {
    let spec = &vm["spec"]["template"]["spec"];
    run_state(vm)
        .and_then(|()| instancetype(vm))
        .and_then(|()| resources(spec))
        .and_then(|()| disks(vm))
        .and_then(|()| networks(spec, old.is_none()))
        .and_then(|()| old.map_or(Ok(()), |old| locks(old, vm)))
        .map_err(|text| Reply::denied(422, "virtualmachine-validator.kubevirt.io", &text))
}

fn run_state(vm: &Value) -> Verdict {
    let given = ["running", "runStrategy"].map(|field| !vm["spec"][field].is_null());
    refuse_if(given == [true, true], "Running and RunStrategy are mutually exclusive")?;
    refuse_if(given == [false, false], "RunStrategy must be specified")?;
    let strategy = run_strategy(vm);
    let known = ["Always", "Halted", "Manual", "RerunOnFailure", "Once"].contains(&strategy);
    refuse_if(!known, format!("Invalid RunStrategy ({strategy})"))?;
    let labels = &vm["spec"]["template"]["metadata"]["labels"];
    refuse_if(
        RESERVED_LABELS.iter().any(|label| !labels[label].is_null()),
        "creation of the following reserved kubevirt.io/ labels on a VMI object is prohibited",
    )
}

fn instancetype(vm: &Value) -> Verdict {
    let domain = &vm["spec"]["template"]["spec"]["domain"];
    let fields = ["cpu/sockets", "cpu/cores", "cpu/threads", "memory/guest"].into_iter().chain([
        "resources/requests/cpu",
        "resources/limits/cpu",
        "resources/requests/memory",
        "resources/limits/memory",
    ]);
    let mut clashes = fields.filter(|field| domain.pointer(&format!("/{field}")).is_some());
    match clashes.next().filter(|_| !vm["spec"]["instancetype"].is_null()) {
        Some(field) => Err(format!(
            "VM field(s) spec.template.spec.domain.{} conflicts with selected instance type",
            field.replace('/', ".")
        )),
        None => Ok(()),
    }
}

fn resources(spec: &Value) -> Verdict {
    let (cpu, resources) = (&spec["domain"]["cpu"], &spec["domain"]["resources"]);
    let bounds = |of: &str| (quantity(&resources["requests"][of]), quantity(&resources["limits"][of]));
    for resource in ["cpu", "memory"] {
        let above = matches!(bounds(resource), (Some(request), Some(limit)) if request > limit);
        refuse_if(
            above,
            format!("resources.requests.{resource} is greater than resources.limits.{resource}"),
        )?;
    }
    let tiny = bounds("memory").0.is_some_and(|request| request < 1e6);
    refuse_if(tiny, "resources.requests.memory: must be greater than or equal to 1M")?;
    let ceiling = cpu["maxSockets"].as_u64().unwrap_or(u64::MAX);
    refuse_if(
        cpu["sockets"].as_u64().unwrap_or(1) > ceiling,
        "Number of sockets in CPU topology is greater than the maximum sockets allowed",
    )?;
    if cpu["dedicatedCpuPlacement"] == true {
        let (request, limit) = bounds("cpu");
        let fractional = request.into_iter().chain(limit).any(|cpus| cpus.fract() != 0.0);
        refuse_if(fractional, "provided resources CPUs must be an integer")?;
        let unequal = request.zip(limit).is_some_and(|(request, limit)| request != limit);
        refuse_if(unequal, "CPU requests and limits must be equal when DedicatedCPUPlacement is true")?;
        let threads = cpu["threads"].as_u64().unwrap_or(1);
        refuse_if(
            threads > 2,
            "Not more than two threads must be provided when DedicatedCPUPlacement is true",
        )?;
    }
    Ok(())
}

fn names<'a>(list: &'a Value, what: &str) -> Result<BTreeSet<&'a str>, String> {
    let names: BTreeSet<&str> = items(list).iter().map(|item| text(&item["name"])).collect();
    refuse_if(names.len() < items(list).len(), format!("every {what} must have a different name"))?;
    Ok(names)
}

fn disks(vm: &Value) -> Verdict {
    let spec = &vm["spec"]["template"]["spec"];
    let (devices, volumes) = (&spec["domain"]["devices"], items(&spec["volumes"]));
    if let Some(disk) =
        names(&devices["disks"], "disk")?.difference(&names(&spec["volumes"], "volume")?).next()
    {
        return Err(format!("spec.template.spec.domain.devices.disks '{disk}' not found."));
    }
    let mut orders = BTreeSet::new();
    for device in items(&devices["disks"]).iter().chain(items(&devices["interfaces"])) {
        let Some(order) = device["bootOrder"].as_u64() else { continue };
        refuse_if(order == 0, "a device must have a boot order > 0, if supplied")?;
        refuse_if(!orders.insert(order), "Boot order already set for a different device.")?;
    }
    for template in items(&vm["spec"]["dataVolumeTemplates"]) {
        let (spec, used) =
            (&template["spec"], |volume: &Value| volume["dataVolume"]["name"] == name(template));
        refuse_if(
            !volumes.iter().any(used),
            format!(
                "DataVolumeTemplate entry {} must be referenced in the VMI template's 'volumes' list",
                name(template)
            ),
        )?;
        refuse_if(
            spec["pvc"].is_null() == spec["storage"].is_null(),
            "Exactly one of PVC and Storage is needed",
        )?;
        let sources =
            spec["source"].as_object().map_or(0, |it| it.len()) + usize::from(!spec["sourceRef"].is_null());
        refuse_if(sources != 1, "Data volume should have exactly one valid source")?;
    }
    let cloud_init = volumes.iter().flat_map(|it| [&it["cloudInitNoCloud"], &it["cloudInitConfigDrive"]]);
    let cloud_init: Vec<&Value> = cloud_init.filter(|source| !source.is_null()).collect();
    refuse_if(cloud_init.len() > 1, "only one cloud-init volume is allowed")?;
    cloud_init.into_iter().try_for_each(cloud_init_source)
}

fn cloud_init_source(source: &Value) -> Verdict {
    let mut total = 0;
    for (field, reference, label) in [
        ("userData", "secretRef", "UserDataSecretRef"),
        ("networkData", "networkDataSecretRef", "NetworkDataSecretRef"),
    ] {
        let encoded = &source[format!("{field}Base64")];
        let given = [&source[field], encoded, &source[reference]]
            .iter()
            .filter(|it| !it.is_null() && **it != "")
            .count();
        refuse_if(given > 1, format!("cloud-init must have only one {field} source set."))?;
        let bytes =
            text(&source[field]).len() + BASE64_STANDARD.decode(text(encoded)).unwrap_or_default().len();
        refuse_if(
            bytes > INLINE_CLOUD_INIT_BYTES,
            format!(
                "{field} exceeds {INLINE_CLOUD_INIT_BYTES} byte limit. Should use {label} for larger data."
            ),
        )?;
        total += given;
    }
    refuse_if(total == 0, "cloud-init must have at least one userdatasource or one networkdatasource set.")
}

fn networks(spec: &Value, creating: bool) -> Verdict {
    let (interfaces, networks) = (&spec["domain"]["devices"]["interfaces"], &spec["networks"]);
    if let Some(lone) =
        names(interfaces, "interface")?.symmetric_difference(&names(networks, "network")?).next()
    {
        return Err(format!("the interface or network '{lone}' not found."));
    }
    let pod_networks: Vec<&Value> = items(networks).iter().filter(|it| !it["pod"].is_null()).collect();
    refuse_if(pod_networks.len() > 1, "more than one interface is connected to a pod network")?;
    let typed = |network: &Value| network["pod"].is_null() != network["multus"].is_null();
    refuse_if(!items(networks).iter().all(typed), "a network should have exactly one network type")?;
    for interface in items(interfaces) {
        let bindings = BINDINGS.iter().filter(|binding| !interface[binding].is_null()).count();
        refuse_if(bindings > 1, "an interface cannot have more than one binding")?;
        refuse_if(
            creating && !interface["slirp"].is_null(),
            "Slirp interface support has been discontinued since v1.3",
        )?;
        let on_pod = pod_networks.iter().any(|network| network["name"] == interface["name"]);
        refuse_if(
            !interface["masquerade"].is_null() && !on_pod,
            "Masquerade interface only implemented with pod network",
        )?;
        let model = interface["model"].as_str().unwrap_or("virtio");
        refuse_if(!MODELS.contains(&model), format!("interface uses model {model} that is not supported."))?;
        let mac = text(&interface["macAddress"]);
        let octet = |octet: &str| octet.len() == 2 && u8::from_str_radix(octet, 16).is_ok();
        let valid = mac.len() == 17 && mac.split([':', '-']).all(octet);
        refuse_if(!mac.is_empty() && !valid, format!("interface has malformed MAC address ({mac})."))?;
        let pci = text(&interface["pciAddress"]);
        let valid = pci.split([':', '.']).map(str::len).eq([4, 2, 2, 1]);
        refuse_if(!pci.is_empty() && !valid, format!("interface has malformed PCI address ({pci})."))?;
        for port in items(&interface["ports"]) {
            let number = port["port"].as_u64().unwrap_or(0);
            refuse_if(!(1..=65535).contains(&number), "Port field must be in range 0 < x < 65536.")?;
            let known = matches!(port["protocol"].as_str(), None | Some("TCP" | "UDP"));
            refuse_if(!known, "Unknown protocol, only TCP or UDP allowed")?;
        }
    }
    Ok(())
}

/// The refusals that pass once a snapshot or a restore has ended.
fn locks(old: &Value, vm: &Value) -> Verdict {
    let restarts = run_strategy(old) != run_strategy(vm);
    if let Some(snapshot) = old["status"]["snapshotInProgress"].as_str() {
        let storage = |vm: &Value| vm["spec"]["template"]["spec"]["volumes"].clone();
        let until = format!("until snapshot \"{snapshot}\" completes");
        refuse_if(storage(old) != storage(vm), format!("Cannot update vm disks or volumes {until}"))?;
        refuse_if(restarts, format!("Cannot update vm running state {until}"))?;
    }
    match old["status"]["restoreInProgress"].as_str() {
        Some(restore) => {
            refuse_if(restarts, format!("Cannot update VM runStrategy until restore \"{restore}\" completes"))
        }
        None => Ok(()),
    }
}

/// Harvester replaces any run strategy that follows `Halted` with the one that it has noted.
pub fn mutate_as_harvester(old: Option<&Value>, body: &mut Value) {
    let Some(old) = old else {
        return body["metadata"]["finalizers"] =
            json!(["wrangler.cattle.io/VMController.CleanupPVCAndSnapshot"]);
    };
    let mut new = old.clone();
    merge(&mut new, body);
    if run_strategy(old) == "Halted" && run_strategy(&new) != "Halted" && new["spec"]["running"].is_null() {
        let noted = new["metadata"]["annotations"]["harvesterhci.io/vmRunStrategy"].as_str();
        body["spec"]["runStrategy"] = noted.unwrap_or("RerunOnFailure").into();
    }
}
