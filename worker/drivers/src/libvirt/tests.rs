//! What needs no daemon, and what a private session daemon cannot be made to print.

use serde_json::{Value, json};
use uuid::Uuid;
use vmjobs_schemas::Failure;

use super::{
    model::{At, Bridge, Definition, Network, Pool, Seen, Step, Volume, Write, gap, network, xml::Paths},
    predict::predict,
    translate::{configure, identity::exclusive_device},
    view,
};

const ON_A_NETWORK: &str = "<domain><memory>1024</memory><vcpu current='1'>2</vcpu><devices>
  <disk device='disk'><source pool='p' volume='v'/><target dev='vda'/></disk>
  <interface type='network'><mac address='52:54:00:00:00:01'/><source network='lan'/></interface>
</devices></domain>";

fn definition(xml: &str) -> Definition {
    Definition::parse(xml).unwrap()
}

fn defined(xml: &str) -> Seen {
    let write = json!({"op": "define", "xml": xml, "stamp": "", "replaces": null});
    let mut seen = Seen::default();
    predict(
        &At { node: "a".into(), vm: Uuid::nil() }.step(serde_json::from_value(write).unwrap()),
        &mut seen,
    );
    seen
}

/// Translates a spec, and predicts its steps.
fn configure(seen: &mut Seen, spec: &Value) -> Result<Vec<Step>, Failure> {
    let spec = vmjobs_schemas::from_value(spec).unwrap();
    let plan = configure::configure(seen.vm.as_ref().unwrap(), seen, &spec, Uuid::max(), Default::default())?;
    let steps: Vec<_> = plan.steps.into_iter().map(|planned| planned.step).collect();
    steps.iter().for_each(|step| predict(step, seen));
    Ok(steps)
}

#[test]
fn each_definition_replaces_the_one_that_was_read_and_has_a_stamp_of_its_own() {
    let (mut seen, mut stamps) = (defined(ON_A_NETWORK), Vec::new());
    for memory in ["2MiB", "1MiB"] {
        let digest = seen.vm.as_ref().unwrap().domain.digest.clone();
        let steps = configure(&mut seen, &json!({"memory": memory})).unwrap();
        let [Step { write: Write::Define { stamp, replaces, .. }, .. }] = &steps[..] else {
            panic!("{steps:?}")
        };
        assert_eq!(*replaces, Some(digest));
        stamps.push(stamp.clone());
    }
    assert_ne!(stamps[0], stamps[1]);
}

#[test]
fn the_steps_of_version_1_are_written_back_as_they_were_read() {
    let writes = [
        json!({"op": "undefine"}),
        json!({"op": "snapshot", "name": "a"}),
        json!({"op": "define", "xml": "<domain/>", "stamp": "a", "replaces": null}),
        json!({"op": "plug", "device": {"card": "52:54:00:00:00:01"}, "xml": null}),
    ];
    for write in writes {
        assert_eq!(json!(serde_json::from_value::<Write>(write.clone()).unwrap()), write);
    }
}

#[test]
fn cores_on_a_domain_with_no_topology_are_all_its_processors() {
    let processors = |cpu: Value| {
        let (mut seen, spec) = (defined("<domain><vcpu>4</vcpu></domain>"), json!({"cpu": cpu}));
        configure(&mut seen, &spec)?;
        assert_eq!(configure(&mut seen, &spec)?, [], "{spec}");
        Ok::<_, Failure>(seen.vm.unwrap().domain.next.cpus())
    };
    for cores in [1, 2, 4, 6] {
        assert_eq!(processors(json!({"cores": cores})), Ok(cores));
    }
    assert_eq!(processors(json!({"sockets": 4, "cores": 2})), Ok(8));
    assert_eq!(processors(json!({"cores": 3, "threads": 2})), Ok(6));
    assert!(processors(json!({"threads": 2})).unwrap_err().message.starts_with("spec.cpu.threads"));
}

