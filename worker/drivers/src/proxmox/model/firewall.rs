//! A VM's firewall, which Proxmox keeps in a file of its own, and the writes to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::keys::is_true;

/// Unless a job names it or a NIC is filtered, it is not read, and is empty.
#[derive(Clone, Debug, Default)]
pub struct Firewall {
    pub options: Fields,
    pub options_digest: String,
    /// In the order in which they are tried.
    pub rules: Vec<RuleRow>,
    pub rules_digest: String,
    /// The entries of each `ipfilter-netN`, by its NIC. One that excludes begins with `!`.
    pub sets: BTreeMap<String, Vec<String>>,
}

pub type Fields = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleRow {
    pub fields: Fields,
    pub enabled: bool,
}

/// It is part of a stored step. Rules go by position, so each write to one has the digest of them all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum FirewallWrite {
    Options {
        set: Fields,
        digest: String,
    },
    /// Proxmox puts it first, and ignores the digest.
    AddRule {
        rule: RuleRow,
        digest: String,
    },
    /// To the place before the rule that is at `before` now.
    MoveRule {
        rule: RuleRow,
        from: usize,
        before: usize,
        digest: String,
    },
    SwitchRule {
        at: usize,
        on: bool,
        digest: String,
    },
    /// `left` is how many there are afterwards.
    RemoveRule {
        at: usize,
        left: usize,
        digest: String,
    },
    AddSet {
        nic: String,
    },
    RemoveSet {
        nic: String,
    },
    AddAddress {
        nic: String,
        cidr: String,
    },
    RemoveAddress {
        nic: String,
        cidr: String,
    },
}

/// The IP set that says which addresses a NIC may send from.
pub fn set_name(nic: &str) -> String {
    format!("ipfilter-{nic}")
}

impl Firewall {
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub fn is_enabled(&self) -> bool {
        self.option("enable").is_some_and(is_true)
    }
}

impl FirewallWrite {
    pub fn apply(&self, firewall: &mut Firewall) {
        let Firewall { options, rules, sets, .. } = firewall;
        match self {
            Self::Options { set, .. } => options.extend(set.clone()),
            Self::AddRule { rule, .. } => rules.insert(0, rule.clone()),
            Self::MoveRule { from, before, .. } => {
                let rule = rules.remove(*from);
                rules.insert(before - usize::from(from < before), rule);
            }
            Self::SwitchRule { at, on, .. } => rules[*at].enabled = *on,
            Self::RemoveRule { at, .. } => drop(rules.remove(*at)),
            Self::AddSet { nic } => drop(sets.insert(nic.clone(), Vec::new())),
            Self::RemoveSet { nic } => drop(sets.remove(nic)),
            Self::AddAddress { nic, cidr } => sets.entry(nic.clone()).or_default().push(cidr.clone()),
            Self::RemoveAddress { nic, cidr } => {
                sets.entry(nic.clone()).or_default().retain(|held| held != cidr)
            }
        }
    }

    /// Whether something has written to its part of `firewall` since it was planned.
    pub fn is_outdated(&self, firewall: &Firewall) -> bool {
        match self {
            Self::Options { digest, .. } => *digest != firewall.options_digest,
            Self::AddRule { digest, .. }
            | Self::MoveRule { digest, .. }
            | Self::SwitchRule { digest, .. }
            | Self::RemoveRule { digest, .. } => *digest != firewall.rules_digest,
            _ => false,
        }
    }

    pub fn is_shown_in(&self, firewall: &Firewall) -> bool {
        let (Firewall { rules, sets, .. }, has_changed) = (firewall, self.is_outdated(firewall));
        let lists = |nic: &String, cidr| sets.get(nic).is_some_and(|set| set.contains(cidr));
        match self {
            Self::Options { set, .. } => set.iter().all(|(name, value)| firewall.option(name) == Some(value)),
            Self::AddRule { rule, .. } => has_changed && rules.first() == Some(rule),
            Self::MoveRule { rule, from, before, .. } => {
                has_changed && rules.get(before - usize::from(from < before)) == Some(rule)
            }
            Self::SwitchRule { at, on, .. } => {
                has_changed && rules.get(*at).is_some_and(|rule| rule.enabled == *on)
            }
            Self::RemoveRule { left, .. } => has_changed && rules.len() == *left,
            Self::AddSet { nic } => sets.contains_key(nic),
            Self::RemoveSet { nic } => !sets.contains_key(nic),
            Self::AddAddress { nic, cidr } => lists(nic, cidr),
            Self::RemoveAddress { nic, cidr } => !lists(nic, cidr),
        }
    }
}
