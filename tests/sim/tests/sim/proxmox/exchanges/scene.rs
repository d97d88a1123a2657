//! What the recording leaves out: the host, who made each call, and what happened between two exchanges.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_sim::{
    HeldTask,
    proxmox::{CLOUD_IMAGE, Guest, Options, Power, ROOT_TOKEN, StorageKind, StorageSetup, TOKEN},
};

use super::super::{Lab, Reply, until};

const MIB: u64 = 1 << 20;
const WORKER: &str = "jobs@pve!worker";
const TEAM: &str = "team@pve!worker";
const TEAM_TOKEN: &str = "team@pve!worker=secret";
/// The lines whose reply a VM was seeded from.
const SEEDS: [usize; 5] = [66, 202, 318, 424, 504];
/// The lines that start a task which failed for a cause outside Proxmox. The next line has its exit status.
const DOOMED: [usize; 4] = [291, 308, 311, 536];
/// This read fell between a VM's exit and the applying of its staged cores, which are one moment in the simulator.
const JUST_EXITED: usize = 418;

pub struct Scene<'a> {
    pub lab: Lab,
    recording: &'a [Value],
    /// Tasks that the recording shows unfinished.
    held: Vec<HeldTask>,
}

impl<'a> Scene<'a> {
    pub async fn new(recording: &'a [Value]) -> Self {
        let (lock_timeout, ha_delay) = (Duration::from_millis(20), Duration::ZERO);
        let lab =
            Lab::with(Options { empty: true, nodes: 1, lock_timeout, ha_delay, ..Options::default() }).await;
        let (node, disk) = (&recording[2]["body"]["data"][0], &recording[5]["body"]["data"][0]["maxdisk"]);
        lab.set_node_cpus("pve1", 2);
        lab.set_node_memory("pve1", node["maxmem"].as_u64().unwrap(), 0);
        lab.remove_bridge("pve1", "vnet0");
        ["ceph", "local-lvm"].iter().for_each(|name| lab.remove_storage(name));
        for (name, content) in
            [("local", "backup,images,import,iso,snippets"), ("files", "images"), ("qcow", "images")]
        {
            let (capacity, content) = (disk.as_u64(), Some(content));
            lab.add_storage(name, StorageKind::Directory);
            lab.set_storage(
                name,
                StorageSetup { capacity, content, prefers_qcow2: name == "qcow", node: None },
            );
        }
        lab.set_volume("pve1", CLOUD_IMAGE, None);
        lab.set_volume("pve1", "local:import/tiny.qcow2", Some(64 * MIB));

        let role = recording[1]["body"]["data"]["/"].as_object().unwrap();
        let role: Vec<_> = role.keys().map(String::as_str).collect();
        lab.set_privileges(WORKER, "/", &role);
        lab.add_account("root@pam", "REDACTED");
        lab.add_account(TEAM, "secret");
        lab.set_privileges(TEAM, "/", &[]);
        Self { lab, recording, held: Vec::new() }
    }

    pub fn is_arranged(&self, line: usize) -> bool {
        SEEDS.contains(&line) || DOOMED.contains(&(line - 1)) || line == JUST_EXITED
    }

    /// Sends a request as whoever sent the one in this line.
    pub async fn send(&self, line: usize, method: &str, path: &str, params: Value) -> Reply {
        let token = match line {
            141 | 144 => return self.send_as_root(method, path, params).await,
            226 | 227 | 254 | 258 | 259 | 265 | 294 | 395 | 398 | 399 => ROOT_TOKEN,
            233 | 235..=249 | 521 => TEAM_TOKEN,
            234 => "jobs@pve!worker=wrong",
            _ => TOKEN,
        };
        let request =
            self.lab.anonymous(method, path).header("authorization", format!("PVEAPIToken={token}"));
        Reply::to(if matches!(method, "GET" | "DELETE") {
            request.query(&params)
        } else {
            request.form(&params)
        })
        .await
    }

