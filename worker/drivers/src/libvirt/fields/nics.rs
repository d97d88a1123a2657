//! NICs.

use std::collections::BTreeMap;

use vmjobs_schemas::{Code, Failure, Patch, Rate, VmSpec, spec::Nic};

use super::draft::Draft;
use crate::libvirt::model::{
    Bridge, Definition, Interface,
    xml::{Element, Paths},
};

/// libvirt takes any word for a model, and QEMU then fails to start.
const MODELS: [&str; 8] = [
    "virtio",
    "virtio-transitional",
    "virtio-non-transitional",
    "e1000",
    "e1000e",
    "igb",
    "rtl8139",
    "vmxnet3",
];

pub fn show(definition: &Definition, state: &mut VmSpec) {
    state.nics = definition.nics().iter().map(|nic| (nic.name.clone(), shown(nic).into())).collect();
}

fn shown(nic: &Interface<'_>) -> Nic {
    let (link, model) = (nic.link(), Patch::observed(nic.model()));
    Nic {
        network: link.network,
        model,
        mac: Some(nic.mac.clone()),
        vlan: Patch::observed(link.vlan),
        rate: Patch::observed(link.rate.map(Rate::from_bytes)),
        connected: Patch::observed(link.is_down.then_some(false)),
        ..Nic::default()
    }
}

pub fn apply(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let before = draft.definition.clone();
    let nics = before.nics();
    let mut names: BTreeMap<_, _> = nics.iter().map(|nic| (nic.name.clone(), nic.mac.clone())).collect();
    for (name, wanted) in &draft.spec.nics {
        let old = nics.iter().find(|nic| nic.name == *name);
        let new = wanted.value().map(|nic| edited(draft, name, old, nic)).transpose()?;
        match new.as_ref().and_then(|nic| nic.value("mac/@address")) {
            Some(mac) => names.insert(name.clone(), mac),
            None => names.remove(name),
        };
        let devices = draft.definition.0.entry("devices");
        match (old, new) {
            (Some(old), Some(new)) => {
                devices
                    .children_mut()
                    .find(|device| *device == old.element)
                    .into_iter()
                    .for_each(|it| *it = new.clone());
            }
            (Some(old), None) => devices.remove(|device| device == old.element),
            (None, Some(new)) => devices.push(new),
            (None, None) => {}
        }
    }
    if draft.definition != before {
        let mut by_mac: BTreeMap<_, _> =
            names.iter().map(|(name, mac)| (mac.clone(), name.clone())).collect();
        if by_mac.len() < names.len() {
            return Err(Failure::invalid("spec.nics", "two NICs would have the same MAC address"));
        }
        // One that the guest has yet to let go of keeps its name, by which it shows as staged.
        let live = draft.vm().and_then(|vm| vm.domain.live.as_ref());
        let known = nics.iter().map(|nic| (nic.mac.clone(), nic.name.clone())).chain(before.notes().nics);
        for (mac, name) in known.filter(|(mac, _)| live.is_some_and(|live| live.nic(mac).is_some())) {
            by_mac.entry(mac).or_insert(name);
        }
        let rated = names.into_iter().filter(|(name, _)| {
            draft.spec.nics.get(name).and_then(Patch::value).is_some_and(|nic| nic.rate.value().is_some())
        });
        let rated: Vec<_> = rated.map(|(_, mac)| mac).collect();
        draft.definition.note(|notes| {
            notes.rated.extend(rated);
            notes.rated.retain(|mac| by_mac.contains_key(mac));
            notes.nics = by_mac;
        });
    }
    Ok(())
}

/// In QEMU's range, and the same whenever this run asks, under whichever release.
pub fn new_mac(draft: &Draft<'_>, nic: &str) -> String {
    let [a, b, c, ..] = draft.unique(&format!("card {nic}")).into_bytes();
    format!("52:54:00:{a:02x}:{b:02x}:{c:02x}")
}

