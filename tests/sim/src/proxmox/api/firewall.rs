//! The firewall's options, rules and IP sets. Nothing here filters traffic.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{AUDIT, Call};
use crate::proxmox::{
    error::{ApiError, Result, die},
    model::{
        cluster::VmRef,
        firewall::{Fields, Firewall, digest},
        property::{self, Kind},
    },
};

const POLICY: Kind = Kind::OneOf(&["ACCEPT", "REJECT", "DROP"]);

#[rustfmt::skip]
const OPTIONS: [(&str, Kind); 11] = [
    ("enable", Kind::Flag), ("dhcp", Kind::Flag), ("ndp", Kind::Flag), ("radv", Kind::Flag), ("ipfilter", Kind::Flag),
    ("macfilter", Kind::Flag), ("policy_in", POLICY), ("policy_out", POLICY), ("log_level_in", Kind::ANY),
    ("delete", Kind::ANY), ("digest", Kind::ANY),
];
#[rustfmt::skip]
const RULE: [(&str, Kind); 15] = [
    ("type", Kind::OneOf(&["in", "out", "forward", "group"])), ("action", Kind::ANY), ("enable", Kind::COUNT),
    ("proto", Kind::ANY), ("sport", Kind::ANY), ("dport", Kind::ANY), ("source", Kind::ANY), ("dest", Kind::ANY),
    ("macro", Kind::ANY), ("iface", Kind::ANY), ("log", Kind::ANY), ("comment", Kind::ANY), ("pos", Kind::COUNT),
    ("moveto", Kind::COUNT), ("digest", Kind::ANY),
];

pub fn of_cluster(call: &Call) -> Result<Value> {
    call.caller.require("/", &["Sys.Audit"])?;
    Ok(if call.sim.cluster().filters { json!({"enable": 1}) } else { json!({}) })
}

/// The VM's lock does not count here.
pub fn route(call: &Call, method: &str, at: &VmRef, path: &[&str]) -> Result<Option<Value>> {
    call.caller.require_on_vm(at.id, if method == "GET" { AUDIT } else { &["VM.Config.Network"] })?;
    let mut firewall = call.sim.cluster().vm(at)?.firewall.clone().unwrap_or_default();
    if method == "GET" {
        return read(&firewall, path);
    }
    let written = match (method, path) {
        ("PUT", ["options"]) => set_options(call, &mut firewall),
        ("POST", ["rules"]) => add_rule(call, &mut firewall),
        ("PUT" | "DELETE", ["rules", position]) => {
            edit_rule(call, &mut firewall, position, method == "DELETE")
        }
        (_, ["ipset", rest @ ..]) => edit_sets(call, &mut firewall, method, rest),
        _ => return Ok(None),
    };
    written?;
    let detail = json!({"options": firewall.options, "rules": firewall.rules, "sets": firewall.sets});
    call.sim.commit(call.sim.open_effect(at, "firewall", detail), |cluster| {
        cluster.vm_mut(at)?.firewall = Some(firewall);
        Ok(Some(Value::Null))
    })
}

fn read(firewall: &Firewall, path: &[&str]) -> Result<Option<Value>> {
    let rows = |all: &[Fields]| Vec::from_iter(all.iter().map(|fields| row(fields, digest(all))));
    Ok(Some(match path {
        ["options"] => row(&firewall.options, digest([&firewall.options])),
        ["rules"] => {
            let mut rules = rows(&firewall.rules);
            for (position, rule) in rules.iter_mut().enumerate() {
                rule["pos"] = position.into();
                let address = rule["source"].as_str().or(rule["dest"].as_str());
                let version = address.map(|address| if address.contains(':') { 6 } else { 4 });
                super::put(rule, "ipversion", version);
            }
            rules.into()
        }
        ["ipset"] => {
            let named = |name: &String| {
                let comment = firewall.set_comments.get(name).map(|text| ("comment".into(), text.clone()));
                Fields::from_iter([("name".into(), name.clone())].into_iter().chain(comment))
            };
            rows(&Vec::from_iter(firewall.sets.keys().map(named))).into()
        }
        ["ipset", name] => rows(firewall.sets.get(*name).ok_or_else(|| no_set(name))?).into(),
        _ => return Ok(None),
    }))
}

fn row(fields: &Fields, digest: String) -> Value {
    let is_flag =
        |name: &str| name == "nomatch" || matches!(property::kind_in(&OPTIONS, name), Some(Kind::Flag));
    let typed = |name: &str, value: &String| {
        value.parse::<u8>().ok().filter(|_| is_flag(name)).map_or(json!(value), Value::from)
    };
    fields
        .iter()
        .map(|(name, value)| (name.as_str(), typed(name, value)))
        .chain([("digest", digest.into())])
        .collect()
}