    async fn send_as_root(&self, method: &str, path: &str, params: Value) -> Reply {
        let login = self.lab.anonymous("POST", "/access/ticket").form(&self.recording[3]["params"]);
        let login = Reply::to(login).await.data();
        let text = |field: &str| login[field].as_str().unwrap();
        let request =
            self.lab.anonymous(method, path).header("cookie", format!("PVEAuthCookie={}", text("ticket")));
        Reply::to(request.header("CSRFPreventionToken", text("CSRFPreventionToken")).form(&params)).await
    }

    /// Brings the cluster to where it was just before this line.
    pub async fn arrange(&mut self, line: usize) {
        match line {
            11 => self.hold(&["qmcreate"]),
            184 | 216 | 223 | 270 => self.start_before_the_cleanup(130).await,
            408 => self.hold(&["qmstart", "ha:acted"]),
            415 => self.hold(&["ha:acted", "qmshutdown"]),
            418 => drop(self.held.pop()),
            13 | 188 | 218 | 225 | 272 | 411 | 419 => self.held.clear(),
            _ => {}
        }
        match line {
            411 | 458 | 464 => self.await_power(180, Power::Running).await,
            418 | 466 => self.await_power(180, Power::Stopped).await,
            // The task that the lock keeps waiting has to give up first.
            185 | 187 => self.await_tasks().await,
            _ if self.held.is_empty() => self.await_tasks().await,
            _ => {}
        }
        if DOOMED.contains(&line) {
            let exit = self.recording[line]["body"]["data"]["exitstatus"].as_str().unwrap();
            self.lab.controls.tasks.hold_next().fail(exit.trim_start_matches("clone failed: "));
        }
        self.change_by_hand(line).await;
    }

    async fn change_by_hand(&self, line: usize) {
        let lab = &self.lab;
        let set = |id, values: &[(&str, &str)]| {
            values.iter().for_each(|(key, value)| lab.set_config(id, key, Some(value)))
        };
        let add = |id: u32, more: &str| {
            lab.add_vm(
                id,
                "pve1",
                &format!("boot: order=scsi0\nscsi0: qcow:{id}/vm-{id}-disk-0.qcow2,size=8M\n{more}"),
            );
        };
        let deaf = Guest { ignores_shutdown: true, ..Guest::default() };
        match line {
            27 => lab.set_guest(100, Guest { agent_down: true, ..Guest::default() }),
            28 => lab
                .set_guest(100, Guest { addresses: Some(vec![[192, 0, 2, 77].into()]), ..Guest::default() }),
            66 => self.seed(9000, 66, &[]),
            79 => self.run("100/snapshot", json!({"snapname": "s1"})).await,
            // Its end was not recorded, and the disk did not grow.
            92 => lab.controls.tasks.hold_next_of("resize").fail("unknown"),
            141 => {
                self.run("9000/clone", json!({"newid": 122, "full": 1})).await;
                lab.set_config(122, "protection", None);
            }
            167 => lab.set_guest(130, deaf),
            202 => self.seed(140, 202, &[]),
            207 => lab.set_config(140, "lock", None),
            235 => {
                let role = Vec::from_iter(
                    self.recording[1]["body"]["data"]["/"].as_object().unwrap().keys().map(String::as_str),
                );
                ["/pool/team", "/storage/qcow", "/sdn"]
                    .iter()
                    .for_each(|path| lab.set_privileges(TEAM, path, &role));
                lab.add_vm(9001, "pve1", "template: 1\nscsi0: qcow:9001/base-9001-disk-0.qcow2,size=64M\n");
                lab.set_pool(9001, "team");
            }
            290 => {
                for image in ["iso/cloud.img", "iso/tiny.iso", "import/bad.qcow2", "import/tiny.raw"] {
                    lab.set_volume("pve1", &format!("local:{image}"), Some(64 * MIB));
                }
            }
            315 => {
                self.seed(170, 318, &["unused0", "scsi1"]);
                lab.set_volume("pve1", "qcow:170/vm-170-disk-1.qcow2", Some(8 * MIB));
                set(170, &[("scsi1", "qcow:170/vm-170-disk-1.qcow2,size=8M")]);
            }
            // This follows from handing a disk to another VM, which is not served.
            331 => {
                set(150, &[("scsi3", "qcow:150/vm-150-disk-0.qcow2,size=8M")]);
                set(
                    170,
                    &[
                        ("scsi1", "qcow:170/vm-170-disk-3.qcow2,size=8M"),
                        ("unused1", "qcow:170/vm-170-disk-4.qcow2"),
                    ],
                );
            }
            399 => lab.set_pool(170, "team/sub"),
            407 => {
                add(180, "name: h1\nmemory: 64\n");
                lab.set_ha(180, true);
            }
            JUST_EXITED => lab.set_config(180, "cores", None),
            419 => set(180, &[("cores", "2")]),
            421 => self.seed(170, 424, &["bios", "machine", "efidisk0", "tpmstate0"]),
            437 => lab.set_power(170, Power::Running),
            471 => set(
                100,
                &[("memory", "1024"), ("cores", "2"), ("numa", "1"), ("hotplug", "network,disk,memory,cpu")],
            ),
            487 => {
                let config = self.recording[503]["body"]["data"].as_str().unwrap();
                lab.add_vm(175, "pve1", config);
            }
            490 => {
                let role =
                    self.recording[1]["body"]["data"]["/"].as_object().unwrap().keys().map(String::as_str);
                lab.set_privileges(WORKER, "/", &Vec::from_iter(role.chain(["VM.Backup"])));
            }
            521 => lab.set_privileges(TEAM, "/sdn", &[]),
            522 => {
                add(161, "name: q2\n");
                lab.set_guest(161, deaf);
                lab.set_power(161, Power::Running);
            }
            540 => {
                set(100, &[("net0", "virtio=BC:24:11:00:00:01,bridge=vmbr0")]);
                lab.set_power(100, Power::Running);
            }
            _ => {}
        }
    }

