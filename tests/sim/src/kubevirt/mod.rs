//! KubeVirt and its Containerized Data Importer, on three nodes.
//!
//! Effects: `create`, `update`, `delete`, `resize`, `pause`, `resume` and `delete_snapshot` happen at
//! once. `start`, `stop`, `migrate`, `snapshot`, `rollback` and `clone` are tasks, as are `import`,
//! `expand` and `hotplug`, which are not logged. A restart is a `stop` and a `start`. The `stop` of a paused guest, which
//! cannot shut down, ends in a `cut`.
//!
//! An image whose URL contains `missing` cannot be imported. A VM with more than 64 CPUs or 256 GiB
//! cannot be scheduled. Volumes of the storage class `fixed` cannot grow, and snapshots leave out
//! those of the class `local`. One of the class `zonal` is made when a VM first uses it, and tied to that node.
//! Every preference asks for e1000e NICs. The hostname label of `node-2` is `host-2`.
//!
//! A task that is made to fail does as KubeVirt would: a `rollback`, a `clone` or an `expand` stalls, and so does a
//! `migrate` whose reason speaks of a quota. A `clone` whose reason speaks of a snapshot stalls on that.
//! If it speaks of a webhook, the clone's snapshot or restore is not admitted. If it says `Pending`, a restore's claims
//! are of the class `offline`, which binds none.

mod admission;
mod clone;
mod instance;
mod live_update;
mod machine;
mod nodes;
mod operations;
mod restoring;
mod storage;
mod subresources;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::EffectLog;
use crate::kube::object::{is_deleting, name, text};
use crate::kube::{self, Cluster, Draft, Kind, Platform, Reply, Route, SECRET, World};

pub const VM: Kind = Kind::new("kubevirt.io", "v1", "virtualmachines", "VirtualMachine");
pub const VMI: Kind =
    Kind::new("kubevirt.io", "v1", "virtualmachineinstances", "VirtualMachineInstance").without_status();
pub const MIGRATION: Kind =
    Kind::new("kubevirt.io", "v1", "virtualmachineinstancemigrations", "VirtualMachineInstanceMigration");
pub const SNAPSHOT: Kind =
    Kind::new("snapshot.kubevirt.io", "v1beta1", "virtualmachinesnapshots", "VirtualMachineSnapshot");
pub const SNAPSHOT_CONTENT: Kind = Kind::new(
    "snapshot.kubevirt.io",
    "v1beta1",
    "virtualmachinesnapshotcontents",
    "VirtualMachineSnapshotContent",
);
pub const RESTORE: Kind =
    Kind::new("snapshot.kubevirt.io", "v1beta1", "virtualmachinerestores", "VirtualMachineRestore");
pub const CLONE: Kind =
    Kind::new("clone.kubevirt.io", "v1beta1", "virtualmachineclones", "VirtualMachineClone");
pub const DATA_VOLUME: Kind = Kind::new("cdi.kubevirt.io", "v1beta1", "datavolumes", "DataVolume");
pub const CLAIM: Kind = Kind::new("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim");

pub const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
const VERSION: &str = "v1.9.0";
const CDI_VERSION: &str = "v1.66.0";

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub cluster: kube::Options,
    /// The namespace that holds the VMs
    #[arg(long, default_value = "vms")]
    pub namespace: String,
    /// Apply no change to a running VM, as with `vmRolloutStrategy: Stage`
    #[arg(long)]
    pub stage: bool,
    /// The version that KubeVirt gives. It behaves the same whatever this is
    #[arg(long, value_name = "VERSION", default_value = VERSION)]
    pub reports_version: String,
    /// Likewise for CDI
    #[arg(long, value_name = "VERSION", default_value = CDI_VERSION)]
    pub reports_cdi_version: String,
    /// Refuse snapshots, as without the feature gate `Snapshot`
    #[arg(long)]
    pub no_snapshots: bool,
    /// Rewrite run strategies as Harvester does
    #[arg(long)]
    pub harvester: bool,
    /// Start with this many running VMs, named vm-1, vm-2 and so on
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    pub vms: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cluster: kube::Options::default(),
            namespace: "vms".to_owned(),
            stage: false,
            reports_version: VERSION.to_owned(),
            reports_cdi_version: CDI_VERSION.to_owned(),
            no_snapshots: false,
            harvester: false,
            vms: 0,
        }
    }
}

