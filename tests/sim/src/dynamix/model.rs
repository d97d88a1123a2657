//! What the controller holds, and how it shows it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::{
    Options,
    auth::Logins,
    computed,
    form::{Answer, refuse},
};

/// Stands wherever the platform returns a password, so that a test can look for leaks.
pub const PLANTED_SECRET: &str = "planted-dynamix-secret";

pub(super) const RESOURCE_GROUPS: [i64; 3] = [10, 11, 12];
/// Id, name, and least boot disk size in GB.
pub(super) const IMAGES: [(i64, &str, i64); 2] = [(1, "debian-12", 10), (2, "ubuntu-24.04", 10)];
/// Id, name and status.
pub(super) const POLICIES: [(i64, &str, &str); 3] =
    [(90, "standard", "ENABLED"), (91, "fast", "ENABLED"), (92, "retired", "DISABLED")];
pub(super) const CD_IMAGES: [i64; 2] = [50, 51];
pub(super) const NETWORKS: [(&str, i64); 6] =
    [("VINS", 20), ("VINS", 21), ("VINS", 22), ("EXTNET", 30), ("VFNIC", 40), ("DPDK", 41)];
pub(super) const PCI_DEVICES: [i64; 2] = [60, 61];
pub(super) const USERS: [&str; 3] = ["ops", "audit", "portal"];
const SPARE_DISKS: std::ops::Range<i64> = 70..84;

/// A `status` or a `techStatus`, such as `ENABLED`.
pub(super) type Status = &'static str;

pub(super) struct Cloud {
    pub options: Options,
    pub logins: Logins,
    pub computes: BTreeMap<i64, Compute>,
    pub disks: BTreeMap<i64, Disk>,
    pub last_id: i64,
    /// The resource groups to which the login has no access.
    pub closed_groups: Vec<i64>,
    /// Likewise the calls.
    pub closed_calls: Vec<String>,
    /// The status in which the next new compute is left, if not a good one.
    pub next_failure: Option<Status>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Compute {
    pub id: i64,
    pub name: String,
    pub desc: String,
    pub rg_id: i64,
    pub driver: String,
    pub cpus: i64,
    pub ram: i64,
    pub image_id: i64,
    pub userdata: Option<String>,
    #[serde(deserialize_with = "read_status")]
    pub status: Status,
    #[serde(deserialize_with = "read_status")]
    pub tech_status: Status,
    /// The `status` and `techStatus` that a transition gives way to, and when.
    #[serde(skip)]
    pub settles: Option<(Instant, Status, Status)>,
    pub disks: Vec<i64>,
    pub interfaces: Vec<Interface>,
    pub affinity_label: String,
    pub affinity_rules: Vec<Rule>,
    pub anti_affinity_rules: Vec<Rule>,
    pub custom_fields: Map<String, Value>,
    pub tags: BTreeMap<String, String>,
    pub forwards: Vec<Forward>,
    pub access: BTreeMap<String, String>,
    pub snapshots: Vec<Snapshot>,
    pub pci_devices: BTreeSet<i64>,
    pub pinned: bool,
    /// Empty until it is set.
    pub boot_order: Vec<String>,
    pub clone_reference: i64,
    pub created: i64,
    pub ignores_shutdown: bool,
    pub recent: Recent,
}

/// The fields that platform 4 added.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Recent {
    pub numa_affinity: String,
    pub cpupin: bool,
    pub hp_backed: bool,
    pub chipset: String,
    pub auto_start: bool,
    pub need_reboot: bool,
    pub cd_image_id: i64,
}

