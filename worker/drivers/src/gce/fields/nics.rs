//! `nics` and `gce.nics`: networks, alias ranges and external addresses.

use vmjobs_engine::change;
use vmjobs_schemas::{
    Change, Code, Failure, Patch, VmSpec,
    spec::{
        self,
        gce::{self, GceNic, GceSpec},
    },
};

use super::values::{block, set, shown, text};
use crate::gce::{
    model::{AccessConfig, AliasIpRange, Instance, Link, Nic},
    place::Place,
    seen::Related,
};

const IPV4_ONLY: &str = "IPV4_ONLY";

pub fn show(instance: &Instance, related: &Related, place: &Place, state: &mut VmSpec, gce: &mut GceSpec) {
    // The bare name, if that leads back to the same resource.
    let shortest = |link: &Link, resolve: fn(&Place, &str) -> Link| {
        text(if resolve(place, link.name()) == *link { link.name() } else { link })
    };
    let range = |range: &AliasIpRange| gce::AliasIpRange {
        ip_cidr_range: range.ip_cidr_range.clone(),
        subnetwork_range_name: text(&range.subnetwork_range_name),
        candidate_subnetwork_range_names: range.candidate_subnetwork_range_names.clone(),
    };
    // A stop takes an ephemeral address away for good, so no spec can ask for one by its number.
    let external = |config: &AccessConfig| gce::AccessConfig {
        nat_ip: config.nat_ip.parse().ok().filter(|_| related.is_reserved(&config.nat_ip)),
        network_tier: text(&config.network_tier),
        ip_collection: text(&config.ip_collection),
    };
    for nic in &instance.network_interfaces {
        let network = shortest(&nic.network, Place::network);
        let portable = spec::Nic { network, model: shown(&nic.nic_type), ..spec::Nic::default() };
        let more = GceNic {
            subnetwork: shortest(&nic.subnetwork, Place::subnetwork),
            network_ip: nic.network_ip.parse().ok(),
            alias_ip_ranges: Patch::Value(nic.alias_ip_ranges.iter().map(range).collect()),
            access_config: Patch::observed(nic.access_configs.first().map(external)),
            stack_type: shown(if nic.stack_type == IPV4_ONLY { "" } else { &nic.stack_type }),
            external_ipv6: nic.ipv6_access_configs.first().map(|_| true),
        };
        state.nics.insert(nic.name.clone(), portable.into());
        gce.nics.insert(nic.name.clone(), more);
    }
}

/// What giving up the NIC's external address changes, if that is ephemeral and so in no state.
pub fn ephemeral_loss(nic: &Nic, related: &Related) -> Option<Change> {
    let address = &nic.access_configs.first()?.nat_ip;
    (!address.is_empty() && !related.is_reserved(address)).then(|| change(nat_ip_path(nic), address, ()))
}

fn nat_ip_path(nic: &Nic) -> String {
    format!("gce.nics.{}.access_config.nat_ip", nic.name)
}

pub fn external_addresses(spec: &VmSpec) -> Vec<String> {
    let asked = block(spec).nics.values().filter_map(|nic| nic.access_config.value()?.nat_ip);
    asked.map(|address| address.to_string()).collect()
}

/// The networks and subnetworks that the spec names.
pub fn networks(spec: &VmSpec, place: &Place) -> Vec<Link> {
    let networks = spec.nics.values().filter_map(|nic| nic.value()?.network.as_ref());
    let subnetworks = block(spec).nics.values().filter_map(|nic| nic.subnetwork.as_ref());
    networks.map(|name| place.network(name)).chain(subnetworks.map(|name| place.subnetwork(name))).collect()
}