#[test]
fn a_disk_is_the_boot_disk_only_if_nothing_is_tried_before_it() {
    let disk = |slot, more| {
        format!("<disk device='disk'><source file='/{slot}'/><target dev='{slot}'/>{more}</disk>")
    };
    let (first, second) = ("<boot order='1'/>", "<boot order='2'/>");
    let cdrom = |more| format!("<disk device='cdrom'><target dev='hda'/>{more}</disk>");
    let cd_then_disk = "<boot dev='cdrom'/><boot dev='hd'/>";
    let cases = [
        ("", disk("vda", "") + &disk("vdb", ""), Some("vda")),
        ("", disk("vda", second) + &disk("vdb", first), Some("vdb")),
        ("", format!("<hostdev>{first}</hostdev>") + &disk("vda", ""), None),
        ("", format!("<hostdev>{first}</hostdev>") + &disk("vda", second), None),
        ("", format!("<interface>{first}</interface>") + &disk("vda", second), None),
        ("", cdrom(first) + &disk("vda", second), Some("vda")),
        ("", cdrom(first) + &disk("vda", ""), None),
        (cd_then_disk, cdrom("") + &disk("vda", ""), Some("vda")),
        (cd_then_disk, cdrom("<source file='/live.iso'/>") + &disk("vda", ""), None),
        ("<boot dev='network'/>", disk("vda", ""), None),
        ("<kernel>/vmlinuz</kernel>", disk("vda", ""), None),
    ];
    for (os, devices, expected) in cases {
        let domain = definition(&format!("<domain><os>{os}</os><devices>{devices}</devices></domain>"));
        assert_eq!(domain.boot_disk().map(|disk| disk.slot()).as_deref(), expected, "{os} {devices}");
    }
}

#[test]
fn what_a_running_guest_lacks_is_staged_under_the_specs_own_paths() {
    let staged = |spec: Value| {
        let mut seen = defined(ON_A_NETWORK);
        predict(&At { node: "a".into(), vm: Uuid::nil() }.step(Write::Start), &mut seen);
        let running = seen.vm.as_ref().unwrap().domain.live.clone();
        configure(&mut seen, &spec).unwrap();
        // The guest has let go of nothing.
        let mut vm = seen.vm.unwrap();
        vm.domain.live = running;
        Vec::from_iter(view::of(&vm).staged)
    };
    assert_eq!(staged(json!({"labels": {"a": "b"}})), [""; 0]);
    assert_eq!(staged(json!({"memory": "2MiB"})), ["memory"]);
    assert_eq!(staged(json!({"cpu": {"sockets": 3}})), ["cpu.sockets"]);
    assert_eq!(staged(json!({"libvirt": {"online_cpus": 2}})), ["libvirt.online_cpus"]);
    assert_eq!(staged(json!({"disks": {"vda": null}})), ["disks.vda"]);
    assert_eq!(
        staged(json!({"nics": {"net0": {"mac": "52:54:00:00:00:02"}}})),
        ["nics.net0", "nics.net0.mac"]
    );
}

#[test]
fn a_running_nic_that_shows_its_networks_bridge_and_tag_needs_no_restart() {
    let live = ON_A_NETWORK.replace("type='network'", "type='bridge'").replace(
        "<source network='lan'/>",
        "<source network='lan' portid='1' bridge='virbr0'/><vlan><tag id='7'/></vlan>",
    );
    assert_eq!(gap::between(&definition(&live), &definition(ON_A_NETWORK)), []);
    let moved = definition(&ON_A_NETWORK.replace("'lan'", "'wan'"));
    assert!(matches!(gap::between(&definition(&live), &moved)[..], [gap::Gap::OtherLink(..)]));
}

#[test]
fn a_nic_has_the_port_of_the_switch_that_it_is_on() {
    let port = |had: &str, network: &str, knows_bridges: bool| {
        let nic = format!(
            "<interface type='bridge'><mac address='52:54:00:00:00:01'/><source bridge='old'/>{had}</interface>"
        );
        let mut seen = defined(&format!("<domain><devices>{nic}</devices></domain>"));
        let bridges = [("br0".into(), Bridge::Linux), ("ovs1".into(), Bridge::OpenVSwitch)];
        seen.site.bridges = knows_bridges.then(|| bridges.into());
        seen.site.networks.insert("nat".into(), Network::default());
        configure(&mut seen, &json!({"nics": {"net0": {"network": network}}})).ok()?;
        Some(
            seen.vm
                .unwrap()
                .domain
                .next
                .0
                .find("devices/interface/virtualport")
                .map(Paths::to_xml)
                .unwrap_or_default(),
        )
    };
    let own = "<virtualport type=\"openvswitch\"><parameters interfaceid=\"1\" /></virtualport>";
    for (had, network, knows_bridges, expected) in [
        (own, "bridge:br0", true, Some("")),
        (own, "nat", true, Some("")),
        (own, "user", true, Some("")),
        (own, "bridge:ovs1", true, Some(own)),
        ("", "bridge:ovs1", true, Some("<virtualport type=\"openvswitch\" />")),
        ("", "bridge:br0", false, Some("")),
        (own, "bridge:br0", false, None),
    ] {
        assert_eq!(port(had, network, knows_bridges).as_deref(), expected, "{had} to {network}");
    }
}

