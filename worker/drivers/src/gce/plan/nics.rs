//! Network cards: their networks, alias ranges and external addresses.

use serde_json::{Map, Value, json};
use vmjobs_schemas::{
    Failure, Patch, VmSpec,
    spec::gce::{AccessConfig, AliasIpRange},
};

use super::{draft::Draft, wanted::block};
use crate::gce::{
    instance::{compact, fields, items, text},
    place::{Place, path_of},
    steps::{Edit, Write},
};

const ADDRESSING: [&str; 3] = ["network", "subnetwork", "networkIP"];

/// The instance's `networkInterfaces` as the spec would have them. `before` is null for a new instance.
pub fn wanted(before: &Value, spec: &VmSpec, place: &Place) -> Result<Value, Failure> {
    let more = &block(spec).nics;
    let named = |name: &str| spec.nics.get(name).map_or(more.contains_key(name), |nic| nic.value().is_some());
    let mut nics: Vec<_> = items(&before["networkInterfaces"]).iter().map(fields).collect();
    let is_new = before.is_null();
    while is_new && (nics.is_empty() || named(&format!("nic{}", nics.len()))) {
        nics.push(fields(&json!({"name": format!("nic{}", nics.len())})));
    }
    for name in spec.nics.keys().chain(more.keys()) {
        if named(name) != nics.iter().any(|nic| nic.get("name").is_some_and(|held| held == name)) {
            let why = "cards are called nic0, nic1 and so on, and their number is fixed when an instance is created";
            return Err(Failure::unsupported(format_args!("nics.{name}"), why));
        }
    }
    for nic in &mut nics {
        let held = Value::from(nic.clone());
        let name = text(&held, "name");
        let (asked, more) = (
            spec.nics.get(name).and_then(Patch::value).cloned().unwrap_or_default(),
            more.get(name).cloned().unwrap_or_default(),
        );
        let addressing = [
            asked.network.map(|network| place.network(&network)),
            more.subnetwork.map(|subnetwork| place.subnetwork(&subnetwork)),
            more.network_ip.map(|address| address.to_string()),
        ];
        // Another network means another subnetwork, and that another address.
        let differs = |(field, asked): (&&str, &Option<String>)| {
            asked.as_ref().is_some_and(|asked| asked != path_of(text(&held, field)))
        };
        if let Some(first) = ADDRESSING.iter().zip(&addressing).position(differs) {
            for (position, (field, asked)) in ADDRESSING.into_iter().zip(addressing).enumerate() {
                // Google infers the network from a subnetwork.
                if position >= first || position == 0 && first == 1 && asked.is_none() {
                    nic.insert(field.into(), json!(asked));
                }
            }
        }
        if is_new && ADDRESSING[..2].iter().all(|field| nic.get(*field).is_none_or(Value::is_null)) {
            nic.insert("network".into(), place.network("default").into());
        }
        let model = asked
            .model
            .as_ref()
            .map(|model| model.to_uppercase())
            .over(held["nicType"].as_str().map(String::from));
        if model.as_deref() != held["nicType"].as_str() {
            if !is_new {
                return Err(Failure::unsupported(
                    format_args!("nics.{name}.model"),
                    "is fixed when an instance is created",
                ));
            }
            nic.insert("nicType".into(), json!(model));
        }
        if !more.alias_ip_ranges.is_absent() {
            let ranges = alias_ranges(
                items(&held["aliasIpRanges"]),
                more.alias_ip_ranges.value().map_or(&[], Vec::as_slice),
            );
            nic.insert("aliasIpRanges".into(), ranges.into());
        }
        if !more.access_config.is_absent() {
            let config =
                more.access_config.value().map(|asked| access_config(&held["accessConfigs"][0], asked));
            nic.insert("accessConfigs".into(), config.into_iter().collect());
        }
        nic.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()));
    }
    Ok(nics.into())
}