/// Google would refuse a new external address only after the old one had gone.
pub fn require_free_addresses(
    held: Option<&Instance>,
    wanted: &Instance,
    related: &Related,
) -> Result<(), Failure> {
    let has_it = |address: &str| {
        let mut configs =
            held.iter().flat_map(|it| &it.network_interfaces).flat_map(|nic| &nic.access_configs);
        configs.any(|config| config.nat_ip == address)
    };
    for nic in &wanted.network_interfaces {
        let Some(address) = nic.access_configs.first().map(|it| &it.nat_ip).filter(|it| !has_it(it)) else {
            continue;
        };
        let refuse = |code, why: &str| {
            Err(Failure::new(code, format_args!("spec.{}: {address} {why}", nat_ip_path(nic))))
        };
        match related.addresses.get(address) {
            Some(None) => return refuse(Code::NotFound, "is not reserved in the instance's region"),
            Some(Some(reserved)) if reserved.users.iter().any(|user| user.name() != wanted.name) => {
                return refuse(Code::InvalidState, "is in use");
            }
            _ => {}
        }
    }
    Ok(())
}

pub fn apply(
    spec: &VmSpec,
    related: &Related,
    place: &Place,
    is_new: bool,
    nics: &mut Vec<Nic>,
) -> Result<(), Failure> {
    let more = &block(spec).nics;
    let is_wanted =
        |name: &str| spec.nics.get(name).map_or(more.contains_key(name), |nic| nic.value().is_some());
    while is_new && (nics.is_empty() || is_wanted(&format!("nic{}", nics.len()))) {
        nics.push(Nic { name: format!("nic{}", nics.len()), ..Nic::default() });
    }
    for name in spec.nics.keys().chain(more.keys()) {
        if is_wanted(name) != nics.iter().any(|nic| nic.name == *name) {
            let why =
                "NICs are called nic0, nic1 and so on, and their number is fixed when an instance is created";
            return Err(Failure::unsupported(format_args!("spec.nics.{name}"), why));
        }
    }
    for nic in nics {
        let asked = spec.nics.get(&nic.name).and_then(Patch::value).cloned().unwrap_or_default();
        let more = more.get(&nic.name).cloned().unwrap_or_default();
        connect(nic, &asked, &more, place);
        // Google would say so only after the instance had been stopped.
        for (link, group, field) in
            [(&nic.network, "nics", "network"), (&nic.subnetwork, "gce.nics", "subnetwork")]
        {
            if related.missing_networks.contains(link) {
                let message = format!("spec.{group}.{}.{field}: {link} does not exist", nic.name);
                return Err(Failure::new(Code::NotFound, message));
            }
        }
        if is_new && nic.network.is_empty() && nic.subnetwork.is_empty() {
            nic.network = place.network("default");
        }
        let model = nic.nic_type.clone();
        set(&mut nic.nic_type, asked.model.map(|model| model.to_uppercase()).as_ref(), "");
        if nic.nic_type != model && !is_new {
            let path = format_args!("spec.nics.{}.model", nic.name);
            return Err(Failure::unsupported(path, "is fixed when an instance is created"));
        }
        ipv6(nic, &more, is_new)?;
        if !more.alias_ip_ranges.is_absent() {
            let asked = more.alias_ip_ranges.value().map_or(&[][..], Vec::as_slice);
            nic.alias_ip_ranges = alias_ranges(&nic.alias_ip_ranges, asked);
        }
        if !more.access_config.is_absent() {
            let config =
                more.access_config.value().map(|asked| access_config(nic.access_configs.first(), asked));
            nic.access_configs = config.into_iter().collect();
        }
    }
    Ok(())
}

fn ipv6(nic: &mut Nic, asked: &GceNic, is_new: bool) -> Result<(), Failure> {
    let stack =
        asked.stack_type.as_ref().map(String::as_str).over(Some(&nic.stack_type)).filter(|it| !it.is_empty());
    let (stack, has_external) = (stack.unwrap_or(IPV4_ONLY).to_owned(), !nic.ipv6_access_configs.is_empty());
    let (is_external, path) =
        (asked.external_ipv6.unwrap_or(has_external), format!("spec.gce.nics.{}.external_ipv6", nic.name));
    if is_external != has_external && !is_new {
        return Err(Failure::unsupported(path, "is fixed when an instance is created"));
    } else if is_external && stack == IPV4_ONLY {
        return Err(Failure::invalid(path, "needs a `stack_type` with IPv6"));
    } else if is_external && !has_external {
        let config = AccessConfig {
            nat_type: "DIRECT_IPV6".into(),
            network_tier: "PREMIUM".into(),
            ..AccessConfig::default()
        };
        nic.ipv6_access_configs = vec![config];
    }
    if stack != IPV4_ONLY || !nic.stack_type.is_empty() {
        nic.stack_type = stack.into();
    }
    Ok(())
}