/// The parameters that are stored.
fn given(call: &Call) -> Fields {
    let mut fields = call.params.0.clone();
    fields.retain(|name, _| !matches!(&**name, "digest" | "delete" | "pos" | "moveto"));
    fields
}

fn check_digest(call: &Call, current: &str) -> Result {
    if call.params.get("digest").is_some_and(|given| given != current) {
        die!("detected modified configuration - file changed by other user? Try again.");
    }
    Ok(())
}

fn set_options(call: &Call, firewall: &mut Firewall) -> Result {
    call.params.allow(&OPTIONS)?;
    check_digest(call, &digest([&firewall.options]))?;
    property::list(call.params.get("delete").unwrap_or_default())
        .for_each(|name| drop(firewall.options.remove(name)));
    firewall.options.extend(given(call));
    Ok(())
}

/// It goes first whatever `pos` says, and the digest is not looked at.
fn add_rule(call: &Call, firewall: &mut Firewall) -> Result {
    call.params.allow(&RULE)?;
    let mut rule = given(call);
    if rule.contains_key("dport") && !rule.contains_key("proto") {
        return Err(ApiError::parameter("proto", "missing property - 'dport' requires this property"));
    }
    if let Some(set) =
        rule.get("source").and_then(|it| it.strip_prefix('+')).filter(|set| !firewall.sets.contains_key(*set))
    {
        return Err(ApiError::parameter("source", format_args!("no such ipset '{set}'")));
    }
    rule.entry("enable".into()).or_insert("0".into());
    firewall.rules.insert(0, rule);
    Ok(())
}

fn edit_rule(call: &Call, Firewall { rules, .. }: &mut Firewall, position: &str, deletes: bool) -> Result {
    call.params.allow(&RULE)?;
    check_digest(call, &digest(&*rules))?;
    let Some(at) = position.parse().ok().filter(|at| *at < rules.len()) else {
        die!("no rule at position {position}")
    };
    match call.params.number::<usize>("moveto").filter(|to| *to != at) {
        _ if deletes => drop(rules.remove(at)),
        // It lands before the rule that had that position.
        Some(to) => {
            let rule = rules.remove(at);
            rules.insert((to - usize::from(to > at)).min(rules.len()), rule);
        }
        None => rules[at].extend(given(call)),
    }
    Ok(())
}

fn edit_sets(call: &Call, firewall: &mut Firewall, method: &str, path: &[&str]) -> Result {
    call.params.allow(&[
        ("name", Kind::ANY),
        ("comment", Kind::ANY),
        ("cidr", Kind::ANY),
        ("nomatch", Kind::Flag),
        ("force", Kind::Flag),
    ])?;
    let [name, rest @ ..] = path else {
        let name: String = call.params.required("name")?;
        if firewall.sets.insert(name.clone(), Vec::new()).is_some() {
            return Err(ApiError::parameter("name", format_args!("IPSet '{name}' already exists")));
        }
        firewall.set_comments.extend(call.params.get("comment").map(|text| (name, text.into())));
        return Ok(());
    };
    let entries = firewall.sets.get_mut(*name).ok_or_else(|| no_set(name))?;
    match (method, rest) {
        ("POST", []) => {
            let cidr = stored(&call.params.required::<String>("cidr")?);
            if entries.iter().any(|entry| entry["cidr"] == cidr) {
                return Err(ApiError::parameter("cidr", format_args!("address '{cidr}' already exists")));
            }
            entries.push(given(call).into_iter().chain([("cidr".into(), cidr)]).collect());
        }
        (_, []) if !entries.is_empty() && !call.params.flag("force") => die!("IPSet '{name}' is not empty"),
        (_, []) => drop(firewall.sets.remove(*name)),
        (_, cidr) => entries.retain(|entry| entry["cidr"] != cidr.join("/")),
    }
    Ok(())
}

fn stored(cidr: &str) -> String {
    let is_one = |address: &str, length| {
        address.parse::<IpAddr>().is_ok_and(|it| length == if it.is_ipv4() { "32" } else { "128" })
    };
    cidr.split_once('/')
        .filter(|(address, length)| is_one(address, *length))
        .map_or(cidr, |(address, _)| address)
        .to_lowercase()
}

fn no_set(name: &str) -> ApiError {
    ApiError::failure(format_args!("no such IPSet '{name}'"))
}