#[test]
fn copies_that_together_would_fill_a_pool_are_refused() {
    let mut seen = defined(ON_A_NETWORK);
    seen.site.default_pool = "small".into();
    seen.site.pools.insert("small".into(), Pool { folder: "/small".into(), free: 3 << 20 });
    seen.site
        .images
        .insert("image".into(), Volume { capacity: 1 << 30, allocation: 2 << 20, ..Volume::default() });
    let (copy, empty) = (json!({"image": "image"}), json!({"size": "1TiB"}));
    let refusal = configure(&mut seen, &json!({"disks": {"vdb": copy, "vdc": copy}})).unwrap_err();
    assert!(refusal.message.ends_with("has 3MiB free, and 4MiB are to be copied to it"), "{refusal}");
    configure(&mut seen, &json!({"disks": {"vdb": copy, "vdc": empty}})).unwrap();
}

#[test]
fn addresses_become_a_network_config_that_goes_by_mac_address_and_leaves_the_first_nic_its_dhcp() {
    let nic = |number| format!("<interface><mac address='52:54:00:00:00:0{number}'/></interface>");
    let vm = definition(&format!("<domain><devices>{}</devices></domain>", [1, 2, 3].map(nic).concat()));
    let config = |settings: Value| network::config(&vmjobs_schemas::from_value(&settings).unwrap(), &vm);
    assert_eq!(config(json!({"user": "ops"})), None);

    let address = json!({"ip": "192.0.2.10/24", "gateway": "192.0.2.1", "ip6": "auto"});
    let settings = json!({"addresses": {"net1": address}, "nameservers": ["192.0.2.53"], "search_domain": "a.test b.test"});
    let first = json!({"match": {"macaddress": "52:54:00:00:00:01"}, "dhcp4": true});
    let second = json!({
        "match": {"macaddress": "52:54:00:00:00:02"}, "dhcp4": false, "dhcp6": false, "accept-ra": true,
        "addresses": ["192.0.2.10/24"], "gateway4": "192.0.2.1",
        "nameservers": {"addresses": ["192.0.2.53"], "search": ["a.test", "b.test"]},
    });
    assert_eq!(config(settings), Some(json!({"version": 2, "ethernets": {"net0": first, "net1": second}})));

    for (address, expected) in [
        (json!({"ip": "192.0.2.10/32", "gateway": "192.0.2.11"}), json!("192.0.2.11/32")),
        (json!({"ip": "192.0.2.10/31", "gateway": "192.0.2.11"}), json!(null)),
        (json!({"ip6": "2001:db8:1::2/64", "gateway6": "2001:db8::1"}), json!("2001:db8::1/128")),
        (json!({"ip6": "2001:db8:1::2/64", "gateway6": "fe80::1"}), json!(null)),
    ] {
        let config = config(json!({"addresses": {"net0": address}})).unwrap();
        assert_eq!(config["ethernets"]["net0"]["routes"][0]["to"], expected, "{address}");
    }
}

#[test]
fn an_address_can_be_waited_for_only_where_something_could_report_it() {
    let agent = "<channel><target name='org.qemu.guest_agent.0'/></channel>";
    for (nic, channel, can) in [
        ("network", "", true),
        ("bridge", "", true),
        ("user", agent, true),
        ("user", "", false),
        ("direct", "", false),
        ("", agent, false),
    ] {
        let nic = if nic.is_empty() { String::new() } else { format!("<interface type='{nic}'/>") };
        let seen = defined(&format!("<domain><devices>{nic}{channel}</devices></domain>"));
        assert_eq!(view::of(&seen.vm.unwrap()).no_address.is_none(), can, "{nic} {channel}");
    }
}