/// The ranges that stay, in their order, and then the new ones.
fn alias_ranges(held: &[Value], asked: &[AliasIpRange]) -> Vec<Value> {
    let (mut unclaimed, mut new) = (held.iter().collect::<Vec<_>>(), Vec::new());
    // One that gives only a size takes any range of that size, so it chooses last.
    let (by_size, exact): (Vec<_>, Vec<_>) =
        asked.iter().partition(|range| range.ip_cidr_range.starts_with('/'));
    for range in exact.into_iter().chain(by_size) {
        let candidates = (!range.candidate_subnetwork_range_names.is_empty())
            .then_some(&range.candidate_subnetwork_range_names);
        let cidr = if range.ip_cidr_range.contains('/') {
            range.ip_cidr_range.clone()
        } else {
            format!("{}/32", range.ip_cidr_range)
        };
        let fits = |held: &&Value| {
            let shown = text(held, "ipCidrRange");
            (if cidr.starts_with('/') {
                shown.ends_with(&cidr)
            } else {
                shown == cidr || shown == range.ip_cidr_range
            }) && held["candidateSubnetworkRangeNames"] == json!(candidates)
                && range
                    .subnetwork_range_name
                    .as_ref()
                    .is_none_or(|name| held["subnetworkRangeName"] == *name)
        };
        match unclaimed.iter().position(fits) {
            Some(position) => drop(unclaimed.remove(position)),
            None => new.push(compact(json!({
                "ipCidrRange": cidr, "subnetworkRangeName": range.subnetwork_range_name, "candidateSubnetworkRangeNames": candidates,
            }))),
        }
    }
    held.iter().filter(|range| !unclaimed.contains(range)).cloned().chain(new).collect()
}

/// Replacing one loses an ephemeral address, so it is kept wherever it fits.
fn access_config(held: &Value, asked: &AccessConfig) -> Value {
    let given = fields(&compact(
        json!({"natIP": asked.nat_ip, "networkTier": asked.network_tier, "ipCollection": asked.ip_collection}),
    ));
    let same = |(field, value): (&String, &Value)| {
        path_of(text(held, field)) == path_of(value.as_str().unwrap_or_default())
    };
    if held.is_object() && given.iter().all(same) {
        return held.clone();
    }
    given.into_iter().chain(fields(&json!({"name": "external-nat", "type": "ONE_TO_ONE_NAT"}))).collect()
}

/// Whether a card's network or address changes, which needs a stop.
pub fn moves(held: &Value, wanted: &Value) -> bool {
    ADDRESSING.iter().any(|field| held[field] != wanted[field])
}

/// The changes to card number `index` that can be made live. One that moves gets its new ranges afterwards.
pub fn plan_live(draft: &mut Draft<'_>, index: usize, wanted: &Value) {
    let held = draft.instance.raw["networkInterfaces"][index].clone();
    let name = text(&held, "name");
    // Google will not remove and add ranges in one call.
    let kept: Vec<_> = items(&held["aliasIpRanges"])
        .iter()
        .filter(|range| items(&wanted["aliasIpRanges"]).contains(range))
        .cloned()
        .collect();
    set_ranges(draft, index, &kept, "remove alias ranges from");
    if !moves(&held, wanted) {
        set_ranges(draft, index, items(&wanted["aliasIpRanges"]), "add alias ranges to");
    }
    let (old, new) = (&held["accessConfigs"][0], &wanted["accessConfigs"][0]);
    if old != new && old.is_object() {
        let write = Write::DeleteAccessConfig { nic: name.into(), name: text(old, "name").into() };
        change(
            draft,
            index,
            write,
            format!("remove the external address of {name}"),
            fields(&json!({"accessConfigs": []})),
        );
    }
    if old != new && new.is_object() {
        let write = Write::AddAccessConfig { nic: name.into(), config: new.clone() };
        change(
            draft,
            index,
            write,
            format!("give {name} an external address"),
            fields(&json!({"accessConfigs": [new]})),
        );
    }
}

pub fn plan_stopped(draft: &mut Draft<'_>, index: usize, wanted: &Value) {
    if moves(&draft.instance.raw["networkInterfaces"][index], wanted) {
        let addressing: Map<_, _> =
            ADDRESSING.into_iter().map(|field| (field.into(), wanted[field].clone())).collect();
        let name = text(wanted, "name");
        let edit = Edit::Nic { name: name.into(), changes: fields(&compact(addressing.clone().into())) };
        change(draft, index, Write::Edit { edit, body: None }, format!("move {name}"), addressing);
        set_ranges(draft, index, items(&wanted["aliasIpRanges"]), "add alias ranges to");
    }
}

fn set_ranges(draft: &mut Draft<'_>, index: usize, ranges: &[Value], verb: &str) {
    let held = &draft.instance.raw["networkInterfaces"][index];
    if items(&held["aliasIpRanges"]) != ranges {
        let (name, changes) = (text(held, "name").to_owned(), fields(&json!({"aliasIpRanges": ranges})));
        let summary = format!("{verb} {name}");
        change(
            draft,
            index,
            Write::Edit { edit: Edit::Nic { name, changes: changes.clone() }, body: None },
            summary,
            changes,
        );
    }
}

fn change(draft: &mut Draft<'_>, index: usize, write: Write, summary: String, new: Map<String, Value>) {
    draft.change(write, summary, |instance| {
        instance.raw["networkInterfaces"][index]
            .as_object_mut()
            .into_iter()
            .for_each(|nic| nic.extend(new.clone()));
    });
}
