//! A NIC's `<filter>`, which holds the VM's firewall and the NIC's allowed addresses.
//!
//! A NIC keeps its filter's name for good, and libvirt swaps a filter's rules in one go. So a change has no moment
//! between before and after, and a rollback brings no old rules back.

use std::collections::BTreeSet;

use uuid::Uuid;
use vmjobs_schemas::{
    Failure, Patch,
    spec::{Cidr, Direction, Firewall, Ports, Protocol, Rule, RuleAction},
};

use super::xml::{self, Element, Paths};

/// How the name of every filter of ours begins.
pub const PREFIX: &str = "vmjobs-";

// The comments by which rules are read back.
const POLICY: &str = "vmjobs-policy";
const ADDRESS: &str = "vmjobs-address";
const NO_OTHER_ADDRESS: &str = "vmjobs-no-other-address";

/// After the rules of the filter that the NIC had before, which by default have 500.
const FIRST_RULE: i32 = 700;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub firewall: Firewall,
    pub addresses: Option<BTreeSet<Cidr>>,
    /// The filter that the NIC had before ours, which this one includes.
    pub included: Option<String>,
}

/// How the names of a VM's filters begin.
pub fn prefix(vm: Uuid) -> String {
    format!("{PREFIX}{vm}-")
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let root = xml::parse(text)?;
        let (mut filter, mut addresses) =
            (Self { included: root.value("filterref/@filter"), ..Self::default() }, BTreeSet::new());
        for rule in root.children().filter(|it| it.name == "rule") {
            let Some(matched) = rule.children().next() else { continue };
            let (direction, action) =
                (rule.number::<Direction>("@direction"), rule.number::<RuleAction>("@action"));
            match (matched.attribute("comment").unwrap_or_default(), direction.zip(action)) {
                (ADDRESS, _) => addresses.extend(cidr(matched, "src")),
                (NO_OTHER_ADDRESS, _) => filter.addresses = Some(BTreeSet::new()),
                (POLICY, Some((Direction::In, action))) => filter.firewall.inbound = action.into(),
                (POLICY, Some((Direction::Out, action))) => filter.firewall.outbound = action.into(),
                (comment, Some((direction, action))) => {
                    let Some((name, priority)) = Rule::named_in(comment) else { continue };
                    let first = matched.number("@dstportstart");
                    let port = first
                        .map(|first| Ports { first, last: matched.number("@dstportend").unwrap_or(first) });
                    let (protocol, from, to) = (
                        matched.name.trim_end_matches("-ipv6").parse().ok(),
                        cidr(matched, "src"),
                        cidr(matched, "dst"),
                    );
                    filter.firewall.rules.insert(
                        name.into(),
                        Patch::Value(Rule { direction, action, protocol, port, from, to, priority }),
                    );
                }
                _ => {}
            }
        }
        filter.addresses = filter.addresses.map(|_| addresses);
        Ok(filter)
    }

    pub fn to_xml(&self, name: &str) -> String {
        // libvirt replaces a filter only with one of the same UUID.
        let uuid = Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes());
        let mut root = Element::new("filter").with("@name", name).with("@chain", "root").with("uuid", uuid);
        self.included.iter().for_each(|other| root.push(Element::new("filterref").with("@filter", other)));
        let rules = self.addresses.iter().flat_map(against_spoofing).chain(connection_rules(&self.firewall));
        rules.for_each(|rule| root.push(rule));
        root.to_xml()
    }
}

/// These judge each frame, so a tag or an unknown protocol is no way around them.
fn against_spoofing(addresses: &BTreeSet<Cidr>) -> Vec<Element> {
    let (stop, pass) = (
        |it| rule(RuleAction::Drop, Direction::Out, -900, it),
        |it| rule(RuleAction::Accept, Direction::Out, -800, it),
    );
    let mut rules = vec![
        stop(Element::new("mac").with("@match", "no").with("@srcmacaddr", "$MAC")),
        stop(Element::new("arp").with("@match", "no").with("@arpsrcmacaddr", "$MAC")),
        stop(Element::new("ipv6").with("@protocol", "icmpv6").with("@type", 134)),
        // What a guest sends before it has an address, and what QEMU sends after a migration.
        pass(Element::new("arp").with("@arpsrcipaddr", "0.0.0.0")),
        pass(
            Element::new("ip")
                .with("@srcipaddr", "0.0.0.0")
                .with("@protocol", "udp")
                .with("@dstportstart", 67),
        ),
        pass(Element::new("ipv6").with("@srcipaddr", "::").with("@protocol", "icmpv6")),
        pass(Element::new("ipv6").with("@srcipaddr", "fe80::").with("@srcipmask", 10)),
        pass(Element::new("rarp")),
    ];
    for address in addresses {
        let is_ipv6 = address.address().is_ipv6();
        rules.push(pass(
            with_cidr(Element::new(if is_ipv6 { "ipv6" } else { "ip" }), "src", Some(*address))
                .with("@comment", ADDRESS),
        ));
        rules.extend((!is_ipv6).then(|| pass(with_cidr(Element::new("arp"), "arpsrc", Some(*address)))));
    }
    rules.push(rule(
        RuleAction::Drop,
        Direction::Out,
        -700,
        Element::new("mac").with("@comment", NO_OTHER_ADDRESS),
    ));
    rules
}

