//! The portable suite on KubeVirt, judged on the objects in the namespace.

use fastrand::Rng;
use reqwest::Method;
use serde_json::{Value, json};
use vmjobs_engine::Platform;
use vmjobs_schemas::{Power, ThingKind};
use vmjobs_sim::{
    kube::SECRET,
    kubevirt::{CLAIM, SNAPSHOT, VM, VMI, sample_vm},
};

use super::{IMAGE, NEWER_IMAGE};
use crate::{
    kube::lab::{Lab, WEB},
    portable::{Adapter, Profile, Raw, Wire, Wish, mib, suite, take, text, wish},
};

suite!(vms of VirtualMachine);

struct VirtualMachine(Lab);

impl Adapter for VirtualMachine {
    const PROFILE: Profile = Profile {
        pools: false,
        costly: false,
        lacks: &[],
        traceless: &[],
        chosen: &[],
        open_snapshots: false,
        boot_disk: "root",
        data_disk: "data",
        spare_disks: &["logs", "cache", "spool"],
        disk_step_mib: 1024,
        image: NEWER_IMAGE,
    };

    async fn arrange(rng: &mut Rng, power: Power) -> Self {
        let (lab, vm) = (Lab::kubevirt(None).await, generate(rng, power));
        lab.create(VM, sample_vm("neighbour", "Always")).await.unwrap();
        let claim = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
        lab.create(CLAIM, json!({"metadata": {"name": "common"}, "spec": claim})).await.unwrap();
        let is_manual = lab.create(VM, vm).await.unwrap()["spec"]["runStrategy"] == "Manual";
        let ask = async |plural: &str, action: &str| {
            let path = format!(
                "/apis/subresources.kubevirt.io/v1/namespaces/{}/{plural}/{WEB}/{action}",
                lab.namespace
            );
            lab.call(Method::PUT, path, json!({})).await.unwrap();
        };
        if is_manual && power != Power::Stopped {
            ask(VM.plural, "start").await;
        }
        if power == Power::Paused {
            ask(VMI.plural, "pause").await;
        }
        Self(lab)
    }

    fn name(&self) -> String {
        WEB.into()
    }

    fn platform(&self) -> &dyn Platform {
        &*self.0.driver
    }

    fn wire(&self) -> &dyn Wire {
        &self.0.controls
    }

    async fn raw(&self, name: &str) -> Raw {
        let (mut raw, lab) = (Raw::default(), &self.0);
        lab.settle().await;
        let kinds = [
            (VM, ThingKind::Vm),
            (CLAIM, ThingKind::Disk),
            (SNAPSHOT, ThingKind::Snapshot),
            (SECRET, ThingKind::Secret),
        ];
        for (objects, kind) in kinds {
            for object in lab.list(objects).await {
                let [uid, whole] = ["uid", "name"].map(|field| text(&object["metadata"][field]));
                let short = whole.split_once('.').map_or(whole, |(_vm, snapshot)| snapshot);
                raw.note_thing(kind, [uid, whole, short, &format!("{}/{whole}", lab.namespace)]);
                if objects == SNAPSHOT && object["spec"]["source"]["name"] == name {
                    raw.snapshots.insert(short.into());
                }
            }
        }
        if let Some(vm) = lab.get(VM, name).await {
            raw.node = lab.get(VMI, name).await.map(|vmi| text(&vmi["status"]["nodeName"]).into());
            read(&mut raw, vm, &lab.list(CLAIM).await);
        }
        raw
    }

    async fn snapshot_by_hand(&self, name: &str) {
        let source = json!({"apiGroup": VM.group, "kind": VM.name, "name": WEB});
        let snapshot = json!({"metadata": {"name": format!("{WEB}.{name}")}, "spec": {"source": source}});
        self.0.create(SNAPSHOT, snapshot).await.unwrap();
    }

    fn wishes(rng: &mut Rng) -> Vec<Wish> {
        vec![
            wish(rng, "cpu.cores", json!([2, 4, 6])),
            wish(rng, "cpu.sockets", json!([1, 2])),
            wish(rng, "memory", json!([mib(2048), mib(8192)])),
            wish(
                rng,
                "nics.lan",
                json!([{"network": "backend"}, {"network": "storage", "model": "virtio"}, null]),
            ),
            wish(rng, "kubevirt.annotations.owner", json!(["Ann", "Bob", null])),
        ]
    }

    fn new_spec() -> Value {
        json!({"image": IMAGE, "memory": mib(1024), "disks": {"root": {"size": mib(4096)}}, "power": "running"})
    }

    /// No node has that many.
    fn prevent_start(&self) -> Value {
        json!({"cpu": {"cores": 96}})
    }
}

