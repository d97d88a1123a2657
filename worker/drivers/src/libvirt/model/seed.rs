//! cloud-init's NoCloud source: a small FAT volume labelled CIDATA.

use std::io::{self, Cursor, Read, Write};

use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;
use vmjobs_schemas::spec::CloudInit;

use super::{
    definition::Definition,
    network::{self, present},
    volume::{file_name, tag},
};

/// Room for the largest job twice, since the settings are kept beside what is made of them.
pub const BYTES: u64 = 4 << 20;
/// Enough of a volume for [`has_seed_label`].
pub const HEADER_BYTES: u64 = 34 << 10;
/// How the name of every seed volume begins.
pub const PREFIX: &str = "cidata-";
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
    format!("{PREFIX}{vm}-")
}

/// The instance id in the seed at `path`, which is named after it.
pub fn instance(path: &str) -> &str {
    file_name(path).split('.').next().unwrap_or_default()
}

/// For the copy of the seed at `path` that the run with this marker makes on another host.
pub fn name_of_copy(path: &str, marker: Uuid) -> String {
    format!("{}.{}.img", instance(path), tag(marker))
}

/// As a step's summary names the seed at `path`.
pub fn in_words(path: &str) -> String {
    format!("the cloud-init seed {}", path.rsplit('-').next().unwrap_or(path).trim_end_matches(".img"))
}

/// Whether the file at `path` is called what other tools call a seed.
pub fn is_named_like_one(path: &str) -> bool {
    let name = file_name(path).to_lowercase().replace(['-', '_'], "");
    ["cidata", "cloudinit", "seed"].iter().any(|word| name.contains(word))
}

/// Whether the volume that begins with `header` has a label by which cloud-init would take it for a seed.
pub fn has_seed_label(header: &[u8]) -> bool {
    // Where FAT12 and FAT16, FAT32, and ISO 9660 keep theirs.
    let labels = [43, 71, 0x8028].into_iter().filter_map(|offset| header.get(offset..offset + 11));
    labels.map(<[u8]>::to_ascii_lowercase).any(|label| label == b"cidata     " || label == b"config-2   ")
}

impl Seed {
    /// JSON is YAML too, and no value can break out of it.
    pub fn new(settings: &CloudInit, vm: &Definition, instance: &str) -> Self {
        let mut files = vec![
            ("meta-data".into(), json!({"instance-id": instance, "local-hostname": settings.hostname.clone().over(None).unwrap_or_else(|| vm.name())}).to_string()),
            ("user-data".into(), user_data(settings)),
            ("vendor-data".into(), vm.notes().chores.unwrap_or_default().vendor_data()),
            (SETTINGS.into(), json!(settings).to_string()),
        ];
        files.extend(
            network::config(settings, vm).map(|config| ("network-config".into(), config.to_string())),
        );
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
        // Or root's keys would only print a message and log out.
        ("disable_root", settings.user.value().filter(|name| *name == "root").map(|_| json!(false))),
        ("password", password.map(|password| json!(password))),
        ("chpasswd", password.map(|_| json!({"expire": false}))),
        ("ssh_authorized_keys", settings.ssh_keys.value().map(|keys| json!(keys))),
        // The image may have switched it off, and it has the chores.
        ("vendor_data", Some(json!({"enabled": true}))),
    ]);
    format!("#cloud-config\n{config:#}\n")
}
