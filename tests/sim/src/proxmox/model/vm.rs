//! One VM: its file, its process and its guest.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    ops::{Deref, DerefMut},
    time::{Duration, Instant},
};

use sha1::{Digest, Sha1};

use super::{config::Config, dice::Dice, firewall::Firewall, guest_files::GuestFiles, storage::Storages};

/// Whether a VM runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Stopped,
    Running,
    Paused,
}

/// How the operating system in a VM behaves. By default it does as it is asked.
#[derive(Clone, Debug, Default)]
pub struct Guest {
    /// A shutdown or reboot waits out its timeout.
    pub ignores_shutdown: bool,
    /// Removing CPUs, memory, disks or NICs from the running VM fails.
    pub refuses_unplug: bool,
    /// The guest agent never answers.
    pub agent_down: bool,
    /// With this key and value in force, it hangs as it boots: its agent is silent, and it ignores a shutdown.
    pub hangs_with: Option<(String, String)>,
    /// The agent opens the next file that is written, and then does not answer.
    pub breaks_next_file_write: bool,
    /// What the agent reports for the first NIC, in place of what `ipconfig0` or DHCP would give.
    pub addresses: Option<Vec<IpAddr>>,
}

pub struct Process {
    pub pid: u32,
    pub paused: bool,
    /// Whether it was reset while paused, and has not run since.
    pub prelaunch: bool,
    /// The NICs that a failed hot-plug has left on no bridge.
    pub disconnected: BTreeSet<String>,
    started: Instant,
    /// How long it had run before the simulator started.
    head_start: Duration,
}

impl Process {
    pub fn new(pid: u32, head_start: Duration) -> Self {
        Self {
            pid,
            paused: false,
            prelaunch: false,
            disconnected: BTreeSet::new(),
            started: Instant::now(),
            head_start,
        }
    }

    pub fn uptime(&self) -> Duration {
        self.head_start + self.started.elapsed()
    }
}

pub struct Vm {
    pub id: u32,
    pub node: String,
    pub config: Config,
    pub file: String,
    pub digest: String,
    pub process: Option<Process>,
    pub guest: Guest,
    pub files: GuestFiles,
    /// The passwords that the agent has set, by account.
    pub passwords: BTreeMap<String, String>,
    /// `None` while it has no file.
    pub firewall: Option<Firewall>,
    pub ha_managed: bool,
    /// The state that the HA manager shows while it acts on a request.
    pub ha_request: Option<&'static str>,
    pub pool: Option<String>,
}

impl Vm {
    pub fn guest_hangs(&self) -> bool {
        self.guest.hangs_with.as_ref().is_some_and(|(key, value)| self.config.get(key) == Some(value))
    }

    pub fn new(id: u32, node: &str, file: &str) -> Self {
        Self {
            id,
            node: node.to_owned(),
            config: Config::parse(file),
            file: file.to_owned(),
            digest: hex::encode(Sha1::digest(file)),
            process: None,
            guest: Guest::default(),
            files: GuestFiles::default(),
            passwords: BTreeMap::new(),
            firewall: None,
            ha_managed: false,
            ha_request: None,
            pool: None,
        }
    }

    pub fn name(&self) -> String {
        self.config.get("name").map_or_else(|| format!("VM {}", self.id), String::from)
    }

    /// Whether it has a process, paused or not.
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn power(&self) -> Power {
        match &self.process {
            None => Power::Stopped,
            Some(process) if process.paused => Power::Paused,
            Some(_) => Power::Running,
        }
    }

    pub fn ha_state(&self) -> Option<&'static str> {
        self.ha_managed
            .then(|| self.ha_request.unwrap_or(if self.is_running() { "started" } else { "stopped" }))
    }

    pub fn is_template(&self) -> bool {
        self.config.flag("template")
    }
}

/// A VM that is being changed. Its file is written when this is dropped, after a failure too,
/// since Proxmox writes as it goes.
pub struct Edit<'a> {
    pub vm: &'a mut Vm,
    /// Those of its node.
    pub bridges: &'a BTreeMap<&'static str, u32>,
    pub storages: &'a mut Storages,
    pub dice: &'a mut Dice,
    pub(super) before: Config,
}

impl Deref for Edit<'_> {
    type Target = Vm;

    fn deref(&self) -> &Vm {
        self.vm
    }
}

impl DerefMut for Edit<'_> {
    fn deref_mut(&mut self) -> &mut Vm {
        self.vm
    }
}

impl Drop for Edit<'_> {
    fn drop(&mut self) {
        if self.vm.config != self.before {
            self.vm.config.tidy();
            self.vm.file = self.vm.config.render();
            self.vm.digest = hex::encode(Sha1::digest(&self.vm.file));
        }
    }
}
