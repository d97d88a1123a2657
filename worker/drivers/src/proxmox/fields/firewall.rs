//! The firewall and the allowed addresses, as far as they are in force.

use std::collections::{BTreeMap, BTreeSet};

use vmjobs_schemas::{
    Patch, VmSpec,
    spec::{self, Cidr, Direction, Ports, Protocol, Rule, RuleAction},
};

use crate::proxmox::model::{
    Config, Firewall,
    firewall::{Fields, RuleRow},
};

/// Whether it judges all of the VM's traffic.
pub fn is_enforced(config: &Config, firewall: &Firewall) -> bool {
    firewall.is_enabled() && config.first_nic().is_some() && config.nics().all(|nic| config.is_filtered(nic))
}

/// Of its rules, only ours.
pub fn shown(config: &Config, firewall: &Firewall) -> spec::Firewall {
    if !is_enforced(config, firewall) {
        return spec::Firewall::default();
    }
    let rules = firewall
        .rules
        .iter()
        // Of two with one name, the first counts.
        .rev()
        .filter(|row| row.enabled)
        .filter_map(|row| Some((name_of(row)?.into(), rule_of(row)?.into())));
    let [inbound, outbound] = [Direction::In, Direction::Out].map(|way| policy(firewall, way).into());
    spec::Firewall::default().patched(&spec::Firewall { inbound, outbound, rules: rules.collect() }.into())
}

/// `None` also if the set has what a spec cannot say, such as an alias.
pub fn shown_addresses(nic: &str, config: &Config, firewall: &Firewall) -> Option<BTreeSet<Cidr>> {
    let set = firewall.sets.get(nic).filter(|_| firewall.is_enabled() && config.is_filtered(nic))?;
    set.iter().map(|entry| entry.parse().ok()).collect()
}

/// The NICs that have to go through the firewall once a VM with `config` has `spec`.
pub fn nics_to_filter(spec: &VmSpec, config: &Config, firewall: &Firewall) -> BTreeSet<String> {
    let is_open = shown(config, firewall).patched(&spec.firewall).is_open();
    let mut all: BTreeMap<_, _> = config.nics().map(|nic| (nic, false)).collect();
    for (name, nic) in &spec.nics {
        match nic.value() {
            Some(nic) => all.insert(name, nic.allowed_addresses.value().is_some()),
            None => all.remove(name.as_str()),
        };
    }
    all.into_iter()
        .filter(|(_, has_addresses)| *has_addresses || !is_open)
        .map(|(nic, _)| nic.into())
        .collect()
}

pub fn policy_key(direction: Direction) -> String {
    format!("policy_{direction}")
}

/// What it would be with the firewall on.
pub fn policy(firewall: &Firewall, direction: Direction) -> RuleAction {
    let usual = if direction == Direction::In { RuleAction::Drop } else { RuleAction::Accept };
    firewall
        .option(&policy_key(direction))
        .and_then(|stored| stored.to_lowercase().parse().ok())
        .unwrap_or(usual)
}

pub fn policy_named(spec: &VmSpec, direction: Direction) -> Patch<&RuleAction> {
    spec.firewall.field(|it| if direction == Direction::In { &it.inbound } else { &it.outbound })
}

pub fn stored_action(action: RuleAction) -> String {
    action.to_string().to_uppercase()
}

pub fn stored_rule(name: &str, rule: &Rule) -> Fields {
    let ports =
        |Ports { first, last }| if first == last { first.to_string() } else { format!("{first}:{last}") };
    let fields = [
        ("type", Some(rule.direction.to_string())),
        ("action", Some(stored_action(rule.action))),
        (
            "proto",
            rule.protocol.map(|it| if it == Protocol::Icmpv6 { "ipv6-icmp".into() } else { it.to_string() }),
        ),
        ("dport", rule.port.map(ports)),
        ("source", rule.from.map(|cidr| cidr.to_string())),
        ("dest", rule.to.map(|cidr| cidr.to_string())),
        ("comment", Some(rule.comment(name))),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

/// The name of a rule that we made.
pub fn name_of(row: &RuleRow) -> Option<&str> {
    Some(Rule::named_in(row.fields.get("comment")?)?.0)
}

/// `None` if somebody has edited it into what a spec cannot say.
pub fn rule_of(row: &RuleRow) -> Option<Rule> {
    let field = |name: &str| row.fields.get(name);
    let (name, priority) = Rule::named_in(field("comment")?)?;
    let rule = Rule {
        direction: field("type")?.parse().ok()?,
        action: field("action")?.to_lowercase().parse().ok()?,
        protocol: field("proto").and_then(|name| name.replace("ipv6-icmp", "icmpv6").parse().ok()),
        port: field("dport").and_then(|ports| ports.replace(':', "-").parse().ok()),
        from: field("source").and_then(|cidr| cidr.parse().ok()),
        to: field("dest").and_then(|cidr| cidr.parse().ok()),
        priority,
    };
    (stored_rule(name, &rule) == row.fields).then_some(rule)
}
