//! The portable suite on Compute Engine, judged on the project's instances, disks and snapshots.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use vmjobs_engine::Platform;
use vmjobs_schemas::{Power, ThingKind};
use vmjobs_tests::conformance::World;

use super::world::{Cloud, DEBIAN, UBUNTU, VM};
use crate::portable::{Adapter, Profile, Raw, Wire, Wish, fewer_cores, mib, suite, take, text, wish};

suite!(vms of Instance);

const ADDRESS: &str = "203.0.113.1";

struct Instance {
    cloud: Cloud,
    driver: Arc<dyn Platform>,
}

impl Adapter for Instance {
    const PROFILE: Profile = Profile {
        pools: false,
        costly: false,
        lacks: &["migrate"],
        traceless: &["reset"],
        chosen: &[".network_ip", ".source"],
        open_snapshots: true,
        boot_disk: "boot",
        data_disk: "data",
        spare_disks: &["logs", "cache", "spool"],
        disk_step_mib: 1024,
        image: UBUNTU,
    };

    async fn arrange(rng: &mut Rng, power: Power) -> Self {
        let mut disks = vec![json!({
            "boot": true, "autoDelete": rng.u8(..4) > 0, "initializeParams": {"sourceImage": DEBIAN, "diskType": "pd-ssd"},
        })];
        let more_disks = [
            json!({"deviceName": "data", "autoDelete": rng.bool(), "interface": "NVME", "initializeParams": {"diskSizeGb": "20"}}),
            json!({"deviceName": "reference", "mode": "READ_ONLY", "initializeParams": {"diskSizeGb": "5"}}),
        ];
        disks.extend(more_disks.into_iter().filter(|_| rng.bool()));
        let mut nics = vec![json!({"accessConfigs": [{"name": "External NAT", "natIP": ADDRESS}]})];
        nics.extend(rng.bool().then(|| json!({"network": "backend", "nicType": "GVNIC"})));
        let mut fields = json!({
            "machineType": "n2-standard-4", "labels": {"team": "web"}, "disks": disks, "networkInterfaces": nics,
        });
        let sometimes = [
            ("description", json!("Ask Ann")),
            ("hostname", json!("web-1.example.com")),
            ("metadata", json!({"items": [{"key": "startup-script", "value": "#!/bin/sh\ntrue"}]})),
            ("tags", json!({"items": ["http-server"]})),
            ("advancedMachineFeatures", json!({"enableNestedVirtualization": true})),
            ("scheduling", json!({"onHostMaintenance": "TERMINATE"})),
            ("serviceAccounts", json!([{"email": "web@example.com", "scopes": []}])),
        ];
        sometimes.into_iter().filter(|_| rng.bool()).for_each(|(name, value)| fields[name] = value);

        let cloud = Cloud::empty().await;
        cloud.sim.reserve_address(ADDRESS);
        cloud.sim.add_instance(VM, fields).unwrap();
        cloud.sim.add_instance("web-10", json!({})).unwrap();
        if power != Power::Running {
            let method = if power == Power::Paused { "suspend" } else { "stop" };
            cloud.sim.call("POST", "v1", &format!("instances/{VM}/{method}"), json!({})).unwrap();
        }
        Self { driver: cloud.platform(), cloud }
    }

    fn name(&self) -> String {
        VM.into()
    }

    fn platform(&self) -> &dyn Platform {
        &*self.driver
    }

    fn wire(&self) -> &dyn Wire {
        &self.cloud.sim.controls
    }

    async fn raw(&self, name: &str) -> Raw {
        let (mut raw, sim) = (Raw::default(), &self.cloud.sim);
        let instance = sim.instance(name);
        let kinds =
            [("instances", ThingKind::Vm), ("disks", ThingKind::Disk), ("snapshots", ThingKind::Snapshot)];
        for (collection, kind) in kinds {
            for resource in sim.all(collection) {
                let [id, name, link] = ["id", "name", "selfLink"].map(|field| text(&resource[field]));
                // A job's snapshot is one of Google's for each disk, whose descriptions say which they make up.
                let saved: Value = serde_json::from_str(text(&resource["description"])).unwrap_or_default();
                let set = saved["snapshot"].as_str();
                raw.note_thing(kind, [id, name, link, set.unwrap_or(name)]);
                if instance.as_ref().is_some_and(|it| it["id"] == resource["labels"]["vmjobs-instance"]) {
                    raw.snapshots.extend(set.map(String::from));
                }
            }
        }
        if let Some(instance) = instance {
            read(&mut raw, instance, &sim.all("disks"));
        }
        raw
    }

