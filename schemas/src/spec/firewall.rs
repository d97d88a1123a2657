//! What may reach a VM, and what it may send. The host enforces this, so the guest cannot undo it.

use std::{borrow::Cow, collections::BTreeMap, fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::checks::each;
use crate::{
    Patch, Problem, limits, problem::excerpt, schema_transforms::not_resettable,
    spelling::display_as_serialized,
};

/// The firewall of all a VM's NICs. It judges new connections; answers, DHCP and neighbour discovery pass.
#[serde_with::apply(
    Patch => #[serde(skip_serializing_if = "Patch::is_absent")],
    BTreeMap => #[serde(skip_serializing_if = "BTreeMap::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Firewall {
    /// What becomes of a connection to the VM that no rule matches. By default `accept`.
    pub inbound: Patch<RuleAction>,
    /// Likewise, of one from the VM.
    pub outbound: Patch<RuleAction>,
    /// Rules by name. The first that matches counts, by `priority` and then by name, after any that others have
    /// made. A rule is replaced whole, and a null one is removed.
    pub rules: BTreeMap<String, Patch<Rule>>,
}

/// One rule of a firewall.
#[serde_with::apply(
    Option => #[serde(default, skip_serializing_if = "Option::is_none")] #[schemars(transform = not_resettable)],
)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Who opens the connection.
    pub direction: Direction,
    /// What becomes of it.
    pub action: RuleAction,
    /// By default any.
    pub protocol: Option<Protocol>,
    /// The port that is connected to, or a range such as `8000-8100`.
    pub port: Option<Ports>,
    /// The address or network that it comes from.
    pub from: Option<Cidr>,
    /// The address or network that it goes to.
    pub to: Option<Cidr>,
    /// Lower comes first. By default 100.
    pub priority: Option<u16>,
}

/// What a firewall does with a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RuleAction {
    /// It passes.
    #[default]
    Accept,
    /// It gets no answer.
    Drop,
    /// It is refused at once.
    Reject,
}

/// Which way a connection goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// To the VM.
    In,
    /// From the VM.
    Out,
}

/// A protocol above IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// TCP, over IPv4 and IPv6.
    Tcp,
    /// UDP, likewise.
    Udp,
    /// ICMP of IPv4.
    Icmp,
    /// ICMP of IPv6.
    Icmpv6,
}

display_as_serialized!(RuleAction, Direction, Protocol);

impl Firewall {
    /// This with `patch` laid over it, as a state shows it: with no null, and no policy that accepts.
    #[must_use]
    pub fn patched(&self, patch: &Patch<Self>) -> Self {
        let Patch::Value(patch) = patch else {
            return if patch.is_absent() { self.clone() } else { Self::default() };
        };
        let policy = |new: Patch<RuleAction>, old: Patch<RuleAction>| {
            Patch::observed(new.over(old.over(None)).filter(|action| *action != RuleAction::Accept))
        };
        let mut rules = self.rules.clone();
        rules.extend(patch.rules.clone());
        rules.retain(|_, rule| rule.value().is_some());
        Self {
            inbound: policy(patch.inbound, self.inbound),
            outbound: policy(patch.outbound, self.outbound),
            rules,
        }
    }

    /// What becomes of a connection that no rule matches.
    pub fn policy(&self, direction: Direction) -> RuleAction {
        let policy = if direction == Direction::In { self.inbound } else { self.outbound };
        policy.over(None).unwrap_or_default()
    }

    /// Its rules with their names, in the order in which they are tried.
    pub fn in_order(&self) -> Vec<(&str, &Rule)> {
        let mut rules: Vec<_> =
            self.rules.iter().filter_map(|(name, rule)| Some((name.as_str(), rule.value()?))).collect();
        rules.sort_by_key(|(name, rule)| (rule.priority.unwrap_or(Rule::USUAL_PRIORITY), *name));
        rules
    }

    /// Whether it has no rule, and lets everything pass.
    pub fn is_open(&self) -> bool {
        self.in_order().is_empty()
            && [Direction::In, Direction::Out].map(|way| self.policy(way)) == [RuleAction::Accept; 2]
    }

