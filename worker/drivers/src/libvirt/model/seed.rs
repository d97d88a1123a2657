//! cloud-init's NoCloud source: a small FAT volume labelled CIDATA.

use std::io::{self, Cursor, Read, Write};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;
use vmjobs_schemas::spec::{Address, CloudInit};

use super::definition::Definition;

/// Room for the largest job twice, since the settings are kept beside what is made of them.
pub const BYTES: u64 = 4 << 20;
/// From this file a later job learns the secrets that it has to keep. It is a stored format.
const SETTINGS: &str = "vmjobs.json";

/// The files of a seed, by name.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seed(Vec<(String, String)>);

impl std::fmt::Debug for Seed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(vmjobs_schemas::Sensitive::HIDDEN)
    }
}

/// How the names of a VM's seed volumes begin.
pub fn prefix(vm: Uuid) -> String {
    format!("cidata-{vm}-")
}

impl Seed {
    /// JSON is YAML too, and no value can break out of it.
    pub fn new(settings: &CloudInit, vm: &Definition, instance: &str) -> Self {
        let mut files = vec![
            ("meta-data".into(), json!({"instance-id": instance, "local-hostname": vm.name()}).to_string()),
            ("user-data".into(), user_data(settings)),
            (SETTINGS.into(), json!(settings).to_string()),
        ];
        files
            .extend(network_config(settings, vm).map(|config| ("network-config".into(), config.to_string())));
        Self(files)
    }

    /// What it was made from.
    pub fn settings(&self) -> Option<CloudInit> {
        serde_json::from_str(&self.0.iter().find(|(name, _)| name == SETTINGS)?.1).ok()
    }

    pub fn image(&self) -> io::Result<Vec<u8>> {
        let mut image = Cursor::new(vec![0; BYTES as usize]);
        fatfs::format_volume(&mut image, fatfs::FormatVolumeOptions::new().volume_label(*b"CIDATA     "))?;
        image.set_position(0);
        let volume = fatfs::FileSystem::new(&mut image, fatfs::FsOptions::new())?;
        for (name, content) in &self.0 {
            volume.root_dir().create_file(name)?.write_all(content.as_bytes())?;
        }
        volume.unmount()?;
        Ok(image.into_inner())
    }
}

/// The settings that the seed in `image` was made from.
pub fn settings_in(image: Vec<u8>) -> io::Result<CloudInit> {
    let volume = fatfs::FileSystem::new(Cursor::new(image), fatfs::FsOptions::new())?;
    let mut text = String::new();
    volume.root_dir().open_file(SETTINGS)?.take(BYTES).read_to_string(&mut text)?;
    // The error could quote a secret.
    serde_json::from_str(&text).map_err(|_| io::Error::other(format!("{SETTINGS} is damaged")))
}

fn user_data(settings: &CloudInit) -> String {
    if let Some(raw) = settings.user_data.value() {
        return raw.expose().into();
    }
    let password = settings.password.value();
    let config = present([
        ("user", settings.user.value().map(|name| json!({"name": name}))),
        ("password", password.map(|password| json!(password))),
        ("chpasswd", password.map(|_| json!({"expire": false}))),
        ("ssh_authorized_keys", settings.ssh_keys.value().map(|keys| json!(keys))),
    ]);
    format!("#cloud-config\n{config:#}\n")
}

/// `None` leaves the guest to its default, which is DHCP on the first NIC.
pub fn network_config(settings: &CloudInit, vm: &Definition) -> Option<Value> {
    let nics = vm.nics().into_iter().filter_map(|nic| {
        let address = settings.addresses.get(&nic.name)?.value()?;
        Some((nic.name, ethernet(&nic.mac, address, settings)))
    });
    let ethernets: Map<_, _> = nics.collect();
    (!ethernets.is_empty()).then(|| json!({"version": 2, "ethernets": ethernets}))
}

fn ethernet(mac: &str, address: &Address, settings: &CloudInit) -> Value {
    let (ip, ip6) = (address.ip.value().map(String::as_str), address.ip6.value().map(String::as_str));
    let fixed: Vec<_> = [ip, ip6].into_iter().flatten().filter(|ip| ip.contains('/')).collect();
    let (servers, search) = (settings.nameservers.value(), settings.search_domain.value());
    let nameservers =
        present([("addresses", servers.map(|it| json!(it))), ("search", search.map(|it| json!([it])))]);
    present([
        ("match", Some(json!({"macaddress": mac}))),
        ("dhcp4", Some(json!(ip == Some("dhcp")))),
        ("dhcp6", Some(json!(ip6 == Some("dhcp")))),
        ("accept-ra", (ip6 == Some("auto")).then_some(json!(true))),
        ("addresses", (!fixed.is_empty()).then(|| json!(fixed))),
        ("gateway4", address.gateway.value().map(|gateway| json!(gateway))),
        ("gateway6", address.gateway6.value().map(|gateway| json!(gateway))),
        ("nameservers", (servers.is_some() || search.is_some()).then_some(nameservers)),
    ])
}

fn present<const N: usize>(fields: [(&str, Option<Value>); N]) -> Value {
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
