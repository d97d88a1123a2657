//! A VM's configuration file.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::{
    devices::Drive,
    keys,
    property::{self, list},
};
use crate::proxmox::error::{Result, die};

const COMMENT_ESCAPES: &AsciiSet = &CONTROLS.add(b':').add(b'%');

pub type Section = BTreeMap<String, String>;

#[derive(Clone, Default, PartialEq)]
pub struct Config {
    pub current: Section,
    pub pending: Section,
    /// Keys whose removal is pending, and whether their volume is to be destroyed.
    pub deletes: BTreeMap<String, bool>,
    /// What the cloud-init image still holds for keys changed since it was built; blank for none.
    pub cloud_init: Section,
    pub snapshots: BTreeMap<String, Section>,
}

impl Config {
    pub fn parse(text: &str) -> Self {
        let mut config = Self::default();
        let mut section = &mut config.current;
        for line in text.lines().map(str::trim_start) {
            if let Some(comment) = line.strip_prefix('#') {
                let description = section.entry("description".into()).or_default();
                *description += &(percent_decode_str(comment).decode_utf8_lossy() + "\n");
            } else if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                section = match name {
                    "PENDING" => &mut config.pending,
                    "special:cloudinit" => &mut config.cloud_init,
                    _ => config.snapshots.entry(name.to_owned()).or_default(),
                };
            } else if let Some((key, value)) = line.split_once(':') {
                section.insert(key.to_owned(), value.to_owned());
            }
        }
        let deletes = config.pending.remove("delete").unwrap_or_default();
        config.deletes = list(&deletes).map(|key| (key.replace('!', ""), key.starts_with('!'))).collect();
        config.tidy();
        config
    }

    pub fn render(&self) -> String {
        let mut pending = self.pending.clone();
        if !self.deletes.is_empty() {
            let entry = |(key, force): (&String, &bool)| format!("{}{key}", if *force { "!" } else { "" });
            pending.insert("delete".into(), self.deletes.iter().map(entry).collect::<Vec<_>>().join(","));
        }
        let special = [("PENDING", &pending), ("special:cloudinit", &self.cloud_init)];
        let snapshots = self.snapshots.iter().map(|(name, section)| (name.as_str(), section));
        let sections = special.into_iter().filter(|(_, section)| !section.is_empty()).chain(snapshots);
        let sections = sections.map(|(name, section)| format!("\n[{name}]\n{}", render_section(section)));
        render_section(&self.current) + &sections.collect::<String>()
    }

    /// Leaves what a trip through the file would.
    pub fn tidy(&mut self) {
        let sections = [&mut self.current, &mut self.pending, &mut self.cloud_init];
        for (key, value) in sections.into_iter().chain(self.snapshots.values_mut()).flatten() {
            match value.trim() {
                _ if key == "description" => value.truncate(value.trim_end().len()),
                "" => *value = " ".into(),
                trimmed if trimmed.len() < value.len() => *value = trimmed.to_owned(),
                _ => {}
            }
        }
        if self.get("description") == Some("") {
            self.unset("description");
        }
        let attached: Vec<_> =
            drives(&self.current).chain(drives(&self.pending)).map(|(_, drive)| drive.file).collect();
        self.current.retain(|key, volume| keys::family(key) != "unused" || !attached.contains(volume));
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.current.get(key).map(String::as_str)
    }

    /// The pending value if there is one, else the one in force.
    pub fn latest(&self, key: &str) -> Option<&str> {
        self.pending.get(key).map(String::as_str).or_else(|| self.get(key))
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.current.insert(key.to_owned(), value.to_string());
    }

    pub fn unset(&mut self, key: &str) {
        self.current.remove(key);
    }

    pub fn flag(&self, key: &str) -> bool {
        self.get(key) == Some("1")
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    pub fn max_cpus(&self) -> u64 {
        self.number("sockets").unwrap_or(1).saturating_mul(self.number("cores").unwrap_or(1))
    }

    pub fn cpus(&self) -> u64 {
        self.number("vcpus").unwrap_or(self.max_cpus())
    }

    pub fn memory_mib(&self) -> u64 {
        memory_mib(self.get("memory"))
    }

    pub fn can_hotplug(&self, feature: &str) -> bool {
        let features = self.get("hotplug").filter(|features| *features != "1");
        list(features.unwrap_or("network,disk,usb")).any(|word| word == feature)
    }

    pub fn check_lock(&self) -> Result {
        match self.get("lock") {
            Some(lock) => die!("VM is locked ({lock})"),
            None => Ok(()),
        }
    }

    pub fn check_protection(&self, act: impl std::fmt::Display) -> Result {
        if self.flag("protection") {
            die!("{act} - protection mode enabled");
        }
        Ok(())
    }
}

pub fn memory_mib(value: Option<&str>) -> u64 {
    value.and_then(|text| text.trim_start_matches("current=").parse().ok()).unwrap_or(512)
}

pub fn boot_order(value: Option<&str>) -> Vec<String> {
    let order = value.and_then(|text| property::lookup(text, "legacy", "order")).unwrap_or_default();
    list(&order).map(String::from).collect()
}

pub fn print_boot_order(order: &[String]) -> String {
    if order.is_empty() { String::new() } else { format!("order={}", order.join(";")) }
}

pub fn drives(section: &Section) -> impl Iterator<Item = (&str, Drive)> {
    section
        .iter()
        .filter(|(key, _)| keys::is_drive(key))
        .map(|(key, value)| (key.as_str(), Drive::read(value)))
}

/// The disks, cloud-init drives and unused disks of a section.
pub fn volumes(section: &Section) -> Vec<(String, Drive)> {
    let slots = section.iter().filter(|(key, _)| keys::is_drive(key) || keys::family(key) == "unused");
    slots
        .map(|(key, value)| (key.clone(), Drive::read(value)))
        .filter(|(_, drive)| drive.is_vm_volume())
        .collect()
}

fn render_section(section: &Section) -> String {
    let description = section.get("description").into_iter().flat_map(|text| text.split('\n'));
    let comments = description.map(|line| format!("#{}\n", utf8_percent_encode(line, COMMENT_ESCAPES)));
    let values = section.iter().filter(|(key, _)| *key != "description");
    comments.chain(values.map(|(key, value)| format!("{key}: {value}\n"))).collect()
}
