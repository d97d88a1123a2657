//! The networks that the compute is in, and the ports that are forwarded to it.

use serde_json::json;
use vmjobs_schemas::{
    Failure,
    spec::dynamix::{DynamixSpec, NetType, Network, PortForward},
};

use super::values::{not_shown, or_default, text, typed};
use crate::dynamix::{
    draft::Draft,
    model::{Compute, Forward, Interface},
    step::Write,
    unverified,
};

pub fn show(compute: &Compute, block: &mut DynamixSpec) {
    let nics = &compute.summary.interfaces;
    let networks = nics.iter().map(|nic| {
        let mtu = nic.mtu().filter(|_| nic.net_type == "DPDK");
        json!({"net_type": nic.net_type, "net_id": nic.net_id, "address": text(&nic.ip_address), "mtu": mtu})
    });
    let forwards = compute.forwards.iter().map(|rule| {
        let (proto, start, end, local) = rule.ports();
        json!({"proto": proto, "public_port_start": start, "public_port_end": end, "local_port": local})
    });
    // Only a prediction has a network with no id: the default one of a new compute.
    if nics.iter().all(|nic| nic.net_id != 0) {
        block.networks = typed(networks.collect());
    }
    block.port_forwarding = typed(forwards.collect());
}

/// The wanted networks in the order to attach them: lowest weight first, and 0 last.
pub fn wanted(block: &DynamixSpec) -> Option<Vec<Network>> {
    let mut networks = or_default(&block.networks)?;
    networks.sort_by_key(|network| network.weight.unwrap_or(0).wrapping_sub(1));
    Some(networks)
}

/// Forwards come off before the NICs that they lead to, and go on after them.
pub fn plan(draft: &mut Draft, block: &DynamixSpec) -> Result<(), Failure> {
    let held = draft.compute.summary.interfaces.clone();
    let (unwanted, missing) = match wanted(block) {
        Some(wanted) => unmatched(held.clone(), wanted)?,
        None => Default::default(),
    };
    let cold = |kind: &str| !matches!(kind, "VINS" | "EXTNET");
    let attaches_a_first_nic = unwanted.len() == held.len() && !missing.is_empty();
    if attaches_a_first_nic
        || unwanted.iter().any(|nic| cold(&nic.net_type))
        || missing.iter().any(|network| cold(&network.net_type.to_string()))
    {
        draft.stop_for("dynamix.networks");
    }

    let asked = or_default(&block.port_forwarding);
    let forwards = asked
        .map_or_else(|| draft.compute.forwards.clone(), |rules| rules.into_iter().map(forward).collect());
    for rule in draft.compute.forwards.clone() {
        let loses_its_nic = unwanted.iter().any(|nic| nic.ip_address == rule.local_ip);
        if loses_its_nic || forwards.iter().all(|wanted| wanted.ports() != rule.ports()) {
            draft.push(
                Write::DeleteForward { id: rule.id },
                format!("stop forwarding {} port {}", rule.protocol, rule.public_port_start),
            );
        }
    }
    for nic in unwanted {
        let summary = format!("detach NIC {} from {} {}", nic.mac, nic.net_type, nic.net_id);
        draft.push(Write::DetachNetwork { mac: nic.mac }, summary);
    }
    for network in missing {
        let (kind, id) = (network.net_type.to_string(), network.net_id);
        let nics = draft.compute.summary.interfaces.iter();
        let summary = match nics.filter(|nic| nic.net_type == kind && nic.net_id == id).count() {
            0 => format!("attach {kind} {id}"),
            others => format!("attach {kind} {id} with NIC number {}", others + 1),
        };
        draft.push(Write::AttachNetwork { network, known: None }, summary);
    }
    let in_a_vins =
        draft.compute.summary.interfaces.iter().any(|nic| nic.net_type == NetType::Vins.to_string());
    if !forwards.is_empty() && !in_a_vins {
        return Err(Failure::invalid(
            "spec.dynamix.port_forwarding",
            "forwarded ports need a network of type VINS; keep one, or empty this list",
        ));
    }
    for rule in forwards {
        let summary = format!("forward {} port {}", rule.protocol, rule.public_port_start);
        draft.ensure(Write::AddForward { rule }, summary);
    }
    Ok(())
}

/// Pairs NICs with wanted networks, and returns what is left of each.
fn unmatched(
    mut nics: Vec<Interface>,
    wanted: Vec<Network>,
) -> Result<(Vec<Interface>, Vec<Network>), Failure> {
    if wanted.iter().any(|network| network.mtu.is_some())
        && nics.iter().any(|nic| !nic.mac.is_empty() && nic.mtu().is_none() && nic.net_type == "DPDK")
    {
        return Err(not_shown("dynamix.networks", unverified::MTU));
    }
    // The most particular choose first, so that one that takes any NIC does not take theirs.
    let mut wanted: Vec<_> = wanted.into_iter().enumerate().collect();
    wanted.sort_by_key(|(_, network)| (network.address.is_none(), network.mtu.is_none()));
    wanted.retain(|(_, network)| {
        let fits = |nic: &Interface| {
            (&nic.net_type, nic.net_id) == (&network.net_type.to_string(), network.net_id)
                && network.address.is_none_or(|address| address.to_string() == nic.ip_address)
                && network.mtu.is_none_or(|mtu| Some(mtu) == nic.mtu())
        };
        nics.iter().position(fits).map(|position| nics.remove(position)).is_none()
    });
    wanted.sort_by_key(|(position, _)| *position);
    Ok((nics, wanted.into_iter().map(|(_, network)| network).collect()))
}

fn forward(rule: PortForward) -> Forward {
    let or_start = |port: Option<u16>| port.unwrap_or(rule.public_port_start).into();
    Forward {
        protocol: rule.proto.to_string(),
        public_port_start: rule.public_port_start.into(),
        public_port_end: or_start(rule.public_port_end),
        local_port: or_start(rule.local_port),
        ..Forward::default()
    }
}
