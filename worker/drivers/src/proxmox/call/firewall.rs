//! The request for each write to a firewall.

use reqwest::Method;

use crate::proxmox::{
    client::Form,
    model::{FirewallWrite, firewall::set_name},
};

pub(super) fn request(write: &FirewallWrite) -> (&'static str, Method, Vec<String>, Form) {
    let field = |name: &str, value: &dyn ToString| (name.to_owned(), value.to_string());
    let rule_at = |at: &usize| vec!["rules".to_owned(), at.to_string()];
    let set_of = |nic: &str| vec!["ipset".to_owned(), set_name(nic)];
    let (method, tail, form) = match write {
        FirewallWrite::Options { set, digest } => (
            Method::PUT,
            vec!["options".into()],
            set.clone().into_iter().chain([field("digest", digest)]).collect(),
        ),
        FirewallWrite::AddRule { rule, .. } => (
            Method::POST,
            vec!["rules".into()],
            rule.fields.clone().into_iter().chain([field("enable", &u8::from(rule.enabled))]).collect(),
        ),
        FirewallWrite::MoveRule { from, before, digest, .. } => {
            (Method::PUT, rule_at(from), vec![field("moveto", before), field("digest", digest)])
        }
        FirewallWrite::SwitchRule { at, on, digest } => {
            (Method::PUT, rule_at(at), vec![field("enable", &u8::from(*on)), field("digest", digest)])
        }
        FirewallWrite::RemoveRule { at, digest, .. } => {
            (Method::DELETE, rule_at(at), vec![field("digest", digest)])
        }
        FirewallWrite::AddSet { nic } => {
            (Method::POST, vec!["ipset".into()], vec![field("name", &set_name(nic))])
        }
        FirewallWrite::RemoveSet { nic } => (Method::DELETE, set_of(nic), vec![field("force", &1)]),
        FirewallWrite::AddAddress { nic, cidr } => (Method::POST, set_of(nic), vec![field("cidr", cidr)]),
        FirewallWrite::RemoveAddress { nic, cidr } => {
            (Method::DELETE, [set_of(nic), vec![cidr.clone()]].concat(), Form::new())
        }
    };
    ("firewall", method, [vec!["firewall".into()], tail].concat(), form)
}
