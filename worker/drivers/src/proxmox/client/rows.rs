//! What replies hold. Any scalar may come as a string or as a number, depending on the release.

use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value;
use vmjobs_schemas::Usage;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Value")]
pub struct Scalar(pub Option<String>);

impl From<Value> for Scalar {
    fn from(value: Value) -> Self {
        Self(match value {
            Value::String(text) => Some(text),
            Value::Number(number) => Some(number.to_string()),
            Value::Bool(flag) => Some(u8::from(flag).to_string()),
            _ => None,
        })
    }
}

impl Scalar {
    pub fn text(&self) -> Option<&str> {
        self.0.as_deref()
    }

    pub fn number<T: FromStr>(&self) -> Option<T> {
        self.text()?.parse().ok()
    }

    pub fn is_set(&self) -> bool {
        !matches!(self.text(), None | Some("" | "0"))
    }
}

/// A VM or container, in the cluster's listing or in a node's.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Guest {
    pub r#type: String,
    pub vmid: Scalar,
    pub node: String,
    pub name: Scalar,
    pub status: Scalar,
    pub template: Scalar,
    pub tags: Scalar,
    pub maxmem: Scalar,
    #[serde(alias = "maxcpu")]
    pub cpus: Scalar,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub node: String,
    pub status: String,
    mem: Scalar,
    maxmem: Scalar,
    maxcpu: Scalar,
}

impl Node {
    pub fn is_online(&self) -> bool {
        self.status == "online"
    }

    /// Not the opposite of online: a node's status may also be unknown.
    pub fn is_offline(&self) -> bool {
        self.status == "offline"
    }

    /// Without `Sys.Audit` the figures are left out, and every node looks full.
    pub fn free_memory(&self) -> u64 {
        self.maxmem.number::<u64>().unwrap_or(0).saturating_sub(self.mem.number().unwrap_or(0))
    }

    pub fn memory(&self) -> Option<u64> {
        self.maxmem.number().filter(|bytes| *bytes > 0)
    }

    pub fn processors(&self) -> Option<u64> {
        self.maxcpu.number().filter(|count| *count > 0)
    }
}

/// One of a node's network interfaces, as it is configured.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Interface {
    pub iface: String,
    pub r#type: String,
    mtu: Scalar,
    bridge_ports: Scalar,
    ovs_ports: Scalar,
    slaves: Scalar,
    #[serde(rename = "vlan-raw-device")]
    parent: Scalar,
}

impl Interface {
    const USUAL_MTU: u32 = 1500;
    /// A bridge on a VLAN on a bond of NICs.
    const MOST_LAYERS: usize = 4;

    /// The most that its MTU can be: with none of its own, it may take that of what it is built on. `None` if one of
    /// those is not listed.
    pub fn mtu_among(&self, all: &[Self]) -> Option<u32> {
        let (mut layer, mut most) = (vec![self], 0);
        for _ in 0..Self::MOST_LAYERS {
            let mut below = Vec::new();
            for interface in layer {
                let lists =
                    [&interface.bridge_ports, &interface.ovs_ports, &interface.slaves, &interface.parent];
                let mut names: Vec<_> =
                    lists.into_iter().filter_map(Scalar::text).flat_map(str::split_whitespace).collect();
                names.extend(interface.iface.rsplit_once('.').map(|(parent, _)| parent));
                names.retain(|name| *name != "none");
                match interface.mtu.number() {
                    Some(mtu) => most = most.max(mtu),
                    None if names.is_empty() => most = most.max(Self::USUAL_MTU),
                    None => {
                        let named = |name: &str| all.iter().find(|it| it.iface == name);
                        for name in names {
                            // A port such as `eno1.20` needs no entry of its own.
                            below.push(named(name).or_else(|| named(name.rsplit_once('.')?.0))?);
                        }
                    }
                }
            }
            layer = below;
        }
        layer.is_empty().then_some(most)
    }
}

/// One storage, as one node has it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub storage: String,
    pub node: String,
    pub shared: Scalar,
    pub plugintype: String,
    content: String,
    disk: Scalar,
    maxdisk: Scalar,
}

impl Storage {
    /// Whether it is set up for this kind of content, such as `backup`.
    pub fn takes(&self, kind: &str) -> bool {
        self.content.split(',').any(|taken| taken == kind)
    }

    pub fn size(&self) -> Option<u64> {
        self.maxdisk.number().filter(|bytes| *bytes > 0)
    }

    /// As the node last reported it.
    pub fn free(&self) -> Option<u64> {
        Some(self.size()?.saturating_sub(self.disk.number()?))
    }
}

/// A storage that takes disks, as its node shows it now.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeStorage {
    pub storage: String,
    pub r#type: String,
    /// The formats as an object's keys, and then the default one.
    format: Value,
    total: Scalar,
    avail: Scalar,
}

