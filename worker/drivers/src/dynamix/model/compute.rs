//! A compute as the platform shows it, as far as jobs go by it.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use vmjobs_schemas::{Power, Sensitive};

use super::disk::Disk;
use crate::dynamix::unverified;

/// How the description of a new compute starts. The job's marker follows.
pub const CREATED_BY: &str = "vmjobs job ";

/// A subject of digits is always an id.
pub fn as_id(subject: &str) -> Option<u64> {
    subject.bytes().all(|byte| byte.is_ascii_digit()).then(|| subject.parse().unwrap_or(u64::MAX))
}

/// What a list tells of a compute.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub id: u64,
    pub name: String,
    pub rg_id: u64,
    pub status: String,
    #[serde(default)]
    pub tech_status: String,
    #[serde(default)]
    pub lock_status: String,
    #[serde(default)]
    pub desc: String,
    #[serde(default)]
    pub created_time: u64,
    #[serde(default)]
    pub clone_reference: u64,
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    #[serde(default)]
    pub interfaces: Vec<Interface>,
}

/// All that is known of a compute.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Compute {
    #[serde(flatten)]
    pub summary: Summary,
    pub driver: String,
    pub cpus: u32,
    pub ram: u64,
    pub image_id: u64,
    pub disks: Vec<Disk>,
    pub affinity_label: String,
    pub affinity_rules: Vec<Rule>,
    pub anti_affinity_rules: Vec<Rule>,
    pub custom_fields: Map<String, Value>,
    pub snap_sets: Vec<Snapshot>,
    pub pinned: bool,
    /// Kinds of device: `hd`, `cdrom` and `network`.
    pub boot_order: Vec<String>,
    #[serde(rename = "ACL")]
    pub acl: Acl,
    /// Only ever compared with what a job asks for.
    #[serde(deserialize_with = "as_text")]
    pub userdata: Sensitive,
    #[serde(flatten)]
    pub recent: Recent,
    #[serde(skip)]
    pub forwards: Vec<Forward>,
    /// `None` if the platform will not list them.
    #[serde(skip)]
    pub pci_devices: Option<Vec<u64>>,
    /// For results.
    #[serde(skip)]
    pub details: Map<String, Value>,
}

/// Those of the [`unverified`] fields that the platform shows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recent(pub Map<String, Value>);

impl Recent {
    pub fn set_if_shown(&mut self, name: &str, value: impl Into<Value>) {
        if let Some(shown) = self.0.get_mut(name) {
            *shown = value.into();
        }
    }
}

impl<'de> Deserialize<'de> for Recent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = Map::deserialize(deserializer)?;
        fields.retain(|name, _| unverified::ALL.contains(&name.as_str()));
        Ok(Self(fields))
    }
}

/// User data may come back as the text that was sent, or parsed.
fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Sensitive, D::Error> {
    let value = Value::deserialize(deserializer)?;
    Ok(value.as_str().map_or_else(|| value.to_string().into(), Into::into))
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    pub net_type: String,
    pub net_id: u64,
    pub ip_address: String,
    pub mac: String,
    #[serde(flatten)]
    pub recent: Recent,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rule {
    pub topology: String,
    pub policy: String,
    pub mode: String,
    pub key: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub label: String,
    pub timestamp: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Acl {
    pub compute_acl: Vec<Grant>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Grant {
    pub user_group_id: String,
    pub right: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Forward {
    pub id: u64,
    pub local_ip: String,
    pub local_port: i64,
    pub protocol: String,
    pub public_port_start: i64,
    /// May be -1, for a single port.
    pub public_port_end: i64,
}

impl Forward {
    /// What makes two rules the same.
    pub fn ports(&self) -> (&str, i64, i64, i64) {
        (
            &self.protocol,
            self.public_port_start,
            self.public_port_end.max(self.public_port_start),
            self.local_port,
        )
    }
}

impl Interface {
    pub fn mtu(&self) -> Option<u16> {
        self.recent.0.get(unverified::MTU)?.as_u64()?.try_into().ok()
    }
}

impl Summary {
    pub fn is_in_bin(&self) -> bool {
        self.status == "DELETED"
    }

    pub fn is_destroyed(&self) -> bool {
        self.status == "DESTROYED"
    }

    /// Whether it is on its way from one state to another.
    pub fn is_in_transit(&self) -> bool {
        let is_passing =
            matches!(&*self.tech_status, "STARTING" | "STOPPING" | "PAUSING" | "MIGRATING" | "SCHEDULED");
        matches!(&*self.status, "REDEPLOYING" | "DELETING" | "DESTROYING" | "MIGRATING")
            || (is_passing && !self.has_failed())
    }

    /// Whatever it was doing, it will not finish.
    pub fn has_failed(&self) -> bool {
        self.status == "ERROR"
    }

    /// Why it takes no write for now.
    pub fn busy(&self) -> Option<String> {
        let Self { name, status, tech_status, .. } = self;
        if self.is_in_transit() {
            Some(format!("{name} is changing state ({status}, {tech_status})"))
        } else {
            (self.lock_status == "LOCKED" && !self.has_failed()).then(|| format!("{name} is locked"))
        }
    }

    pub fn is_disabled(&self) -> bool {
        self.status == "DISABLED"
    }

    pub fn power(&self) -> Power {
        match &*self.tech_status {
            "STARTED" => Power::Running,
            "STOPPED" | "DOWN" => Power::Stopped,
            "PAUSED" => Power::Paused,
            _ => Power::Unknown,
        }
    }

    /// Ids are presumed never to be used again. With the time of creation, it does not matter.
    pub fn uid(&self) -> String {
        format!("{}-{}", self.id, self.created_time)
    }

    /// The description, unless it is blank or only a job's mark.
    pub fn description(&self) -> &str {
        let is_mark =
            self.desc.strip_prefix(CREATED_BY).is_some_and(|rest| uuid::Uuid::try_parse(rest).is_ok());
        if is_mark || self.desc.trim().is_empty() { "" } else { &self.desc }
    }
}

impl Compute {
    pub fn boot_disk(&self) -> Option<&Disk> {
        self.disks.iter().find(|disk| disk.is_boot())
    }

    /// The boot disk's storage policy, where the platform shows one.
    pub fn storage_policy(&self) -> Option<u64> {
        self.boot_disk().map(|disk| disk.storage_policy_id).filter(|id| *id != 0)
    }

    pub fn data_disks(&self) -> impl Iterator<Item = &Disk> {
        let boot = self.boot_disk().map(|disk| disk.id);
        self.disks.iter().filter(move |disk| Some(disk.id) != boot)
    }

    pub fn rules(&self, anti: bool) -> &Vec<Rule> {
        if anti { &self.anti_affinity_rules } else { &self.affinity_rules }
    }

    pub fn has_snapshot(&self, label: &str) -> bool {
        self.snap_sets.iter().any(|snapshot| snapshot.label == label)
    }

    /// The image in the CD drive, 0 for none, or `None` if the platform does not show it.
    pub fn cd(&self) -> Option<u64> {
        self.recent.0.get(unverified::CD_IMAGE)?.as_u64()
    }

    pub fn is_on_platform_3(&self) -> bool {
        self.recent.0.is_empty()
    }

    pub fn needs_reboot(&self) -> Option<bool> {
        self.recent.0.get(unverified::NEED_REBOOT)?.as_bool()
    }
}