fn generate(rng: &mut Rng, power: Power) -> Value {
    let template = |name: &str, source| {
        let claim = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "4Gi"}}});
        json!({"metadata": {"name": format!("{WEB}-{name}")}, "spec": {"source": source, "pvc": claim}})
    };
    let mut vm = sample_vm(WEB, "Always");
    vm["metadata"]["labels"] = json!({"team": "web", "app.kubernetes.io/managed-by": "Helm"});
    let mut templates = vec![template("root", json!({"http": {"url": IMAGE}}))];
    let spec = &mut vm["spec"]["template"]["spec"];
    spec["domain"]["cpu"]["cores"] = 4.into();
    spec["domain"]["memory"]["guest"] = "4Gi".into();
    let mut add = |list: &str, item| spec.pointer_mut(list).unwrap().as_array_mut().unwrap().push(item);
    if rng.bool() {
        templates.push(template("data", json!({"blank": {}})));
        add(
            "/domain/devices/disks",
            json!({"name": "data", "disk": {"bus": "scsi"}, "serial": "D1", "cache": "none"}),
        );
        add("/volumes", json!({"name": "data", "dataVolume": {"name": format!("{WEB}-data")}}));
    }
    if rng.bool() {
        add("/domain/devices/disks", json!({"name": "common", "disk": {"bus": "virtio"}, "shareable": true}));
        add("/volumes", json!({"name": "common", "persistentVolumeClaim": {"claimName": "common"}}));
    }
    if rng.bool() {
        add(
            "/domain/devices/interfaces",
            json!({"name": "lan", "bridge": {}, "macAddress": "02:00:00:00:00:07", "tag": "lan"}),
        );
        add("/networks", json!({"name": "lan", "multus": {"networkName": "backend"}}));
    }
    if rng.bool() {
        spec["tolerations"] = json!([{"key": "dedicated", "operator": "Exists"}]);
        spec["evictionStrategy"] = "LiveMigrate".into();
        spec["domain"]["devices"]["rng"] = json!({});
        spec["domain"]["clock"] = json!({"timezone": "Europe/Paris"});
    }
    vm["spec"]["dataVolumeTemplates"] = templates.into();
    let strategies: &[_] =
        if power == Power::Stopped { &["Halted", "Manual"] } else { &["Always", "Manual", "RerunOnFailure"] };
    vm["spec"]["runStrategy"] = (*rng.choice(strategies).unwrap()).into();
    vm
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn bytes(quantity: &Value) -> u64 {
    let units = [("Gi", 30), ("Mi", 20), ("Ki", 10), ("", 0)].into_iter();
    units
        .filter_map(|(unit, shift)| Some(text(quantity).strip_suffix(unit)?.parse::<u64>().ok()? << shift))
        .sum()
}

fn read(raw: &mut Raw, mut vm: Value, claims: &[Value]) {
    raw.exists = true;
    raw.power = Some(match text(&vm["status"]["printableStatus"]) {
        "Running" => Power::Running,
        "Stopped" => Power::Stopped,
        "Paused" => Power::Paused,
        _ => Power::Unknown,
    });
    let conditions = items(&vm["status"]["conditions"]);
    raw.staged = conditions.iter().any(|it| it["type"] == "RestartRequired" && it["status"] == "True");
    raw.note("labels", take(&mut vm, "/metadata/labels"));
    raw.note("description", take(&mut vm, "/metadata/annotations/description"));
    raw.note("kubevirt.annotations", take(&mut vm, "/metadata/annotations"));
    raw.facts.retain(|path, _| !path.contains("vmjobs.io/"));
    // Starting and stopping switch between these two.
    let strategy = take(&mut vm, "/spec/runStrategy");
    raw.note("raw.runStrategy", Some(strategy).filter(|it| it != "Always" && it != "Halted"));

    let mut field = |pointer: &str| take(&mut vm, &format!("/spec/template/spec{pointer}"));
    raw.note("cpu", field("/domain/cpu"));
    raw.note("memory", mib(bytes(&field("/domain/memory/guest")) >> 20));
    let (volumes, networks) = (field("/volumes"), field("/networks"));
    let partner =
        |list: &Value, device: &Value| items(list).iter().find(|it| it["name"] == device["name"]).cloned();
    for disk in items(&field("/domain/devices/disks")) {
        let volume = partner(&volumes, disk).unwrap_or_default();
        let name =
            volume["dataVolume"]["name"].as_str().or(volume["persistentVolumeClaim"]["claimName"].as_str());
        let claim =
            claims.iter().find(|claim| claim["metadata"]["name"].as_str() == name).unwrap_or(&Value::Null);
        // Whole GiB, since a new claim is a little larger than its disk.
        let size = mib(bytes(&claim["status"]["capacity"]["storage"]) >> 30 << 10);
        let own = json!({"device": disk, "volume": volume, "modes": claim["spec"]["accessModes"]});
        let facts = json!({"size": size, "storage": claim["spec"]["storageClassName"], "raw": own});
        raw.note(format!("disks.{}", text(&disk["name"])), facts);
    }
    for nic in items(&field("/domain/devices/interfaces")).iter().filter(|nic| nic["state"] != "absent") {
        let (mut nic, network) = (nic.clone(), partner(&networks, nic).unwrap_or_default());
        let network = network["multus"]["networkName"].as_str().unwrap_or("pod");
        let facts = json!({"network": network, "model": take(&mut nic, "/model"), "raw": nic});
        raw.note(format!("nics.{}", text(&nic["name"])), facts);
    }
    take(&mut vm, "/spec/dataVolumeTemplates");
    raw.note("raw", vm["spec"].take());
}