fn edited(
    draft: &Draft<'_>,
    name: &str,
    old: Option<&Interface<'_>>,
    wanted: &Nic,
) -> Result<Element, Failure> {
    let path = |field: &str| format!("spec.nics.{name}.{field}");
    let fresh =
        || Element::new("interface").with("mac/@address", new_mac(draft, name)).with("model/@type", "virtio");
    let mut nic = old.map_or_else(fresh, |old| old.element.clone());
    let had = old.map(Interface::link);
    let (had_network, had_vlan) = had.map_or((None, None), |link| (link.network, link.vlan));

    if let Some(mac) = &wanted.mac {
        nic.set("mac/@address", mac.to_lowercase());
    }
    let model = match &wanted.model {
        Patch::Absent => None,
        model => Some(model.value().map_or("virtio", String::as_str)),
    };
    if let Some(model) = model.filter(|model| nic.value("model/@type").as_deref() != Some(model)) {
        if !MODELS.contains(&model) {
            return Err(Failure::invalid(
                path("model"),
                format_args!("expected one of {}", MODELS.join(", ")),
            ));
        }
        nic.set("model/@type", model);
    }
    let network = wanted.network.as_ref().filter(|network| had_network.as_ref() != Some(network));
    match network {
        Some(network) => connect(draft, &mut nic, network, &path("network"))?,
        None if old.is_none() => return Err(Failure::invalid(path("network"), "a new NIC needs this")),
        None => {}
    }

    let is_trunk = old.is_some_and(|old| old.trunk().is_some());
    if is_trunk && !wanted.vlan.is_absent() {
        return Err(Failure::unsupported(
            path("vlan"),
            "this NIC is a trunk, whose tags one number cannot say",
        ));
    }
    let vlan = wanted.vlan.over(had_vlan);
    if (vlan.is_some() || is_trunk) && (vlan != had_vlan || network.is_some()) && !can_tag(draft, &nic) {
        let why = "libvirt tags only on an Open vSwitch or SR-IOV network";
        return Err(Failure::unsupported(path("vlan"), why));
    }
    if vlan != had_vlan {
        nic.unset("vlan");
        vlan.inspect(|tag| nic.set("vlan/tag/@id", tag));
    }
    let is_down = nic.value("link/@state").as_deref() == Some("down");
    if wanted.connected.over(Some(!is_down)).unwrap_or(true) == is_down {
        nic.set("link/@state", if is_down { "up" } else { "down" });
    }
    limit(&mut nic, wanted.rate, &path("rate"))?;
    Ok(nic)
}

/// libvirt counts in whole kilobytes of 1000.
fn limit(nic: &mut Element, rate: Patch<Rate>, path: &str) -> Result<(), Failure> {
    let kilobytes = rate.map(|rate| ((rate.bytes() + 500) / 1000).max(1));
    if kilobytes.is_absent()
        || kilobytes.value().is_some_and(|it| nic.number("bandwidth/outbound/@average") == Some(*it))
    {
        return Ok(());
    }
    nic.unset("bandwidth");
    if let Patch::Value(kilobytes) = kilobytes {
        if !matches!(nic.attribute("type"), Some("network" | "bridge" | "direct" | "ethernet")) {
            return Err(Failure::unsupported(
                path,
                "libvirt limits only a NIC that has a device on the host",
            ));
        }
        nic.set("bandwidth/inbound/@average", kilobytes);
        nic.set("bandwidth/outbound/@average", kilobytes);
    }
    Ok(())
}

fn connect(draft: &Draft<'_>, nic: &mut Element, network: &str, path: &str) -> Result<(), Failure> {
    if let Some(kind) =
        nic.attribute("type").filter(|it| !["network", "bridge", "user", "direct"].contains(it))
    {
        return Err(Failure::unsupported(
            path,
            format_args!("a NIC of type {kind} cannot move; remove it, and add another"),
        ));
    }
    let (site, had_port) = (&draft.seen.site, nic.value("virtualport/@type"));
    let missing = |why: &str| Failure::new(Code::NotFound, format_args!("{path}: {why}"));
    let is_device =
        |name: &str| (1..16).contains(&name.len()) && name.bytes().all(|it| it.is_ascii_graphic());
    nic.unset("source");
    // A `<virtualport>` says what kind of switch the NIC is on, and a guest with the wrong one does not start.
    let port = match (network.strip_prefix("bridge:"), site.networks.get(network)) {
        (Some(bridge), _) if is_device(bridge) => {
            nic.set("@type", "bridge");
            nic.set("source/@bridge", bridge);
            match site.bridges.as_ref().map(|bridges| bridges.get(bridge)) {
                Some(Some(Bridge::Linux)) => None,
                Some(Some(Bridge::OpenVSwitch)) => Some("openvswitch".to_owned()),
                Some(_) => return Err(missing(&format!("{} has no bridge `{bridge}`", site.node))),
                None if had_port.is_none() => None,
                None => {
                    let why =
                        "the host does not tell what kind of bridge that is; remove the NIC, and add another";
                    return Err(Failure::unsupported(path, why));
                }
            }
        }
        (None, _) if network == "user" => {
            nic.set("@type", "user");
            None
        }
        (None, Some(known)) => {
            nic.set("@type", "network");
            nic.set("source/@network", network);
            // The network gives one to a NIC that has none.
            known.port.clone().filter(|_| known.port == had_port)
        }
        _ => return Err(missing("expected an active libvirt network, `bridge:NAME` or `user`")),
    };
    if port.is_none() || port != had_port {
        nic.unset("virtualport");
    }
    port.inspect(|kind| nic.set("virtualport/@type", kind));
    Ok(())
}

fn can_tag(draft: &Draft<'_>, nic: &Element) -> bool {
    let network = nic.value("source/@network").and_then(|name| draft.seen.site.networks.get(&name));
    network.is_some_and(|it| it.tags)
        || nic.find("virtualport").is_some()
        || nic.attribute("type") == Some("hostdev")
}