    /// Makes a VM that was made outside the recording, from the reply in this line.
    fn seed(&self, id: u32, line: usize, without: &[&str]) {
        let values: Vec<(&str, &Value)> = match &self.recording[line - 1]["body"]["data"] {
            Value::Array(rows) => {
                rows.iter().map(|row| (row["key"].as_str().unwrap(), &row["value"])).collect()
            }
            config => config.as_object().unwrap().iter().map(|(key, value)| (key.as_str(), value)).collect(),
        };
        let kept = values.into_iter().filter(|(key, _)| *key != "digest" && !without.contains(key));
        let entry = |(key, value): (&str, &Value)| {
            format!("{key}: {}\n", value.as_str().map_or(value.to_string(), String::from))
        };
        self.lab.add_vm(id, "pve1", &kept.map(entry).collect::<String>());
    }

    /// The recorded restarts were quicker than the node, whose cleanup then held the VM's lock.
    async fn start_before_the_cleanup(&mut self, id: u32) {
        let cleanup = self.lab.controls.tasks.hold_next_of("cleanup");
        self.run(&format!("{id}/status/stop"), json!({})).await;
        self.run(&format!("{id}/status/start"), json!({})).await;
        self.hold(&["cleanup:locked"]);
        cleanup.finish();
        self.held[0].started().await;
    }

    async fn run(&self, call: &str, params: Value) {
        assert_eq!(self.lab.run("/nodes/pve1/qemu", call, params).await, "OK", "{call}");
    }

    fn hold(&mut self, kinds: &[&str]) {
        self.held.extend(kinds.iter().map(|kind| self.lab.controls.tasks.hold_next_of(kind)));
    }

    async fn await_tasks(&self) {
        until(async || (self.lab.running_tasks() == 0).then_some(())).await;
    }

    async fn await_power(&self, id: u32, power: Power) {
        until(async || (self.lab.vm(id)?.power == power).then_some(())).await;
        self.await_tasks().await;
    }
}