/// Another network means another subnetwork, and that another address. Google infers what is left out.
fn connect(nic: &mut Nic, asked: &spec::Nic, more: &GceNic, place: &Place) {
    let network = asked.network.as_ref().map(|name| place.network(name));
    let subnetwork = more.subnetwork.as_ref().map(|name| place.subnetwork(name));
    let differs = |asked: &Option<Link>, held: &Link| asked.as_ref().is_some_and(|asked| asked != held);
    if differs(&network, &nic.network) || differs(&subnetwork, &nic.subnetwork) {
        (nic.network, nic.subnetwork) = (network.unwrap_or_default(), subnetwork.unwrap_or_default());
        nic.network_ip.clear();
    }
    if let Some(address) = more.network_ip {
        nic.network_ip = address.to_string();
    }
}

/// The ranges that stay, in their order, and then the new ones.
fn alias_ranges(held: &[AliasIpRange], asked: &[gce::AliasIpRange]) -> Vec<AliasIpRange> {
    let (mut is_kept, mut new) = (vec![false; held.len()], Vec::new());
    // One that gives only a size takes any range of that size, so it chooses last.
    let (by_size, exact): (Vec<_>, Vec<_>) =
        asked.iter().partition(|range| range.ip_cidr_range.starts_with('/'));
    for range in exact.into_iter().chain(by_size) {
        let given = &range.ip_cidr_range;
        let cidr = if given.contains('/') { given.clone() } else { format!("{given}/32") };
        let fits = |held: &AliasIpRange| {
            let shown = &held.ip_cidr_range;
            (*shown == cidr || shown == given || (cidr.starts_with('/') && shown.ends_with(&cidr)))
                && held.candidate_subnetwork_range_names == range.candidate_subnetwork_range_names
                && range.subnetwork_range_name.as_ref().is_none_or(|name| held.subnetwork_range_name == *name)
        };
        match held.iter().zip(&mut is_kept).find(|(held, is_kept)| !**is_kept && fits(held)) {
            Some((_, is_kept)) => *is_kept = true,
            None => new.push(AliasIpRange {
                ip_cidr_range: cidr,
                subnetwork_range_name: range.subnetwork_range_name.clone().unwrap_or_default(),
                candidate_subnetwork_range_names: range.candidate_subnetwork_range_names.clone(),
                ..AliasIpRange::default()
            }),
        }
    }
    held.iter()
        .zip(is_kept)
        .filter(|(_, is_kept)| *is_kept)
        .map(|(range, _)| range.clone())
        .chain(new)
        .collect()
}

/// Replacing one loses an ephemeral address, so it is kept wherever it fits.
fn access_config(held: Option<&AccessConfig>, asked: &gce::AccessConfig) -> AccessConfig {
    let new = AccessConfig {
        name: "external-nat".into(),
        nat_type: "ONE_TO_ONE_NAT".into(),
        nat_ip: asked.nat_ip.map(|address| address.to_string()).unwrap_or_default(),
        network_tier: asked.network_tier.clone().unwrap_or_default().into(),
        ip_collection: asked.ip_collection.clone().unwrap_or_default(),
        ..AccessConfig::default()
    };
    let fits = |held: &&AccessConfig| {
        (new.nat_ip.is_empty() || held.nat_ip == new.nat_ip)
            && (new.network_tier.is_empty() || held.network_tier == new.network_tier)
            // A partial URL reads back in full.
            && held.ip_collection.ends_with(&*Link::from(new.ip_collection.clone()))
    };
    held.filter(fits).cloned().unwrap_or(new)
}