pub async fn start(options: Options) -> anyhow::Result<Cluster> {
    let platform = Arc::new(KubeVirt { options: options.clone(), saved: Default::default() });
    let cluster = Cluster::start(&options.cluster, &options.namespace, platform).await?;
    for number in 1..=options.vms {
        cluster.create(VM, sample_vm(&format!("vm-{number}"), "Always")).await?;
    }
    cluster.settle().await;
    cluster.controls.effects.clear();
    Ok(cluster)
}

/// A small VM as its owner would write it: one imported disk, and the pod network.
pub fn sample_vm(name: &str, run_strategy: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {
            "runStrategy": run_strategy,
            "dataVolumeTemplates": [{
                "metadata": {"name": format!("{name}-root")},
                "spec": {
                    "source": {"http": {"url": "https://images.example.com/debian-12.qcow2"}},
                    "storage": {"resources": {"requests": {"storage": "10Gi"}}},
                },
            }],
            "template": {"spec": {
                "domain": {
                    "cpu": {"sockets": 1, "cores": 2, "threads": 1},
                    "memory": {"guest": "2Gi"},
                    "devices": {
                        "disks": [{"name": "root", "disk": {"bus": "virtio"}}],
                        "interfaces": [{"name": "default", "masquerade": {}}],
                    },
                },
                "networks": [{"name": "default", "pod": {}}],
                "volumes": [{"name": "root", "dataVolume": {"name": format!("{name}-root")}}],
            }},
        },
    })
}

struct KubeVirt {
    options: Options,
    saved: operations::SavedVms,
}

