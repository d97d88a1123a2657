//! A disk, the mark by which one that a job made is known, and the policies under which disks are made.

use serde::Deserialize;
use serde_json::{Map, Value};

/// How the description of a data disk that a job made through `disks` starts. Release 1 wrote no more.
const MARK: &str = "made by vmjobs";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Disk {
    pub id: u64,
    pub name: String,
    pub desc: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub size_max: u64,
    pub sep_id: u64,
    pub pool: String,
    pub iotune: Map<String, Value>,
    #[serde(rename = "storage_policy_id")]
    pub storage_policy_id: u64,
    /// Whether several computes can have it attached at once.
    pub shareable: bool,
}

/// From platform 4.6 on, every new disk needs one.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub id: u64,
    pub name: String,
    pub status: String,
}

#[derive(Clone, Debug, Default)]
pub enum Policies {
    /// They were not asked for, or the login may not list them.
    #[default]
    Unknown,
    /// The platform is older than 4.6.
    Unsupported,
    /// Those that can be used.
    Enabled(Vec<Policy>),
}

impl Policies {
    /// The one of these, if `wanted` is, or else why no disk can be made. `None` if the platform wants none.
    pub fn choose(&self, wanted: Option<u64>) -> Result<Option<u64>, String> {
        match self {
            Self::Unsupported => Ok(None),
            Self::Enabled(policies) if policies.iter().all(|policy| Some(policy.id) != wanted) => {
                let listed = Vec::from_iter(policies.iter().map(|it| format!("{} ({})", it.id, it.name)));
                let listed = if listed.is_empty() { "there is none".into() } else { listed.join(", ") };
                Err(format!("a new disk needs one of the enabled storage policies: {listed}"))
            }
            Self::Enabled(_) | Self::Unknown => Ok(wanted),
        }
    }
}

impl Disk {
    /// The names in `iotune`, which are also the parameters that set them.
    pub const LIMITS: [&str; 13] = [
        "read_bytes_sec",
        "read_bytes_sec_max",
        "read_iops_sec",
        "read_iops_sec_max",
        "size_iops_sec",
        "total_bytes_sec",
        "total_bytes_sec_max",
        "total_iops_sec",
        "total_iops_sec_max",
        "write_bytes_sec",
        "write_bytes_sec_max",
        "write_iops_sec",
        "write_iops_sec_max",
    ];

    pub const IOPS: &str = "total_iops_sec";
    pub const BANDWIDTH: &str = "total_bytes_sec";
    /// No real disk has an id from here on.
    pub const STAND_IN_IDS: u64 = 1 << 62;

    /// Zero is no limit.
    pub fn limit(&self, name: &str) -> Option<u64> {
        self.iotune.get(name)?.as_u64().filter(|limit| *limit > 0)
    }

    /// Its limits on I/O.
    pub fn limits(&self) -> Map<String, Value> {
        let limit = |name: &str| Some((name.to_owned(), self.limit(name)?.into()));
        Self::LIMITS.into_iter().filter_map(limit).collect()
    }

    pub fn set_limits(&mut self, limits: &Map<String, Value>) {
        for (name, limit) in limits {
            if self.limit(name).unwrap_or(0) != *limit {
                self.iotune.insert(name.clone(), limit.clone());
            }
        }
    }

    /// The description of a data disk that a job makes for this compute.
    pub fn mark(compute: u64) -> String {
        format!("{MARK} for compute {compute}")
    }

    pub fn is_boot(&self) -> bool {
        self.kind == "B"
    }

    pub fn was_made_by_a_job(&self) -> bool {
        self.desc.starts_with(MARK)
    }

    /// A disk keeps its mark when it is attached to another compute, and so does its copy in a clone.
    pub fn was_made_for(&self, compute: u64) -> bool {
        self.desc == MARK || self.desc == Self::mark(compute)
    }
}