impl Default for Recent {
    fn default() -> Self {
        Self {
            numa_affinity: "none".into(),
            cpupin: false,
            hp_backed: false,
            chipset: "i440fx".into(),
            auto_start: false,
            need_reboot: false,
            cd_image_id: 0,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Disk {
    pub name: String,
    pub desc: String,
    pub boot: bool,
    pub shareable: bool,
    pub size: i64,
    /// The size that shows after the next start.
    pub next_size: Option<i64>,
    pub policy: Option<i64>,
    /// The limits in `iotune` that are not the default.
    pub limits: BTreeMap<String, i64>,
    pub sep_id: i64,
    pub pool: String,
    #[serde(deserialize_with = "read_status")]
    pub status: Status,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Interface {
    pub net_type: String,
    pub net_id: i64,
    pub address: String,
    pub mac: String,
    pub mtu: i64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Rule {
    pub topology: String,
    pub policy: String,
    pub mode: String,
    pub key: String,
    pub value: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Forward {
    pub id: i64,
    pub local_ip: String,
    pub local_port: i64,
    pub protocol: String,
    pub public_port_start: i64,
    pub public_port_end: i64,
    pub vm_id: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Snapshot {
    pub disks: Vec<i64>,
    pub guid: String,
    pub label: String,
    pub timestamp: i64,
}

impl Disk {
    pub fn new(name: &str, size: i64) -> Self {
        Self {
            name: name.into(),
            size,
            sep_id: 1,
            pool: "standard".into(),
            status: "CREATED",
            ..Self::default()
        }
    }
}

impl Compute {
    pub fn is_gone(&self) -> bool {
        matches!(self.status, "DELETED" | "DESTROYED")
    }

    pub fn is_stopped(&self) -> bool {
        self.tech_status == "STOPPED"
    }

    /// Shows `transitional` for `delay`, and `settled` from then on.
    pub fn pass_through(&mut self, transitional: &'static str, settled: &'static str, delay: Duration) {
        self.settles = Some((Instant::now() + delay, self.status, settled));
        self.tech_status = transitional;
    }
}

impl Cloud {
    pub fn new(options: Options) -> Self {
        let disks = SPARE_DISKS.map(|id| (id, Disk::new(&format!("spare-{id}"), 20))).collect();
        Self {
            options,
            logins: Logins::default(),
            computes: BTreeMap::new(),
            disks,
            last_id: 1000,
            closed_groups: Vec::new(),
            closed_calls: Vec::new(),
            next_failure: None,
        }
    }

    /// Ids are never used twice.
    pub fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    /// Ends the transitions whose time is up.
    pub fn advance(&mut self) {
        let now = Instant::now();
        for compute in self.computes.values_mut() {
            if let Some((_, status, tech_status)) = compute.settles.take_if(|(at, ..)| *at <= now) {
                (compute.status, compute.tech_status) = (status, tech_status);
            }
        }
    }

    pub fn compute(&self, id: i64) -> Answer<&Compute> {
        self.computes.get(&id).map_or_else(|| refuse(404, format!("Compute {id} not found")), Ok)
    }

    pub fn holder_of(&self, disk: i64) -> Option<i64> {
        self.computes.values().find(|compute| compute.disks.contains(&disk)).map(|compute| compute.id)
    }

    /// A compute as `compute/get` shows it.
    pub fn record(&self, compute: &Compute) -> Value {
        let image = IMAGES.iter().find(|(id, ..)| *id == compute.image_id);
        let disks: Vec<_> = compute.disks.iter().map(|id| self.disk_record(*id)).collect();
        let mut record = self.common_fields(compute);
        record["ACL"] = json!({"accountAcl": [], "computeAcl": acl(compute), "rgAcl": []});
        record["disks"] = disks.into();
        record["imageName"] = image.map_or("", |(_, name, _)| name).into();
        record["osUsers"] = json!([{"guid": "", "login": "user", "password": PLANTED_SECRET, "pubkey": ""}]);
        record["userdata"] =
            json!(compute.userdata.as_ref().and_then(|text| serde_json::from_str::<Value>(text).ok()));
        if !self.options.platform_3 {
            let newer = json!({"vncPasswd": PLANTED_SECRET, "numaNodeId": -1, "reservedNodeCpus": []});
            computed::extend(&mut record, [newer]);
        }
        computed::extend(&mut record, computed::of_compute());
        record
    }

    /// A compute as `compute/list` shows it.
    pub fn item(&self, compute: &Compute) -> Value {
        let mut item = self.common_fields(compute);
        item["acl"] = acl(compute);
        item["disks"] = compute.disks.iter().map(|id| json!({"id": id, "pciSlot": -1})).collect();
        item
    }

    pub fn disk_record(&self, id: i64) -> Value {
        let disk = &self.disks[&id];
        let mut record = json!({
            "id": id, "name": disk.name, "desc": disk.desc, "type": if disk.boot { "B" } else { "D" },
            "sizeMax": disk.size, "sizeUsed": 0.5, "sepId": disk.sep_id, "pool": disk.pool, "pciSlot": -1,
            "status": if self.holder_of(id).is_some() { "ASSIGNED" } else { disk.status },
            "shareable": disk.shareable,
            "techStatus": "ALLOCATED", "login": PLANTED_SECRET, "passwd": PLANTED_SECRET, "_ckey": PLANTED_SECRET,
        });
        computed::extend(&mut record, computed::of_disk());
        computed::extend(&mut record["iotune"], [json!(disk.limits)]);
        computed::extend(&mut record, disk.policy.map(|id| json!({"storage_policy_id": id})));
        record
    }

    pub fn interface_record(&self, nic: &Interface) -> Value {
        let mut record = json!({
            "netType": nic.net_type, "netId": nic.net_id, "ipAddress": nic.address, "mac": nic.mac,
            "netMask": 24, "defGw": format!("10.{}.0.1", nic.net_id), "enabled": true, "pciSlot": -1,
        });
        if !self.options.platform_3 {
            record["mtu"] = nic.mtu.into();
        }
        computed::extend(&mut record, computed::of_interface());
        record
    }

    fn common_fields(&self, compute: &Compute) -> Value {
        let boot_disk = compute.disks.iter().map(|id| &self.disks[id]).find(|disk| disk.boot);
        let interfaces: Vec<_> = compute.interfaces.iter().map(|nic| self.interface_record(nic)).collect();
        let mut fields = if self.options.platform_3 { json!({}) } else { json!(compute.recent) };
        let always = json!({
            "id": compute.id, "guid": compute.id, "name": compute.name, "desc": compute.desc,
            "accountId": 1, "rgId": compute.rg_id, "rgName": format!("group-{}", compute.rg_id),
            "arch": "X86_64", "driver": compute.driver, "cpus": compute.cpus, "ram": compute.ram,
            "imageId": compute.image_id, "bootdiskSize": boot_disk.map_or(0, |disk| disk.size),
            "status": compute.status, "techStatus": compute.tech_status,
            "lockStatus": if compute.settles.is_some() { "LOCKED" } else { "UNLOCKED" },
            "interfaces": interfaces, "affinityLabel": compute.affinity_label,
            "affinityRules": compute.affinity_rules, "antiAffinityRules": compute.anti_affinity_rules,
            "customFields": compute.custom_fields, "tags": compute.tags, "snapSets": compute.snapshots,
            "bootOrder": if compute.boot_order.is_empty() { json!(["hd", "cdrom"]) } else { json!(compute.boot_order) },
            "pinned": compute.pinned, "cloneReference": compute.clone_reference,
            "createdTime": compute.created, "statelessSepId": -1,
        });
        computed::extend(&mut fields, [always]);
        fields
    }
}

fn acl(compute: &Compute) -> Value {
    // `explicit` arrives both as a boolean and as a quoted one.
    let entry = |(position, (user, right))| {
        let explicit = if position % 2 == 0 { json!("true") } else { json!(true) };
        json!({"userGroupId": user, "right": right, "explicit": explicit, "type": "U", "status": "CONFIRMED"})
    };
    compute.access.iter().enumerate().map::<Value, _>(entry).collect()
}

/// The model's statuses are literals, so one that is read has to live as long.
fn read_status<'de, D: Deserializer<'de>>(from: D) -> Result<Status, D::Error> {
    Ok(String::deserialize(from)?.leak())
}