    pub(super) fn validate(&self) -> Result<(), Problem> {
        if self.in_order().len() > limits::FIREWALL_RULES {
            return Err(Problem::at(
                "rules",
                format_args!("a VM may have {} at most", limits::FIREWALL_RULES),
            ));
        }
        let is_plain = |name: &str| {
            name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        match self.rules.keys().find(|name| !is_plain(name)) {
            Some(name) => Err(Problem::new("a name is up to 64 letters, digits, `-` or `_`")
                .within(name)
                .within("rules")),
            None => each("rules", &self.rules, Rule::validate),
        }
    }
}

impl Rule {
    const USUAL_PRIORITY: u16 = 100;

    /// Whether it is about IPv6, and not IPv4. `None` if it is about both.
    pub fn is_ipv6(&self) -> Option<bool> {
        self.families().next()
    }

    /// The comment by which a platform's rule is known to be this one.
    pub fn comment(&self, name: &str) -> String {
        self.priority.map_or_else(|| format!("vmjobs:{name}"), |priority| format!("vmjobs:{name}:{priority}"))
    }

    /// The name and priority in a [`comment`](Self::comment).
    pub fn named_in(comment: &str) -> Option<(&str, Option<u16>)> {
        let rest = comment.strip_prefix("vmjobs:")?;
        rest.split_once(':')
            .map_or(Some((rest, None)), |(name, priority)| Some((name, Some(priority.parse().ok()?))))
    }

    fn families(&self) -> impl Iterator<Item = bool> {
        let of_protocol = self.protocol.filter(|it| matches!(it, Protocol::Icmp | Protocol::Icmpv6));
        let of_addresses = self.from.into_iter().chain(self.to).map(|cidr| cidr.address().is_ipv6());
        of_addresses.chain(of_protocol.map(|it| it == Protocol::Icmpv6))
    }

    fn validate(&self) -> Result<(), Problem> {
        if self.port.is_some() && !matches!(self.protocol, Some(Protocol::Tcp | Protocol::Udp)) {
            return Err(Problem::at("port", "needs `protocol: tcp` or `udp`"));
        }
        if self.families().any(|is_ipv6| Some(is_ipv6) != self.is_ipv6()) {
            return Err(Problem::new("its addresses and protocol mix IPv4 and IPv6; make it two rules"));
        }
        Ok(())
    }
}

/// A port, or a range of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Ports {
    /// The lowest.
    pub first: u16,
    /// The highest.
    pub last: u16,
}

impl FromStr for Ports {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first @ 1..), Ok(last)) if first <= last => Ok(Self { first, last }),
            _ => Err(Problem::new("expected a port from 1 to 65535, or a range such as 8000-8100")),
        }
    }
}

impl TryFrom<serde_json::Value> for Ports {
    type Error = Problem;

    fn try_from(value: serde_json::Value) -> Result<Self, Problem> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

impl Serialize for Ports {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self { first, last } if first == last => serializer.serialize_u16(first),
            Self { first, last } => serializer.collect_str(&format_args!("{first}-{last}")),
        }
    }
}

impl JsonSchema for Ports {
    fn schema_name() -> Cow<'static, str> {
        "Ports".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"description": "A port, or a range such as `8000-8100`.", "type": ["string", "integer"]})
    }
}

/// An address, or a network such as `192.0.2.0/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Cidr(IpNet);

impl Cidr {
    /// The first address.
    pub fn address(self) -> IpAddr {
        self.0.addr()
    }

    /// How many of its bits count.
    pub fn prefix_length(self) -> u8 {
        self.0.prefix_len()
    }

    /// Whether all of `other` lies in it.
    pub fn contains(self, other: Self) -> bool {
        self.0.contains(&other.0)
    }
}

impl FromStr for Cidr {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(network) if network == network.trunc() => Ok(Self(network)),
            // As it is written for a NIC. To take it for the network would let in all the neighbours.
            Ok(network) => Err(Problem::new(format_args!(
                "write {} for the one address, or {} for the whole network",
                network.addr(),
                network.trunc()
            ))),
            Err(_) => Err(Problem::new(format_args!("`{}` is not an address or a network", excerpt(text)))),
        }
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.prefix_len() == self.0.max_prefix_len() { self.0.addr().fmt(f) } else { self.0.fmt(f) }
    }
}

impl JsonSchema for Cidr {
    fn schema_name() -> Cow<'static, str> {
        "Cidr".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"description": "An IPv4 or IPv6 address, or a network such as `192.0.2.0/24`.", "type": "string"})
    }
}
