//! Who may log in: the SSH keys that a spec takes away, and what a clone must not keep of its source.

use base64::prelude::{BASE64_STANDARD, Engine};
use vmjobs_engine::NewVm;
use vmjobs_schemas::{Patch, VmSpec};

use super::cloud_init::DHCP;
use crate::proxmox::model::{
    Config, Edit, Notes, Properties, Vm, is_snapshot_note,
    key_file::{key_data, lists},
    keys::{index, ssh_keys},
};

/// The account that has the keys once the VM has `spec`, unless that is the image's own.
pub fn user<'a>(spec: &'a VmSpec, config: &'a Config) -> Option<&'a str> {
    spec.cloud_init.field(|it| &it.user).map(String::as_str).over(config.get("ciuser"))
}

/// The keys that the spec names, one to an item.
pub fn wanted_keys(spec: &VmSpec) -> Vec<String> {
    let given = spec.cloud_init.value().and_then(|it| it.ssh_keys.value()).into_iter().flatten();
    given.flat_map(|key| key.lines()).map(|key| key.trim().to_owned()).collect()
}

/// The keys in `config` that the spec does not keep, even with other options or another comment.
pub fn removed_keys(spec: &VmSpec, config: &Config) -> Vec<String> {
    if spec.cloud_init.field(|it| &it.ssh_keys).is_absent() {
        return Vec::new();
    }
    let (wanted, mut keys) = (wanted_keys(spec), ssh_keys(config.get("sshkeys").unwrap_or_default()));
    keys.retain(|key| key_data(key).is_some_and(|data| !lists(&wanted, data)));
    keys
}

/// The write that takes from a fresh clone what is its source's alone.
pub fn disinherit(new: NewVm<'_>, is_from_template: bool, clone: &Vm) -> Edit {
    let (mut edit, config) = (Edit::default(), &clone.config);
    let mut put = |key: &str, value: Option<String>| edit.include(clone, key.to_owned(), value);
    if !new.inherits_login(is_from_template) {
        ["ciuser", "cipassword", "sshkeys"].into_iter().for_each(|key| put(key, None));
    }
    let (snippets, inherited) =
        (config.properties("cicustom"), inherited_snippets(new, is_from_template, config));
    if inherited != snippets {
        put("cicustom", inherited.text());
    }
    // A template's too, or all its clones would have the same.
    let addressed: Vec<_> = config.0.keys().filter_map(|key| Some((key, index(key, "ipconfig")?))).collect();
    for (key, nic) in &addressed {
        put(key, without_fixed_addresses(config.properties(key), new.spec.vm(), *nic).text());
    }
    // A guest with a cloud-init drive connects only the NICs that it is told of.
    let is_untold =
        config.has_cloud_init_drive() && (addressed.is_empty() || snippets.get("network").is_some());
    let is_left_to_us = |nic: &u32| match &new.spec.vm().cloud_init {
        Patch::Value(given) => !given.addresses.contains_key(&format!("net{nic}")),
        given => given.is_absent(),
    };
    let first = config.first_nic().filter(is_left_to_us).map(|nic| format!("ipconfig{nic}"));
    if let Some(key) = first.filter(|key| is_untold && inherited.get("network").or(config.get(key)).is_none())
    {
        put(&key, Some(DHCP.into()));
    }
    // Guests and inventories know a machine by it. A template's may tell cloud-init where its settings are instead.
    let mut smbios = config.properties("smbios1");
    if smbios.get("serial").is_some_and(|serial| !(is_from_template && names_a_data_source(serial))) {
        smbios.put("serial", None::<&str>);
        put("smbios1", smbios.text());
    }
    // A clone of a snapshot gets the snapshot's description.
    let notes = config.notes();
    if !notes.replaced.is_empty() || is_snapshot_note(&notes.text) {
        let text = if is_snapshot_note(&notes.text) { String::new() } else { notes.text };
        put("description", Notes { text, ..Notes::default() }.description());
    }
    edit
}

fn names_a_data_source(serial: &str) -> bool {
    BASE64_STANDARD.decode(serial).unwrap_or_else(|_| serial.into()).starts_with(b"ds=")
}

/// What a clone keeps of `cicustom`. A template's snippets are meant for every clone, but its user data is a login.
pub fn inherited_snippets(new: NewVm<'_>, is_from_template: bool, config: &Config) -> Properties {
    let text = config.get("cicustom").filter(|_| is_from_template);
    let mut snippets = Properties::parse("cicustom", text.unwrap_or_default());
    if !new.inherits_login(is_from_template) {
        snippets.put("user", None::<&str>);
    }
    snippets
}

/// An address that the spec replaces is left for that write, so that its gateway stays.
fn without_fixed_addresses(mut stored: Properties, spec: &VmSpec, nic: u32) -> Properties {
    let given =
        spec.cloud_init.value().and_then(|it| it.addresses.get(&format!("net{nic}"))).and_then(Patch::value);
    let families = [
        ("ip", "gw", "dhcp", given.is_some_and(|it| !it.ip.is_absent())),
        ("ip6", "gw6", "auto", given.is_some_and(|it| !it.ip6.is_absent())),
    ];
    for (ip, gateway, automatic, is_replaced) in families {
        if !is_replaced && stored.get(ip).is_some_and(|address| address.contains('/')) {
            stored.put(ip, Some(automatic));
            stored.put(gateway, None::<&str>);
        }
    }
    stored
}
