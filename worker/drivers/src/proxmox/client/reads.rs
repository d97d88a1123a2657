//! Every question that the driver asks, other than about firewalls.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::{Method, header::DATE};
use serde_json::Value;
use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure, Sensitive, Size};

use super::{
    Client, Form, data, form,
    rows::{
        Guest, GuestFile, History, Interface, Node, NodeStorage, Scalar, Setting, Snapshot, Status, Storage,
        Task, Volume,
    },
};

const NONE: &Form = &Vec::new();

/// Which of a node's tasks to list. Times are the node's, in whole seconds.
#[derive(Default)]
pub struct TaskFilter {
    pub vmid: Option<u32>,
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// Leave out running tasks.
    pub ended: bool,
    pub skip: Option<u32>,
    pub limit: u32,
}

impl TaskFilter {
    /// More than a node's history holds.
    pub const ALL: u32 = 5000;

    /// All of one VM's tasks.
    pub fn of_vm(id: u32) -> Self {
        Self { vmid: Some(id), limit: Self::ALL, ..Self::default() }
    }
}

impl Client {
    pub async fn version(&self) -> Result<String, Fault> {
        let version: Value = self.get("version", &["version"], NONE).await?;
        Ok(version["version"].as_str().unwrap_or("of an unknown version").to_owned())
    }

    /// The fingerprint of the certificate authority that Proxmox makes for each cluster, and that its nodes share.
    pub async fn authority(&self) -> Result<Option<String>, Fault> {
        let path = ["nodes", "localhost", "certificates", "info"];
        let rows: Vec<Value> = self.get("certificates", &path, NONE).await?;
        let is_root =
            |row: &&Value| row["filename"].as_str().is_some_and(|it| it.ends_with("pve-root-ca.pem"));
        Ok(rows.iter().find(is_root).and_then(|row| row["fingerprint"].as_str()).map(String::from))
    }

    /// Privileges by path.
    pub async fn permissions(&self) -> Result<BTreeMap<String, BTreeMap<String, Value>>, Fault> {
        self.get("permissions", &["access", "permissions"], NONE).await
    }

    /// The privileges that the credential holds on any path.
    pub async fn privileges(&self) -> Result<BTreeSet<String>, Fault> {
        Ok(self.permissions().await?.into_values().flat_map(BTreeMap::into_keys).collect())
    }

    /// Whether the credential holds any of these privileges on any path.
    pub async fn holds_anywhere(&self, privileges: &[&str]) -> Result<bool, Fault> {
        let held = self.privileges().await?;
        Ok(privileges.iter().any(|privilege| held.contains(*privilege)))
    }

    /// Whether the listings have every VM, as far as the credential's privileges show.
    pub async fn sees_every_vm(&self) -> Result<bool, Fault> {
        self.holds_throughout("/vms", "VM.Audit").await
    }

    /// Whether a node's listing has all its bridges. Before version 8, nothing shows that.
    pub async fn sees_every_bridge(&self) -> Result<bool, Fault> {
        self.holds_throughout("/sdn", "SDN.Use").await
    }

    async fn holds_throughout(&self, root: &str, privilege: &str) -> Result<bool, Fault> {
        let (granted, below) = (self.permissions().await?, format!("{root}/"));
        // A privilege's value says whether it reaches the paths below.
        let reaches_all = granted.get(root).and_then(|held| held.get(privilege)).cloned().map(Scalar::from);
        let mut exceptions = granted.iter().filter(|(path, _)| path.starts_with(&below));
        Ok(reaches_all.is_some_and(|flag| flag.is_set())
            && exceptions.all(|(_, held)| held.contains_key(privilege)))
    }

    pub async fn nodes(&self) -> Result<Vec<Node>, Fault> {
        self.get("nodes", &["nodes"], NONE).await
    }

    /// Ids, nodes and tags here are fresh. Names and states are statistics, up to minutes old.
    pub async fn cluster_guests(&self) -> Result<Vec<Guest>, Fault> {
        self.get("list", &["cluster", "resources"], &form([("type", Some("vm".into()))])).await
    }

    /// Names here come from the configuration files.
    pub async fn node_vms(&self, node: &str) -> Result<Vec<Guest>, Fault> {
        self.get("list_node", &["nodes", node, "qemu"], NONE).await
    }

    pub async fn storages(&self) -> Result<Vec<Storage>, Fault> {
        self.get("storages", &["cluster", "resources"], &form([("type", Some("storage".into()))])).await
    }

    /// The node's bridges and SDN vnets that we may see.
    pub async fn bridges(&self, node: &str) -> Result<Vec<String>, Fault> {
        let query = form([("type", Some("any_bridge".into()))]);
        Ok(column(self.get("bridges", &["nodes", node, "network"], &query).await?, "iface"))
    }

