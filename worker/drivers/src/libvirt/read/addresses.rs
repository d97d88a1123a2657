//! At which addresses a guest can be reached.
//!
//! The guest's agent knows. The host's leases and its ARP table outlive a boot, so they count only for a NIC that has
//! sent something in this one, and not against the fixed address that its seed gives it.

use std::net::IpAddr;

use vmjobs_engine::Fault;
use vmjobs_schemas::Power;

use crate::libvirt::{
    client::{Command, Host},
    model::{Definition, Domain, network, xml::Paths},
};

impl Host {
    /// `None` if the guest has no channel for one. That stays connected while the guest hangs, so the agent is asked.
    pub async fn agent_answers(&self, domain: &Domain) -> Result<Option<bool>, Fault> {
        if domain.live.as_ref().and_then(Definition::agent).is_none() {
            return Ok(None);
        }
        let [answer] =
            self.read_each([Command::on("domifaddr", domain.at.vm).with("source", "agent")]).await?;
        Ok(Some(answer.is_ok()))
    }

    pub async fn addresses(&self, domain: &Domain) -> Result<Vec<String>, Fault> {
        let Some(live) = domain.live.as_ref().filter(|_| domain.power == Power::Running) else {
            return Ok(Vec::new());
        };
        let table = |source| Command::on("domifaddr", domain.at.vm).with("source", source);
        // A source that fails, such as an agent that is not up yet, knows no address.
        if live.agent().and_then(|it| it.value("target/@state")).as_deref() == Some("connected")
            && let [Ok(table)] = self.read_each([table("agent")]).await?
            && let found @ [_, ..] = &addresses(&table, |_, _| true)[..]
        {
            return Ok(found.to_vec());
        }
        if !live.is_seen_by_host() {
            return Ok(Vec::new());
        }
        let nics = live.nics();
        let counts =
            nics.iter().map(|nic| Command::on("domifstat", domain.at.vm).with("interface", &nic.mac));
        let mut answers = self.read(counts.chain(["lease", "arp"].map(table)).collect()).await?.into_iter();
        let heard =
            nics.iter().zip(answers.by_ref()).filter(|(_, counts)| counts.as_deref().is_ok_and(has_sent));
        let heard: Vec<_> = heard.map(|(nic, _)| nic.mac.as_str()).collect();
        let is_current = |mac: &str, address: IpAddr| heard.contains(&mac) && may_have(live, mac, address);
        let mut found = answers.flatten().map(|table| addresses(&table, is_current));
        Ok(found.find(|found| !found.is_empty()).unwrap_or_default())
    }
}

/// From the output of `domifstat`.
fn has_sent(counts: &str) -> bool {
    counts.lines().any(|line| line.contains(" tx_packets ") && !line.ends_with(" 0"))
}

fn may_have(live: &Definition, mac: &str, address: IpAddr) -> bool {
    let fixed = || {
        let settings = live.seed().and(live.notes().cloud_init)?;
        let given = settings.addresses.get(&live.nic(mac)?.name)?.value()?;
        let ip = if address.is_ipv4() { given.ip.value() } else { given.ip6.value() };
        ip.filter(|ip| network::is_fixed(ip))?.split('/').next()?.parse::<IpAddr>().ok()
    };
    fixed().is_none_or(|fixed| fixed == address)
}

/// Those in the table of `domifaddr` at which another machine could reach the guest, and which `counts` for their NIC.
fn addresses(table: &str, counts: impl Fn(&str, IpAddr) -> bool) -> Vec<String> {
    let is_useful = |address: IpAddr| match address {
        IpAddr::V4(address) => !address.is_loopback() && !address.is_link_local(),
        IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
    };
    let (mut nic, mut found) = ("", Vec::new());
    for row in table.lines() {
        let [.., mac, _, address] = row.split_whitespace().collect::<Vec<_>>()[..] else { continue };
        // A NIC's further addresses have rows of their own.
        nic = if mac == "-" { nic } else { mac };
        let address = address.split('/').next().and_then(|address| address.parse().ok());
        found.extend(address.filter(|it| is_useful(*it) && counts(nic, *it)).map(|it| it.to_string()));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_that_reach_the_guest_are_reported() {
        let table = " lo     00:00:00:00:00:00    ipv4         127.0.0.1/8
 -      -                    ipv6         ::1/128
 eth0   52:54:00:00:00:01    ipv4         192.0.2.10/24
 -      -                    ipv6         fe80::1/64
 -      -                    ipv6         2001:db8::10/64
 Ethernet 2   52:54:00:00:00:02    ipv4   192.0.2.11/24
 eth2   52:54:00:00:00:03    N/A          N/A";
        assert_eq!(addresses(table, |_, _| true), ["192.0.2.10", "2001:db8::10", "192.0.2.11"]);
        assert_eq!(addresses(table, |mac, _| mac.ends_with('1')), ["192.0.2.10", "2001:db8::10"]);
    }

    #[test]
    fn an_old_lease_does_not_count_against_a_fixed_address() {
        let mut live = Definition::parse(
            "<domain><devices><interface><mac address='52:54:00:00:00:01'/></interface>
               <disk><source file='/seed'/><serial>vmjobs-cidata</serial></disk></devices></domain>",
        )
        .unwrap();
        let settings = serde_json::json!({"addresses": {"net0": {"ip": "192.0.2.10/24", "ip6": "auto"}}});
        live.note(|notes| notes.cloud_init = vmjobs_schemas::from_value(&settings).ok());
        let counts = |address: &str| may_have(&live, "52:54:00:00:00:01", address.parse().unwrap());
        assert_eq!(["192.0.2.10", "192.0.2.150", "2001:db8::1"].map(counts), [true, false, true]);
    }
}
