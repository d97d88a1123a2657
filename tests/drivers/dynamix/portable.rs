//! The portable suite on Dynamix, judged on what the controller shows of the compute and its disks.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use fastrand::Rng;
use serde_json::{Value, json};
use vmjobs_engine::Platform;
use vmjobs_schemas::{Power, ThingKind};
use vmjobs_sim::dynamix::Options;
use vmjobs_tests::conformance::World;

use super::world::{Cloud, VM};
use crate::portable::{Adapter, Profile, Raw, Wire, Wish, fewer_cores, mib, suite, take, text, wish};

suite!(vms of Compute);

struct Compute {
    cloud: Cloud,
    driver: Arc<dyn Platform>,
    /// No call lists disks, so a detached one is known only from having been seen.
    disks_seen: RefCell<BTreeSet<u64>>,
}

const SOMETIMES: [(&str, &str); 9] = [
    ("diskAdd", "diskName=data&size=20&pool=fast&desc=made+by+vmjobs&storage_policy_id=91"),
    ("diskAttach", "diskId=70"),
    ("netAttach", "netType=EXTNET&netId=30"),
    ("pfwAdd", "publicPortStart=2222&localBasePort=22&proto=tcp"),
    ("update", "desc=Ask+Ann&chipset=Q35&cpupin=true"),
    ("antiAffinityRuleAdd", "topology=compute&policy=REQUIRED&mode=EQ&key=team&value=web"),
    ("userGrant", "userName=ops&accesstype=RCX"),
    ("tagAdd", "key=cost+centre&value=7"),
    ("cdInsert", "cdromId=50"),
];

impl Adapter for Compute {
    const PROFILE: Profile = Profile {
        pools: false,
        costly: false,
        lacks: &["migrate"],
        traceless: &["reset", "rollback"],
        chosen: &["dynamix.networks", "dynamix.extra_disks"],
        open_snapshots: true,
        boot_disk: "boot",
        data_disk: "data",
        spare_disks: &["logs", "cache", "spool"],
        disk_step_mib: 1024,
        image: "2",
    };

    async fn arrange(rng: &mut Rng, power: Power) -> Self {
        let mut cloud =
            Cloud::with(Options { platform_4_6: rng.bool(), ..Options::default() }).await.and_vm(false);
        cloud.settings["storage_policy_id"] = 91.into();
        cloud.sim.add_compute("web-10", true).unwrap();
        cloud.call("resize", "cpu=4&ram=4096");
        cloud.call("tagAdd", "key=team&value=web");
        SOMETIMES.into_iter().filter(|_| rng.bool()).for_each(|(call, form)| cloud.call(call, form));
        if power != Power::Stopped {
            cloud.call("start", "");
        }
        if power == Power::Paused {
            cloud.call("pause", "");
        }
        Self { driver: cloud.platform(), cloud, disks_seen: RefCell::default() }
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
        let mut disks = self.disks_seen.borrow_mut();
        for compute in items(&sim.call("compute/list", "").unwrap()["data"]) {
            raw.note_thing(ThingKind::Vm, [&compute["id"].to_string(), text(&compute["name"])]);
            disks.extend(items(&compute["disks"]).iter().filter_map(|disk| disk["id"].as_u64()));
            for set in items(&compute["snapSets"]) {
                raw.note_thing(ThingKind::Snapshot, [text(&set["guid"]), text(&set["label"])]);
            }
        }
        for id in disks.iter() {
            let disk = sim.call("disks/get", &format!("diskId={id}")).unwrap();
            if disk["status"] != "DESTROYED" {
                raw.note_thing(ThingKind::Disk, [&id.to_string(), text(&disk["name"])]);
            }
        }
        let is_there = |compute: &Value| !["DELETED", "DESTROYED"].contains(&text(&compute["status"]));
        if let Some(compute) = sim.compute(name).filter(is_there) {
            let forwards = sim.call("compute/pfwList", &format!("computeId={}", compute["id"])).unwrap();
            raw.note("raw.forwards", forwards["data"].clone());
            read(&mut raw, compute);
        }
        raw
    }

    async fn snapshot_by_hand(&self, name: &str) {
        self.cloud.call("snapshotCreate", &format!("label={name}"));
    }

    fn wishes(rng: &mut Rng) -> Vec<Wish> {
        vec![
            wish(rng, "cpu.cores", json!([2, 4, 6])),
            wish(rng, "memory", json!([mib(2048), mib(8192)])),
            wish(rng, "autostart", json!([true, false])),
            wish(rng, "dynamix.chipset", json!(["Q35", "i440fx"])),
            wish(rng, "dynamix.pin_to_stack", json!([true, false])),
        ]
    }

    fn new_spec() -> Value {
        json!({"image": "1", "cpu": {"cores": 2}, "memory": mib(1024), "power": "running"})
    }

    fn prevent_start(&self) -> Value {
        self.cloud.sim.controls.tasks.hold_next_of("start").fail("No node can take the compute");
        fewer_cores()
    }

    /// A plain `delete` only moves the compute to the recycle bin.
    fn complete(job: &mut Value, _: &Raw) {
        if job["action"] == "delete" {
            job["params"]["permanently"] = true.into();
        }
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn read(raw: &mut Raw, mut compute: Value) {
    let mut field = |name: &str| take(&mut compute, &format!("/{name}"));
    raw.exists = true;
    raw.power = Some(match text(&field("techStatus")) {
        "STARTED" => Power::Running,
        "STOPPED" => Power::Stopped,
        "PAUSED" => Power::Paused,
        _ => Power::Unknown,
    });
    raw.staged = field("needReboot") == true;
    raw.snapshots = items(&field("snapSets")).iter().map(|set| text(&set["label"]).into()).collect();
    let paths = [
        ("cpus", "cpu.cores"),
        ("tags", "labels"),
        ("autoStart", "autostart"),
        ("chipset", "dynamix.chipset"),
        ("pinned", "dynamix.pin_to_stack"),
        ("imageId", "disks.boot.raw.volume.image"),
    ];
    paths.into_iter().for_each(|(name, path)| raw.note(path, field(name)));
    raw.note("memory", field("ram").as_u64().map(mib));
    // The platform takes no empty value, so a blank one is the nearest to none.
    raw.note("description", Some(field("desc")).filter(|description| !text(description).trim().is_empty()));
    for disk in items(&field("disks")) {
        let name = if disk["type"] == "B" { "boot" } else { text(&disk["name"]) };
        let size = disk["sizeMax"].as_u64().map(|gib| mib(gib << 10));
        let own = json!({"volume": {"id": disk["id"]}, "sep": disk["sepId"], "desc": disk["desc"]});
        raw.note(format!("disks.{name}"), json!({"size": size, "storage": disk["pool"], "raw": own}));
    }
    // These repeat what the boot disk says.
    field("bootdiskSize");
    field("imageName");
    raw.note("raw", compute);
}