/// Each has a `state`, without which libvirt would mirror it for the other direction. Neighbour discovery has none.
fn connection_rules(firewall: &Firewall) -> Vec<Element> {
    let mut rules = Vec::new();
    if firewall.is_open() {
        return rules;
    }
    let opening = |name: &str| Element::new(name).with("@state", "NEW,INVALID");
    for (direction, dhcp) in
        [(Direction::In, [(67, 68), (547, 546)]), (Direction::Out, [(68, 67), (546, 547)])]
    {
        for (family, (from, to)) in ["", "-ipv6"].into_iter().zip(dhcp) {
            let all = format!("all{family}");
            let answers = Element::new(&all).with("@state", "ESTABLISHED,RELATED");
            let leases =
                opening(&format!("udp{family}")).with("@srcportstart", from).with("@dstportstart", to);
            rules.extend([answers, leases].map(|it| rule(RuleAction::Accept, direction, FIRST_RULE - 1, it)));
            let policy = Some(firewall.policy(direction)).filter(|action| *action != RuleAction::Accept);
            rules.extend(
                policy.map(|action| rule(action, direction, 1000, opening(&all).with("@comment", POLICY))),
            );
        }
    }
    for ((name, given), priority) in firewall.in_order().into_iter().zip(FIRST_RULE..) {
        for is_ipv6 in [false, true].into_iter().filter(|it| given.is_ipv6().is_none_or(|only| only == *it)) {
            let family = if is_ipv6 && given.protocol != Some(Protocol::Icmpv6) { "-ipv6" } else { "" };
            let protocol = given.protocol.map_or("all".into(), |it| it.to_string());
            let mut matched = with_cidr(
                with_cidr(opening(&format!("{protocol}{family}")), "src", given.from),
                "dst",
                given.to,
            );
            if let Some(Ports { first, last }) = given.port {
                matched = matched.with("@dstportstart", first).with("@dstportend", last);
            }
            rules.push(rule(
                given.action,
                given.direction,
                priority,
                matched.with("@comment", given.comment(name)),
            ));
        }
    }
    rules
}

fn rule(action: RuleAction, direction: Direction, priority: i32, matched: Element) -> Element {
    let mut rule = Element::new("rule")
        .with("@action", action)
        .with("@direction", direction)
        .with("@priority", priority);
    rule.push(matched);
    rule
}

fn with_cidr(matched: Element, end: &str, cidr: Option<Cidr>) -> Element {
    match cidr {
        Some(cidr) => matched
            .with(&format!("@{end}ipaddr"), cidr.address())
            .with(&format!("@{end}ipmask"), cidr.prefix_length()),
        None => matched,
    }
}

fn cidr(matched: &Element, end: &str) -> Option<Cidr> {
    let length = matched.value(&format!("@{end}ipmask")).map(|length| format!("/{length}"));
    (matched.value(&format!("@{end}ipaddr"))? + &length.unwrap_or_default()).parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_filter_reads_back_as_it_was_written() {
        let firewall = json!({"inbound": "drop", "rules": {
            "ssh": {"direction": "in", "action": "accept", "protocol": "tcp", "port": 22, "from": "198.51.100.0/24"},
            "ping": {"direction": "in", "action": "accept", "protocol": "icmpv6", "priority": 5},
            "mail": {"direction": "out", "action": "reject", "protocol": "udp", "port": "25-26"},
            "away": {"direction": "out", "action": "drop", "to": "2001:db8::1"},
        }});
        let filter = Filter {
            firewall: serde_json::from_value(firewall).unwrap(),
            addresses: serde_json::from_value(json!(["192.0.2.11", "2001:db8::/64"])).unwrap(),
            included: Some("clean-traffic".into()),
        };
        for filter in
            [filter, Filter::default(), Filter { addresses: Some(BTreeSet::new()), ..Filter::default() }]
        {
            assert_eq!(Filter::parse(&filter.to_xml("vmjobs-1")), Ok(filter));
        }
    }
}