    /// The MTU of each of the node's own bridges. That of a vnet is its zone's, which no node lists.
    pub async fn bridge_mtus(&self, node: &str) -> Result<BTreeMap<String, u32>, Fault> {
        let all: Vec<Interface> = self.get("bridges", &["nodes", node, "network"], NONE).await?;
        let bridges = all.iter().filter(|it| matches!(it.r#type.as_str(), "bridge" | "OVSBridge"));
        Ok(bridges.filter_map(|bridge| Some((bridge.iface.clone(), bridge.mtu_among(&all)?))).collect())
    }

    /// The ids of a storage's volumes of one kind, such as `iso`, as far as we may see them.
    pub async fn files(&self, node: &str, storage: &str, kind: &str) -> Result<Vec<String>, Fault> {
        let (path, query) =
            (["nodes", node, "storage", storage, "content"], form([("content", Some(kind.into()))]));
        Ok(column(self.get("volumes", &path, &query).await?, "volid"))
    }

    /// The storages that take disks on the node. Unlike the cluster's listing, it has all that we may allocate in.
    pub async fn disk_storages(&self, node: &str) -> Result<Vec<NodeStorage>, Fault> {
        let set = || Some("1".to_owned());
        let query = form([("content", Some("images".into())), ("enabled", set()), ("format", set())]);
        self.get("storages", &["nodes", node, "storage"], &query).await
    }

    /// The CPU models of the node's own architecture, with the custom ones that we may see.
    pub async fn cpu_models(&self, node: &str) -> Result<Vec<String>, Fault> {
        Ok(column(
            self.get("cpu_models", &["nodes", node, "capabilities", "qemu", "cpu"], NONE).await?,
            "name",
        ))
    }

    /// The flags that a VM may turn on or off. Releases before 9 do not list them.
    pub async fn cpu_flags(&self, node: &str) -> Result<Vec<String>, Fault> {
        let path = ["nodes", node, "capabilities", "qemu", "cpu-flags"];
        Ok(column(self.get("cpu_flags", &path, NONE).await?, "name"))
    }

    /// Fails with `not_found` if there is no such pool. Its VMs are not asked for, since they may be thousands.
    pub async fn find_pool(&self, pool: &str) -> Result<(), Fault> {
        let query = form([("poolid", Some(pool.into())), ("type", Some("storage".into()))]);
        self.get::<Value>("pool", &["pools"], &query).await.map(drop)
    }

    /// Whether the storage of each of the VM's disks can snapshot it.
    pub async fn can_snapshot(&self, node: &str, id: u32) -> Result<bool, Fault> {
        let path = ["nodes", node, "qemu", &id.to_string(), "feature"];
        let reply: Value = self.get("feature", &path, &form([("feature", Some("snapshot".into()))])).await?;
        Ok(Scalar::from(reply["hasFeature"].clone()).is_set())
    }

    pub async fn volumes(&self, node: &str, storage: &str) -> Result<Vec<Volume>, Fault> {
        self.get("volumes", &["nodes", node, "storage", storage, "content"], NONE).await
    }

    /// Those of one id, or all, as far as we may see them.
    pub async fn backups(&self, node: &str, storage: &str, id: Option<u32>) -> Result<Vec<Volume>, Fault> {
        let query = form([("content", Some("backup".into())), ("vmid", id.map(|id| id.to_string()))]);
        self.get("backups", &["nodes", node, "storage", storage, "content"], &query).await
    }

    /// The configuration file in a backup.
    pub async fn backup_config(&self, node: &str, volume: &str) -> Result<String, Fault> {
        self.get(
            "backup_config",
            &["nodes", node, "vzdump", "extractconfig"],
            &form([("volume", Some(volume.into()))]),
        )
        .await
    }

    /// The size that the storage gives a volume, which is the one that a resize goes by.
    pub async fn volume_size(&self, node: &str, storage: &str, volume: &str) -> Result<Option<Size>, Fault> {
        let info: Value =
            self.get("volume", &["nodes", node, "storage", storage, "content", volume], NONE).await?;
        Ok(Scalar::from(info["size"].clone()).number().filter(|bytes| *bytes > 0).map(Size::from_bytes))
    }

    /// The lowest free id. Nothing is reserved.
    pub async fn next_id(&self) -> Result<Option<u32>, Fault> {
        Ok(self.get::<Scalar>("next_id", &["cluster", "nextid"], NONE).await?.number())
    }

    /// Unlike the listing, this also knows of guests that we may not see.
    pub async fn is_free(&self, id: u32) -> Result<bool, Fault> {
        match self
            .get::<Scalar>("next_id", &["cluster", "nextid"], &form([("vmid", Some(id.to_string()))]))
            .await
        {
            Err(Fault::Permanent(failure)) if failure.message.contains("already exists") => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    pub async fn settings(&self, node: &str, id: u32) -> Result<Vec<Setting>, Fault> {
        self.of_vm("read", node, id, &["pending"]).await
    }

    /// The cloud-init keys, against the image that the guest was started with.
    pub async fn cloud_init(&self, node: &str, id: u32) -> Result<Vec<Setting>, Fault> {
        self.of_vm("cloud_init", node, id, &["cloudinit"]).await
    }

    /// The user data that Proxmox generates from the configuration in force.
    pub async fn user_data(&self, node: &str, id: u32) -> Result<Sensitive, Fault> {
        let path = ["nodes", node, "qemu", &id.to_string(), "cloudinit", "dump"];
        Ok(self.get::<String>("user_data", &path, &form([("type", Some("user".into()))])).await?.into())
    }

    pub async fn status(&self, node: &str, id: u32) -> Result<Status, Fault> {
        self.of_vm("status", node, id, &["status", "current"]).await
    }

    /// Oldest first.
    pub async fn snapshots(&self, node: &str, id: u32) -> Result<Vec<Snapshot>, Fault> {
        let mut snapshots: Vec<Snapshot> = self.of_vm("snapshots", node, id, &["snapshot"]).await?;
        snapshots.retain(|snapshot| snapshot.name != "current");
        // Times are whole seconds; within one, a child is newer than its parent.
        let parents: BTreeMap<_, _> =
            snapshots.iter().filter_map(|row| Some((row.name.clone(), row.parent.0.clone()?))).collect();
        let depth = |name| {
            std::iter::successors(parents.get(name), |name| parents.get(*name)).take(parents.len()).count()
        };
        let order: BTreeMap<_, _> = parents.keys().map(|name| (name, depth(name))).collect();
        snapshots.sort_by_cached_key(|row| (row.snaptime.number::<i64>(), order.get(&row.name).copied()));
        Ok(snapshots)
    }

    pub async fn snapshot_config(
        &self,
        node: &str,
        id: u32,
        name: &str,
    ) -> Result<BTreeMap<String, String>, Fault> {
        let keys: BTreeMap<String, Scalar> =
            self.of_vm("snapshots", node, id, &["snapshot", name, "config"]).await?;
        Ok(keys.into_iter().filter_map(|(key, value)| Some((key, value.0?))).collect())
    }

    /// Every address that the guest agent reports.
    pub async fn agent_addresses(&self, node: &str, id: u32) -> Result<Vec<IpAddr>, Fault> {
        let reply: Value = self.of_vm("addresses", node, id, &["agent", "network-get-interfaces"]).await?;
        let nics = reply["result"].as_array().into_iter().flatten();
        let addresses = nics.filter_map(|nic| nic["ip-addresses"].as_array()).flatten();
        Ok(addresses.filter_map(|address| address["ip-address"].as_str()?.parse().ok()).collect())
    }

    /// `None` if the guest has no such file.
    pub async fn guest_file(&self, node: &str, id: u32, file: &str) -> Result<Option<String>, Fault> {
        let path = ["nodes", node, "qemu", &id.to_string(), "agent", "file-read"];
        let is_absent =
            |why: &str| why.contains("No such file or directory") || why.contains("Not a directory");
        match self.get::<GuestFile>("guest_file", &path, &form([("file", Some(file.into()))])).await {
            Ok(read) if read.truncated.is_set() => {
                Err(Failure::new(Code::InvalidState, format_args!("the guest's {file} is too large")).into())
            }
            Err(Fault::Permanent(failure)) if is_absent(&failure.message) => Ok(None),
            answer => answer.map(|read| Some(read.content)),
        }
    }

    pub async fn tasks(&self, node: &str, filter: TaskFilter) -> Result<Vec<Task>, Fault> {
        Ok(self.history(node, filter).await?.tasks)
    }

    pub async fn history(&self, node: &str, filter: TaskFilter) -> Result<History, Fault> {
        let query = form([
            ("source", Some(if filter.ended { "archive" } else { "all" }.into())),
            ("vmid", filter.vmid.map(|id| id.to_string())),
            ("since", filter.since.map(|time| time.to_string())),
            ("until", filter.until.map(|time| time.to_string())),
            ("start", filter.skip.map(|count| count.to_string())),
            ("limit", Some(filter.limit.to_string())),
        ]);
        let reply = self.call("tasks", Method::GET, &["nodes", node, "tasks"], &query).await?;
        let date = reply.headers.get(DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        let tasks = data::<Vec<Value>>(&reply)?.iter().filter_map(Task::listed).collect();
        Ok(History { tasks, now: date.map(|date| date.as_second()) })
    }

    /// `None` while the task runs.
    pub async fn exit_status(&self, task: &Task) -> Result<Option<String>, Fault> {
        let status: Value =
            self.get("task", &["nodes", &task.node, "tasks", &task.upid, "status"], NONE).await?;
        Ok(status["exitstatus"].as_str().filter(|_| status["status"] == "stopped").map(String::from))
    }

    pub async fn task_log(&self, task: &Task, lines: u32) -> Result<Vec<String>, Fault> {
        let path = ["nodes", &task.node, "tasks", &task.upid, "log"];
        let rows: Vec<Value> =
            self.get("task_log", &path, &form([("limit", Some(lines.to_string()))])).await?;
        Ok(column(rows, "t"))
    }

    pub(super) async fn of_vm<T: serde::de::DeserializeOwned>(
        &self,
        operation: &'static str,
        node: &str,
        id: u32,
        tail: &[&str],
    ) -> Result<T, Fault> {
        self.get(operation, &[&["nodes", node, "qemu", &id.to_string()], tail].concat(), NONE).await
    }
}

fn column(rows: Vec<Value>, name: &str) -> Vec<String> {
    rows.iter().filter_map(|row| row[name].as_str().map(String::from)).collect()
}
