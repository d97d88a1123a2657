//! The shape and the habits of a simulated cluster.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Command, FromArgMatches, ValueEnum, value_parser};

use crate::{CommonOptions, parse_duration};

/// How to build the cluster. [`Default`] gives what the command line does with no flags.
#[derive(Clone, Debug, Args)]
pub struct Options {
    #[command(flatten)]
    pub common: CommonOptions,
    /// Number of nodes, named pve1, pve2, ...
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..=64))]
    pub nodes: u32,
    /// Number of running VMs, named web-1, web-2, ...
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(..=100_000))]
    pub vms: u32,
    /// Start with no VMs, template or container
    #[arg(long, conflicts_with = "vms")]
    pub empty: bool,
    /// Major version of Proxmox VE to behave as
    #[arg(long, value_enum, default_value = "9")]
    pub release: Release,
    /// How often cluster listings learn names, states and memory use; 0 keeps them fresh
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    pub stats_interval: Duration,
    /// How long a call waits for a VM's file lock
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    pub lock_timeout: Duration,
    /// How long after a stop the node cleans up; a VM that runs again by then is locked for three lock timeouts
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    pub cleanup_delay: Duration,
    /// How long the HA manager takes to act on a request
    #[arg(long, value_name = "DURATION", default_value = "200ms", value_parser = parse_duration)]
    pub ha_delay: Duration,
    /// How long after a start the guest agent answers
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    pub boot_time: Duration,
    /// How long a 401 is held back; a real server takes 3s
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    pub auth_delay: Duration,
    /// How many finished tasks each node lists
    #[arg(long, value_name = "N", default_value_t = 1000)]
    pub task_history: usize,
    /// Proxmox's API schema, to check every request against
    #[arg(long, value_name = "FILE")]
    pub api_schema: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        let no_flags = Self::augment_args(Command::new("proxmox")).get_matches_from(["proxmox"]);
        Self::from_arg_matches(&no_flags).expect("every option has a default")
    }
}

/// A major version of Proxmox VE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Release {
    /// As 7, and with cgroup v1, ids as strings, and no import-from
    #[value(name = "6")]
    V6,
    /// As 8, and with errors in the status line only, resize as no task, and no overrule-shutdown
    #[value(name = "7")]
    V7,
    /// The guest agent needs VM.Monitor, and a clone's log does not name the new VM
    #[value(name = "8")]
    V8,
    /// The current release
    #[value(name = "9")]
    V9,
}

impl Release {
    pub(super) fn version(self) -> (&'static str, &'static str) {
        match self {
            Self::V6 => ("6.2", "6.2-4"),
            Self::V7 => ("7.4", "7.4-3"),
            Self::V8 => ("8.4", "8.4.1"),
            Self::V9 => ("9.2", "9.2.11"),
        }
    }
}
