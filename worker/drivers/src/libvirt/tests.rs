//! Reading what a private session daemon cannot be made to print.

use serde_json::json;
use vmjobs_engine::Fault;
use vmjobs_schemas::Code;

use super::{
    definition::Definition,
    errors::classify,
    gap,
    observe::domain::{addresses, oldest_first},
    seed, view,
    xml::Element,
};

const ON_A_NETWORK: &str = "<domain><memory>1024</memory><vcpu current='1'>2</vcpu><devices>
  <disk device='disk'><source pool='p' volume='v'/><target dev='vda'/></disk>
  <interface type='network'><mac address='52:54:00:00:00:01'/><source network='lan'/></interface>
</devices></domain>";

fn definition(xml: &str) -> Definition {
    Definition(Element::parse(xml).unwrap())
}

#[test]
fn errors_are_sorted_by_how_they_begin_and_never_by_users_text() {
    let sorted = |lines: &[&str]| {
        let fault = classify(&lines.iter().map(|line| format!("error: {line}\n")).collect::<String>());
        (format!("{fault:?}").split('(').next().unwrap().to_owned(), fault.failure().code)
    };
    let (connecting, starting) = ("failed to connect to the hypervisor", "Failed to start domain 'web'");
    let cases = [
        ([connecting, "Cannot recv data: ssh: Could not resolve hostname"], "Down", Code::Unreachable),
        (
            [connecting, "Cannot recv data: me@kvm1: Permission denied (publickey)."],
            "Down",
            Code::Unauthorized,
        ),
        ([connecting, "authentication failed: access denied by policy"], "Down", Code::Unauthorized),
        ([starting, "Cannot recv data: Connection reset by peer"], "Unanswered", Code::Unanswered),
        (
            [starting, "operation forbidden: read only access prevents it"],
            "Permanent",
            Code::PermissionDenied,
        ),
        ([starting, "Timed out during operation: cannot acquire state change lock"], "Transient", Code::Busy),
        (
            ["Failed to start domain 'failed to connect to the hypervisor'", "no"],
            "Permanent",
            Code::PlatformError,
        ),
    ];
    for (lines, kind, code) in cases {
        assert_eq!(sorted(&lines), (kind.into(), code), "{lines:?}");
    }
    assert!(matches!(classify(""), Fault::Unanswered(_)));
}

#[test]
fn only_addresses_that_reach_the_guest_are_reported() {
    let table = " lo     00:00:00:00:00:00    ipv4         127.0.0.1/8
 -      -                    ipv6         ::1/128
 eth0   52:54:00:00:00:01    ipv4         192.0.2.10/24
 -      -                    ipv6         fe80::1/64
 -      -                    ipv6         2001:db8::10/64
 eth1   52:54:00:00:00:02    N/A          N/A";
    assert_eq!(addresses(table), ["192.0.2.10", "2001:db8::10"]);
}

#[test]
fn snapshots_on_different_branches_are_ordered_by_time() {
    let table = " root    2026-01-01 09:00:00 +0000   running
 new one   2026-01-03 08:00:00 +0000   shutoff
 old     2026-01-02 10:00:00 +0000   running\n";
    assert_eq!(oldest_first("root\nnew one\nold\n", table), ["root", "old", "new one"]);
}

#[test]
fn a_running_card_that_shows_its_networks_bridge_and_tag_needs_no_restart() {
    let live = ON_A_NETWORK.replace("type='network'", "type='bridge'").replace(
        "<source network='lan'/>",
        "<source network='lan' portid='1' bridge='virbr0'/><vlan><tag id='7'/></vlan>",
    );
    assert_eq!(gap::between(&definition(&live), &definition(ON_A_NETWORK)), []);
    let moved = definition(&ON_A_NETWORK.replace("'lan'", "'wan'"));
    assert!(matches!(gap::between(&definition(&live), &moved)[..], [gap::Gap::OtherLink(..)]));
}

#[test]
fn addresses_become_a_network_config_that_goes_by_mac_address() {
    let address = json!({"ip": "192.0.2.10/24", "gateway": "192.0.2.1", "ip6": "auto"});
    let settings = json!({"addresses": {"net0": address}, "nameservers": ["192.0.2.53"]});
    let config =
        seed::network_config(&vmjobs_schemas::from_value(&settings).unwrap(), &definition(ON_A_NETWORK));
    let card = json!({
        "match": {"macaddress": "52:54:00:00:00:01"}, "dhcp4": false, "dhcp6": false, "accept-ra": true,
        "addresses": ["192.0.2.10/24"], "gateway4": "192.0.2.1", "nameservers": {"addresses": ["192.0.2.53"]},
    });
    assert_eq!(config, Some(json!({"version": 2, "ethernets": {"net0": card}})));
}

#[test]
fn no_damage_to_a_domain_panics_and_what_is_read_is_written_back() {
    let mut read = 0;
    for position in 0..ON_A_NETWORK.len() {
        for damage in ["", "<", "&", "'", "é", "99999999999999999999"] {
            let xml = [&ON_A_NETWORK[..position], damage, &ON_A_NETWORK[position + 1..]].concat();
            let Ok(root) = Element::parse(&xml) else { continue };
            assert_eq!(Element::parse(&root.to_string()).as_ref(), Ok(&root));
            view::state(&Definition(root), &Default::default());
            read += 1;
        }
    }
    assert!(read > 100);
    assert!(Element::parse(&"<a>".repeat(100_000)).is_err());
}