    async fn snapshot_by_hand(&self, name: &str) {
        let snapshot = json!({"name": name, "sourceDisk": self.cloud.instance()["disks"][0]["source"]});
        self.cloud.sim.call("POST", "v1", "snapshots", snapshot).unwrap();
    }

    fn wishes(rng: &mut Rng) -> Vec<Wish> {
        vec![
            wish(rng, "cpu.cores", json!([2, 4, 6])),
            wish(rng, "memory", json!([mib(8192), mib(12288)])),
            wish(rng, "autostart", json!([true, false])),
            wish(rng, "gce.tags", json!([["https-server"], ["a", "b"], null])),
            wish(rng, "gce.can_ip_forward", json!([true, false])),
        ]
    }

    fn new_spec() -> Value {
        json!({"image": DEBIAN, "cpu": {"cores": 2}, "memory": mib(4096), "power": "running"})
    }

    fn prevent_start(&self) -> Value {
        self.cloud.sim.controls.tasks.hold_next_of("start").fail("UNSUPPORTED_OPERATION: not on this type");
        fewer_cores()
    }
}

fn read(raw: &mut Raw, mut instance: Value, disks: &[Value]) {
    let mut field = |pointer: &str| take(&mut instance, pointer);
    raw.exists = true;
    raw.power = Some(match text(&field("/status")) {
        "RUNNING" => Power::Running,
        "TERMINATED" => Power::Stopped,
        "SUSPENDED" => Power::Paused,
        _ => Power::Unknown,
    });
    let (series, cores, memory) = machine_type(text(&field("/machineType")));
    raw.note("", json!({"cpu": {"cores": cores}, "memory": mib(memory), "raw": {"series": series}}));
    raw.note("description", Some(field("/description")).filter(|description| description != ""));
    let paths = [
        ("/labels", "labels"),
        ("/scheduling/automaticRestart", "autostart"),
        ("/tags/items", "gce.tags"),
        ("/canIpForward", "gce.can_ip_forward"),
    ];
    paths.into_iter().for_each(|(pointer, path)| raw.note(path, field(pointer)));
    for attached in field("/disks").as_array().unwrap() {
        let disk = disks.iter().find(|disk| disk["selfLink"] == attached["source"]).unwrap();
        let name = if attached["boot"] == true { "boot" } else { text(&attached["deviceName"]) };
        let size = mib(text(&disk["sizeGb"]).parse::<u64>().unwrap() << 10);
        let storage = text(&disk["type"]).rsplit('/').next();
        let mut own = json!({"volume": disk["id"]});
        ["deviceName", "autoDelete", "mode", "interface"]
            .into_iter()
            .for_each(|it| own[it] = attached[it].clone());
        raw.note(format!("disks.{name}"), json!({"size": size, "storage": storage, "raw": own}));
    }
    for nic in field("/networkInterfaces").as_array().unwrap() {
        raw.note(format!("nics.{}.raw", text(&nic["name"])), nic.clone());
    }
    raw.note("raw", instance);
    // Google changes these by itself.
    raw.facts.retain(|path, _| !path.ends_with("ingerprint") && !path.ends_with("Timestamp"));
}

/// The series, processors and MiB in a name such as `n2-standard-4` or `n2-custom-2-4096`.
fn machine_type(link: &str) -> (String, u64, u64) {
    let words: Vec<_> = link.rsplit('/').next().unwrap().split('-').collect();
    let cores = words[2].parse().unwrap();
    let memory = match words[1] {
        "highcpu" => cores << 10,
        "standard" => cores << 12,
        "highmem" => cores << 13,
        _ => words[3].parse().unwrap(),
    };
    (words[0].into(), cores, memory)
}
