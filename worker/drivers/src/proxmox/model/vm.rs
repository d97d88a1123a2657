//! One VM, as two calls show it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use vmjobs_schemas::{Power, Size, Usage};

use super::{
    config::Config,
    hotplug::{is_always_live, is_same_nic},
};

#[derive(Clone, Debug)]
pub struct Vm {
    pub id: u32,
    pub node: String,
    /// The configuration with what is staged.
    pub config: Config,
    /// The configuration without it.
    pub in_force: Config,
    /// The keys with a staged value or removal.
    pub staged: BTreeSet<String>,
    /// The cloud-init keys that are known to have changed since the guest started, each with its value then.
    pub cloud_init_at_start: BTreeMap<String, Option<String>>,
    /// The `size=` of each disk for which the real size has been put in its place.
    pub noted_sizes: BTreeMap<String, Option<Size>>,
    pub power: Power,
    /// Its QEMU process.
    pub pid: Option<u32>,
    pub uptime: Option<Duration>,
    pub usage: Option<Box<Usage>>,
    /// The state that the HA manager gives it, if it manages it.
    pub ha: Option<String>,
}

impl Vm {
    /// A VM that is off, with nothing staged.
    pub fn stopped(id: u32, node: &str, config: Config) -> Self {
        Self {
            id,
            node: node.to_owned(),
            in_force: config.clone(),
            config,
            staged: BTreeSet::new(),
            cloud_init_at_start: BTreeMap::new(),
            noted_sizes: BTreeMap::new(),
            power: Power::Stopped,
            pid: None,
            uptime: None,
            usage: None,
            ha: None,
        }
    }

    pub fn name(&self) -> Option<&str> {
        self.config.get("name")
    }

    pub fn uid(&self) -> Option<String> {
        self.in_force.uid()
    }

    pub fn lock(&self) -> Option<&str> {
        self.in_force.get("lock")
    }

    /// Changes with every change to the configuration, and fences a write.
    pub fn digest(&self) -> String {
        self.in_force.get("digest").unwrap_or_default().to_owned()
    }

    pub fn is_up(&self) -> bool {
        self.power != Power::Stopped
    }

    /// Whether it is stopped with its memory saved. That lock stays until it is started.
    pub fn is_hibernated(&self) -> bool {
        self.lock() == Some("suspended")
    }

    /// Whether its starts and stops go through the HA manager.
    pub fn is_under_ha(&self) -> bool {
        self.ha.as_deref().is_some_and(|state| state != "ignored")
    }

    pub fn is_template(&self) -> bool {
        self.config.flag("template")
    }

    pub fn is_protected(&self) -> bool {
        self.in_force.flag("protection")
    }

    /// Whether `key` is staged though it needs no restart, as a write that failed or broke off leaves it.
    pub fn is_half_written(&self, key: &str) -> bool {
        self.staged.contains(key)
            && (!self.is_up()
                || is_always_live(key)
                || is_same_nic(key, self.config.get(key), &self.in_force))
    }
}
