//! One VM, as two calls show it.

use std::collections::BTreeSet;

use vmjobs_engine::Fault;
use vmjobs_schemas::Power;

use crate::proxmox::{client::Client, config::Config};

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
    /// The cloud-init keys that the running guest has yet to get, where they were asked for.
    pub staged_cloud_init: BTreeSet<String>,
    pub power: Power,
    /// The state that the HA manager gives it, if it manages it.
    pub ha: Option<String>,
}

impl Vm {
    /// A VM that has yet to be made, as it will be.
    pub fn stopped(id: u32, node: &str, config: Config) -> Self {
        Self {
            id,
            node: node.to_owned(),
            in_force: config.clone(),
            config,
            staged: BTreeSet::new(),
            staged_cloud_init: BTreeSet::new(),
            power: Power::Stopped,
            ha: None,
        }
    }

    /// [`Fault::Stale`] means that it is not on this node.
    pub(super) async fn read(client: &Client, node: &str, id: u32) -> Result<Self, Fault> {
        let (settings, status) = tokio::join!(client.settings(node, id), client.status(node, id));
        let (settings, status) = (settings?, status?);
        let mut vm = Self::stopped(id, node, Config::default());
        for setting in settings {
            if setting.is_staged() {
                vm.staged.insert(setting.key.clone());
            }
            let next = setting.pending.0.or(setting.value.0.clone()).filter(|_| !setting.delete.is_set());
            vm.config.put(&setting.key, next);
            vm.in_force.put(&setting.key, setting.value.0);
        }
        vm.power = match (status.status.as_str(), status.qmpstatus.as_deref()) {
            ("stopped", _) => Power::Stopped,
            (_, Some("paused" | "suspended" | "prelaunch" | "io-error" | "internal-error")) => Power::Paused,
            _ => Power::Running,
        };
        vm.ha = status.ha.managed.is_set().then(|| status.ha.state.0.unwrap_or_else(|| "managed".into()));
        Ok(vm)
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

    pub fn reboot_required(&self) -> bool {
        self.is_up() && !(self.staged.is_empty() && self.staged_cloud_init.is_empty())
    }
}
