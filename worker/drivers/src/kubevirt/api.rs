//! The parts of KubeVirt's API that the driver uses. `deploy/rbac/kubevirt.yaml` grants exactly these.

use serde_json::{Value, json};
use vmjobs_engine::Fault;
use vmjobs_schemas::Code;

use crate::kube::{Kind, Marker, Need, SECRET};

pub const VM: Kind = Kind::new("kubevirt.io/v1", "VirtualMachine", "virtualmachines");
pub const INSTANCE: Kind = Kind::new("kubevirt.io/v1", "VirtualMachineInstance", "virtualmachineinstances");
pub const MIGRATION: Kind =
    Kind::new("kubevirt.io/v1", "VirtualMachineInstanceMigration", "virtualmachineinstancemigrations");
pub const SNAPSHOT: Kind =
    Kind::new("snapshot.kubevirt.io/v1beta1", "VirtualMachineSnapshot", "virtualmachinesnapshots");
pub const SNAPSHOT_CONTENT: Kind = Kind::new(
    "snapshot.kubevirt.io/v1beta1",
    "VirtualMachineSnapshotContent",
    "virtualmachinesnapshotcontents",
);
pub const RESTORE: Kind =
    Kind::new("snapshot.kubevirt.io/v1beta1", "VirtualMachineRestore", "virtualmachinerestores");
pub const CLONE: Kind = Kind::new("clone.kubevirt.io/v1beta1", "VirtualMachineClone", "virtualmachineclones");
pub const DATA_VOLUME: Kind = Kind::new("cdi.kubevirt.io/v1beta1", "DataVolume", "datavolumes");
pub const CLAIM: Kind = Kind::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const VM_ACTIONS: Kind = Kind::new("subresources.kubevirt.io/v1", "VirtualMachine", "virtualmachines");
pub const INSTANCE_ACTIONS: Kind =
    Kind::new("subresources.kubevirt.io/v1", "VirtualMachineInstance", "virtualmachineinstances");

/// The label by which a migration selects its node.
pub const NODE_LABEL: &str = "kubernetes.io/hostname";
/// Is `true` on a VM whose clones may have its login.
pub const TEMPLATE_LABEL: &str = "vmjobs.io/template";
/// `kubectl apply` copies the whole VM into this annotation, cloud-init included.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Holds the uid of the VM on the snapshots that jobs take, for operators to select them by.
pub const VM_UID_LABEL: &str = "vmjobs.io/vm-uid";
/// When the job that took a snapshot began. `creationTimestamp` has only whole seconds.
pub const TAKEN_ANNOTATION: &str = "vmjobs.io/taken";

/// What the job of this marker calls its migration, restore or clone of a VM.
pub fn operation_name(kind: &Kind, vm: &str, marker: &Marker) -> String {
    marker.name_for(vm, role(kind))
}

/// Whether some job made the operation of this name.
pub fn is_a_jobs(kind: &Kind, name: &str) -> bool {
    Marker::has_named(name, role(kind))
}

fn role(kind: &Kind) -> &'static str {
    match kind {
        _ if *kind == MIGRATION => "migration",
        _ if *kind == RESTORE => "restore",
        _ => "clone",
    }
}

/// How one object's spec refers to another.
pub fn reference(kind: &Kind, name: &str) -> Value {
    json!({"apiGroup": kind.group(), "kind": kind.name, "name": name})
}

const fn action(kind: Kind, subresource: &'static str, only_for: &'static str) -> Need {
    Need { kind, subresource, verbs: &["update"], only_for: Some(only_for) }
}

pub static NEEDS: &[Need] = &[
    Need::new(VM, &["get", "list", "create", "patch", "delete"], None),
    Need::new(INSTANCE, &["get", "list"], None),
    action(VM, "status", "stopping a VM whose start is stuck"),
    Need::new(INSTANCE, &["delete"], Some("reboot and rollback")),
    Need::new(DATA_VOLUME, &["get"], None),
    Need::new(DATA_VOLUME, &["list"], Some("delete and rebuild")),
    Need::new(DATA_VOLUME, &["create"], Some("rebuild")),
    Need::new(DATA_VOLUME, &["delete"], Some("rebuild, and clearing up a disk that cannot be filled")),
    Need::new(DATA_VOLUME, &["patch"], Some("keeping a detached disk when its VM is deleted")),
    Need::new(CLAIM, &["get"], None),
    Need::new(CLAIM, &["list"], Some("delete")),
    Need::new(CLAIM, &["patch"], Some("growing a disk")),
    Need::new(CLAIM, &["delete"], Some("clearing up after a rollback or clone that fails")),
    Need::new(SECRET, &["get", "create"], Some("passwords and user data")),
    Need::new(MIGRATION, &["get", "create", "delete"], Some("migrate")),
    Need::new(SNAPSHOT, &["get", "list", "create", "delete"], Some("snapshots")),
    Need::new(SNAPSHOT_CONTENT, &["get"], Some("cloning a snapshot, and a dry run of rollback")),
    Need::new(RESTORE, &["get", "list", "create", "delete"], Some("rollback")),
    Need::new(CLONE, &["get", "create", "delete"], Some("clone")),
    action(VM_ACTIONS, "start", "starting Manual and RerunOnFailure VMs"),
    action(VM_ACTIONS, "stop", "forced stops, and stopping Manual and RerunOnFailure VMs"),
    action(VM_ACTIONS, "restart", "reset, and rebooting Manual and RerunOnFailure VMs"),
    action(INSTANCE_ACTIONS, "pause", "pause"),
    action(INSTANCE_ACTIONS, "unpause", "resume"),
];

/// For what a cluster or a Role may leave out, such as snapshots.
pub fn if_available<T: Default>(found: Result<T, Fault>) -> Result<T, Fault> {
    match found {
        Err(fault) if matches!(fault.failure().code, Code::Unsupported | Code::PermissionDenied) => {
            Ok(T::default())
        }
        found => found,
    }
}