impl NodeStorage {
    pub fn formats(&self) -> Vec<String> {
        self.format[0].as_object().into_iter().flat_map(|formats| formats.keys().cloned()).collect()
    }

    /// A storage that is not active, or keeps no account, has zeros for all its figures.
    pub fn free(&self) -> Option<u64> {
        self.avail.number().filter(|_| self.total.is_set())
    }
}

/// One entry of a storage's content.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub volid: String,
    pub content: String,
    pub vmid: Scalar,
    pub size: Scalar,
    pub ctime: Scalar,
    pub notes: Scalar,
    pub protected: Scalar,
    /// Only a backup server has one.
    pub verification: Value,
}

/// A file in a guest.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct GuestFile {
    /// One character for each byte.
    pub content: String,
    pub truncated: Scalar,
}

/// One configuration key: what is in force, and what is staged.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Setting {
    pub key: String,
    pub value: Scalar,
    pub pending: Scalar,
    pub delete: Scalar,
}

impl Setting {
    pub fn is_staged(&self) -> bool {
        self.pending.0.is_some() || self.delete.is_set()
    }
}

#[derive(Debug, Deserialize)]
pub struct Status {
    pub status: String,
    pub qmpstatus: Option<String>,
    #[serde(default)]
    pub pid: Scalar,
    #[serde(default)]
    pub uptime: Scalar,
    #[serde(default)]
    pub ha: HighAvailability,
    #[serde(flatten)]
    counters: Counters,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Counters {
    /// From 0 to 1.
    cpu: Scalar,
    mem: Scalar,
    diskread: Scalar,
    diskwrite: Scalar,
    netin: Scalar,
    netout: Scalar,
}

impl Status {
    pub fn usage(&self) -> Usage {
        let Counters { cpu, mem, diskread, diskwrite, netin, netout } = &self.counters;
        Usage {
            cpu_percent: cpu.number().map(|share: f64| (share * 100.0).round() as u32),
            cpu_seconds: None,
            memory_bytes: mem.number(),
            disk_read_bytes: diskread.number(),
            disk_written_bytes: diskwrite.number(),
            network_received_bytes: netin.number(),
            network_sent_bytes: netout.number(),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct HighAvailability {
    pub managed: Scalar,
    pub state: Scalar,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub name: String,
    pub description: Scalar,
    pub parent: Scalar,
    pub snaptime: Scalar,
    /// Set while it is being made or removed.
    pub snapstate: Scalar,
}

/// A task, as its id describes it. The list's other fields spell the user in two ways.
#[derive(Clone, Debug)]
pub struct Task {
    pub upid: String,
    pub node: String,
    pub started: i64,
    pub kind: String,
    pub user: String,
    /// When it ended and its exit status, where a list gave them.
    pub end: Option<(i64, String)>,
}

/// Some of a node's tasks, latest first.
pub struct History {
    pub tasks: Vec<Task>,
    /// The cluster's time as they were listed.
    pub now: Option<i64>,
}

impl Task {
    pub fn is_success(exit: &str) -> bool {
        exit == "OK" || exit.starts_with("WARNINGS: ")
    }

    pub fn parse(upid: &str) -> Option<Self> {
        let ["UPID", node, _pid, _pstart, started, kind, _id, user, ..] =
            upid.split(':').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let started = i64::from_str_radix(started, 16).ok()?;
        let [upid, node, kind, user] = [upid, node, kind, user].map(String::from);
        Some(Self { upid, node, started, kind, user, end: None })
    }

    pub(super) fn listed(row: &Value) -> Option<Self> {
        let ended = Scalar::from(row["endtime"].clone()).number();
        let end = ended.zip(row["status"].as_str().map(String::from));
        Some(Self { end, ..Self::parse(row["upid"].as_str()?)? })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bridge_with_no_mtu_may_have_that_of_its_ports() {
        let all = json!([
            {"iface": "eno1"}, {"iface": "eno2"}, {"iface": "bond0", "slaves": "eno2", "mtu": "9000"},
            {"iface": "vlan7", "vlan-raw-device": "bond0"},
        ]);
        let all = Vec::<Interface>::deserialize(all).unwrap();
        for (bridge, expected) in [
            (json!({"bridge_ports": ""}), Some(1500)),
            (json!({"bridge_ports": "eno1"}), Some(1500)),
            (json!({"bridge_ports": "bond0", "mtu": 1400}), Some(1400)),
            (json!({"bridge_ports": "bond0.20"}), Some(9000)),
            (json!({"bridge_ports": "vlan7"}), Some(9000)),
            (json!({"bridge_ports": "elsewhere"}), None),
        ] {
            assert_eq!(Interface::deserialize(&bridge).unwrap().mtu_among(&all), expected, "{bridge}");
        }
    }
}