impl Platform for KubeVirt {
    fn driver(&self) -> &'static str {
        "kubevirt"
    }

    fn kinds(&self) -> Vec<Kind> {
        vec![VM, VMI, MIGRATION, SNAPSHOT, SNAPSHOT_CONTENT, RESTORE, CLONE, DATA_VOLUME, CLAIM, SECRET]
    }

    fn mutate(&self, kind: Kind, old: Option<&Value>, body: &mut Value) {
        if kind == VM {
            admission::mutate_vm(body, old.is_none());
            if self.options.harvester {
                admission::mutate_as_harvester(old, body);
            }
        }
    }

    fn admit(
        &self,
        world: &World,
        namespace: &str,
        kind: Kind,
        old: Option<&Value>,
        new: &Value,
    ) -> Result<(), Reply> {
        match (kind, old) {
            (VM, _) => admission::admit_vm(old, new),
            (CLAIM, Some(old)) => storage::admit_resize(old, new),
            (SNAPSHOT | RESTORE | CLONE, None) if self.options.no_snapshots => Err(Reply::denied(
                400,
                "virtualmachinesnapshot-validator.snapshot.kubevirt.io",
                "snapshot feature gate not enabled",
            )),
            (_, None) => operations::admit(world, namespace, kind, new),
            _ => Ok(()),
        }
    }

    fn aggregated_group(&self) -> Option<&'static str> {
        Some("subresources.kubevirt.io")
    }

    fn subresource(&self, draft: &mut Draft<'_>, route: &Route<'_>, body: &Value) -> Reply {
        subresources::serve(draft, route, body).unwrap_or_else(|refusal| refusal)
    }

    fn cluster_wide(&self, path: &str) -> Option<Value> {
        let cdi = &self.options.reports_cdi_version;
        let numbers = cdi.trim_start_matches('v').split('.').map_while(|number| number.parse::<u32>().ok());
        match path {
            "/apis/subresources.kubevirt.io/v1/version" => {
                Some(json!({"gitVersion": self.options.reports_version}))
            }
            "/apis/cdi.kubevirt.io/v1beta1/cdis" => {
                Some(json!({"items": [{"status": {"observedVersion": cdi}}]}))
            }
            "/apis/forklift.cdi.kubevirt.io/v1beta1" if numbers.ge([1, 59, 1]) => {
                Some(json!({"resources": [{"name": "ovirtvolumepopulators"}]}))
            }
            _ => None,
        }
    }

    fn nodes(&self, query: &BTreeMap<String, String>) -> Option<Value> {
        Some(nodes::list(query))
    }

    fn success_status(&self, kind: Kind) -> Option<Value> {
        match kind {
            MIGRATION | CLONE => Some(json!({"phase": "Succeeded"})),
            RESTORE => Some(json!({"complete": true})),
            _ => None,
        }
    }

    fn log_write(&self, effects: &EffectLog, kind: Kind, old: Option<&Value>, new: Option<&Value>) {
        let record = |vm: &str, effect| effects.record(vm, vm, effect, json!({}));
        let new = new.filter(|new| !is_deleting(new));
        match (kind, old.filter(|old| !is_deleting(old)), new) {
            (VM, None, Some(new)) => record(name(new), "create"),
            (VM, Some(old), None) => record(name(old), "delete"),
            (VM, Some(old), Some(new)) if configuration(old) != configuration(new) => {
                record(name(new), "update");
            }
            (SNAPSHOT, Some(old), None) => record(text(&old["spec"]["source"]["name"]), "delete_snapshot"),
            (CLAIM, Some(old), Some(new)) if old["spec"] != new["spec"] => {
                record(new["metadata"]["labels"][storage::VM_LABEL].as_str().unwrap_or(name(new)), "resize");
            }
            _ => {}
        }
    }

    fn reconcile(&self, draft: &mut Draft<'_>) {
        operations::reconcile(draft, &self.saved);
        for vm in draft.list(VM) {
            machine::reconcile(draft, vm, !self.options.stage);
        }
        for vmi in draft.list(VMI) {
            instance::reconcile(draft, vmi);
        }
        storage::reconcile(draft);
    }

    fn contents(&self) -> Option<&kube::Contents> {
        Some(&self.saved)
    }
}

/// What counts as an `update` when it changes. The run strategy shows as a `start` or a `stop`.
fn configuration(vm: &Value) -> [&Value; 4] {
    let (metadata, spec) = (&vm["metadata"], &vm["spec"]);
    [
        &spec["template"],
        &spec["dataVolumeTemplates"],
        &metadata["labels"],
        &metadata["annotations"]["description"],
    ]
}

fn run_strategy(vm: &Value) -> &str {
    match vm["spec"]["running"].as_bool() {
        Some(true) => "Always",
        Some(false) => "Halted",
        None => text(&vm["spec"]["runStrategy"]),
    }
}

/// Changes the run state through whichever field the VM uses.
fn set_run_strategy(vm: &mut Value, strategy: &str) {
    match vm["spec"]["running"] {
        Value::Bool(_) => vm["spec"]["running"] = (strategy == "Always").into(),
        _ => vm["spec"]["runStrategy"] = strategy.into(),
    }
}

/// Whether a boot has ended, by itself or in failure.
fn is_final(vmi: &Value) -> bool {
    matches!(text(&vmi["status"]["phase"]), "Succeeded" | "Failed")
}

fn is_running(vmi: &Value) -> bool {
    vmi["status"]["phase"] == "Running"
}

/// The guest's memory in bytes, from wherever a VMI's spec gives it.
fn guest_memory(spec: &Value) -> Option<f64> {
    let (domain, resources) = (&spec["domain"], &spec["domain"]["resources"]);
    [&domain["memory"]["guest"], &resources["requests"]["memory"], &resources["limits"]["memory"]]
        .into_iter()
        .find_map(kube::object::quantity)
}

fn topology(spec: &Value) -> Value {
    let count = |field: &str| spec["domain"]["cpu"][field].as_u64().unwrap_or(1);
    json!({"sockets": count("sockets"), "cores": count("cores"), "threads": count("threads")})
}