#[test]
fn no_damage_to_a_domain_panics_and_what_is_read_is_written_back() {
    let mut read = 0;
    for position in 0..ON_A_NETWORK.len() {
        for damage in ["", "<", "&", "'", "é", "99999999999999999999"] {
            let xml = [&ON_A_NETWORK[..position], damage, &ON_A_NETWORK[position + 1..]].concat();
            let Ok(definition) = Definition::parse(&xml) else { continue };
            assert_eq!(Definition::parse(&definition.0.to_xml()).as_ref(), Ok(&definition));
            definition.boot_disk();
            view::of(&defined(&xml).vm.unwrap());
            read += 1;
        }
    }
    assert!(read > 100);
}

#[test]
fn a_device_is_on_two_hosts_only_if_both_know_it_by_an_id_of_its_own() {
    let path = "/dev/vg/web";
    let volume =
        |key: &str| Volume { path: path.into(), key: key.into(), capacity: 1 << 30, ..Volume::default() };
    for (ours, theirs, expected) in [
        ("x3Gd1c-uuid", "x3Gd1c-uuid", true),
        ("x3Gd1c-uuid", "Qq9ZZa-uuid", false),
        (path, path, false),
        ("/dev/dm-3", "/dev/dm-3", false),
        ("", "", false),
    ] {
        assert_eq!(volume(ours).is_same_device(&volume(theirs)), expected, "{ours} {theirs}");
    }
}

#[test]
fn a_new_disk_boots_if_it_is_the_system_that_the_vm_lacks_and_not_otherwise() {
    let disk = |slot: &str, more: &str| {
        format!(
            "<disk device='disk'><source file='/{slot}'/><target dev='{slot}' bus='virtio'/>{more}</disk>"
        )
    };
    let (first, second) = ("<boot order='1'/>", "<boot order='2'/>");
    let (image, empty) = (json!({"image": "image"}), json!({"size": "1MiB"}));
    let replace = |slot: &str| vec![json!({"vda": null}), json!({slot: image})];
    let nic = format!("<interface><mac address='52:54:00:00:00:01'/>{second}</interface>");
    let cases = [
        (disk("vda", first) + &nic, replace("vda"), Some("vda")),
        (disk("vda", first) + &disk("vdb", second), replace("vda"), Some("vda")),
        (disk("vda", "") + &disk("vdb", ""), replace("sda"), Some("sda")),
        (disk("vda", "") + &disk("vdb", ""), vec![json!({"vda": null, "vdc": image})], Some("vdc")),
        (String::new(), vec![json!({"sda": empty, "vda": image})], Some("vda")),
        (disk("vda", first), vec![json!({"sda": image})], Some("vda")),
        (disk("vdb", ""), vec![json!({"vda": empty})], Some("vdb")),
        (format!("<hostdev>{first}</hostdev>"), vec![json!({"vda": image})], None),
    ];
    for (devices, jobs, expected) in cases {
        let mut seen = defined(&format!("<domain><devices>{devices}</devices></domain>"));
        seen.site.default_pool = "pool".into();
        seen.site.pools.insert("pool".into(), Pool { folder: "/pool".into(), free: u64::MAX });
        seen.site.images.insert("image".into(), Volume { capacity: 1 << 20, ..Volume::default() });
        jobs.iter().for_each(|disks| drop(configure(&mut seen, &json!({"disks": disks})).unwrap()));
        let next = seen.vm.unwrap().domain.next;
        assert_eq!(next.boot_disk().map(|disk| disk.slot()).as_deref(), expected, "{devices} {jobs:?}");
        assert!(!next.notes().lacks_boot_disk, "{devices} {jobs:?}");
    }
}

#[test]
fn a_port_or_nic_of_the_host_is_not_shared_with_a_clone() {
    let device = |xml: &str| format!("<devices>{xml}</devices>");
    let arguments =
        "<q:commandline xmlns:q='urn:q'><q:arg value='-gdb'/><q:arg value='tcp::1234'/></q:commandline>";
    for (xml, expected) in [
        (device("<interface type='user'><backend type='passt'/></interface>"), false),
        (
            device("<interface type='user'><backend type='passt'/><portForward proto='tcp'/></interface>"),
            true,
        ),
        (device("<interface type='direct'><source dev='eth1' mode='bridge'/></interface>"), false),
        (device("<interface type='direct'><source dev='eth1' mode='passthrough'/></interface>"), true),
        (arguments.to_owned(), true),
    ] {
        assert_eq!(
            exclusive_device(&definition(&format!("<domain>{xml}</domain>"))).is_some(),
            expected,
            "{xml}"
        );
    }
}
