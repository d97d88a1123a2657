//! The VirtualMachine, which is what is wanted, and the VirtualMachineInstance, which is one boot of it.

use vmjobs_schemas::spec::kubevirt::RunStrategy;

use super::meta::{Conditions, Metadata, Quantity, Reference};
use super::record::record;
use super::storage::DataVolume;
use super::template::{Cpu, InstanceSpec};

/// On a VirtualMachine: the cluster holds a change back for the next boot.
pub const RESTART_REQUIRED: &str = "RestartRequired";
/// On an instance.
pub const PAUSED: &str = "Paused";
/// On an instance.
pub const LIVE_MIGRATABLE: &str = "LiveMigratable";
/// On an instance: a NIC has yet to be plugged in or moved. It is false while Multus may still do that in place.
pub const MIGRATION_REQUIRED: &str = "MigrationRequired";
/// Harvester replaces any run strategy that follows `Halted` with the one in this annotation.
const HARVESTER_STRATEGY: &str = "harvesterhci.io/vmRunStrategy";

record! {
    pub struct VirtualMachine {
        metadata: Metadata,
        spec: MachineSpec,
        status: MachineStatus,
    }

    pub struct MachineSpec {
        running: Option<bool>,
        run_strategy: Option<RunStrategy> as "runStrategy",
        instancetype: Option<Reference>,
        /// It fills in what the template leaves out, such as a disk's bus and a NIC's model.
        preference: Option<Reference>,
        template: Template,
        data_volume_templates: Vec<DataVolume> as "dataVolumeTemplates",
    }

    pub struct Template {
        metadata: Metadata,
        spec: InstanceSpec,
    }

    pub struct MachineStatus {
        ready: bool,
        /// Only a summary, and stale just after a write.
        summary: String as "printableStatus",
        /// The controller notes a strategy only once it has started the VM under it.
        run_strategy: Option<RunStrategy> as "runStrategy",
        /// The generation that the controller has seen. It is kept up only while there is an instance.
        desired_generation: u64 as "desiredGeneration",
        /// The starts and stops that the controller has yet to carry out.
        requests: Vec<StateChangeRequest> as "stateChangeRequests",
        snapshot_in_progress: Option<String> as "snapshotInProgress",
        restore_in_progress: Option<String> as "restoreInProgress",
        snapshot_support: Vec<SnapshotSupport> as "volumeSnapshotStatuses",
        conditions: Conditions,
    }

    pub struct StateChangeRequest {
        action: String,
    }

    /// Whether a snapshot would hold a volume.
    pub struct SnapshotSupport {
        volume: String as "name",
        enabled: bool,
        reason: String,
    }

    pub struct Instance {
        metadata: Metadata,
        spec: InstanceSpec,
        status: InstanceStatus,
    }

    pub struct InstanceStatus {
        phase: String,
        reason: String,
        node: String as "nodeName",
        interfaces: Vec<InterfaceStatus>,
        topology: Cpu as "currentCPUTopology",
        memory: MemoryStatus,
        volumes: Vec<VolumeStatus> as "volumeStatus",
        migration: LastMigration as "migrationState",
        conditions: Conditions,
    }

    pub struct VolumeStatus {
        name: String,
        claim: ClaimInfo as "persistentVolumeClaimInfo",
    }

    pub struct ClaimInfo {
        /// A fraction, as text.
        overhead: String as "filesystemOverhead",
    }

    pub struct LastMigration {
        uid: String as "migrationUid",
    }

    pub struct InterfaceStatus {
        name: String,
        address: String as "ipAddress",
        addresses: Vec<String> as "ipAddresses",
    }

    pub struct MemoryStatus {
        at_boot: Option<Quantity> as "guestAtBoot",
        current: Option<Quantity> as "guestCurrent",
    }
}

impl VirtualMachine {
    /// What the next boot will be made from.
    pub fn template(&self) -> &InstanceSpec {
        &self.spec.template.spec
    }

    pub fn template_mut(&mut self) -> &mut InstanceSpec {
        &mut self.spec.template.spec
    }

    /// The run strategy, which older VMs give as `running`. `None` is one that jobs cannot set.
    pub fn run_strategy(&self) -> Option<RunStrategy> {
        match self.spec.running {
            Some(true) => Some(RunStrategy::Always),
            Some(false) => Some(RunStrategy::Halted),
            None => self.spec.run_strategy,
        }
    }

    /// It may not hold both fields, so `running` stays only while it can say the same.
    pub fn set_run_strategy(&mut self, strategy: RunStrategy) {
        if self.is_harvesters() && strategy != RunStrategy::Halted {
            self.metadata.annotations.insert(HARVESTER_STRATEGY.to_owned(), strategy.to_string());
        }
        let as_flag =
            self.spec.running.is_some() && matches!(strategy, RunStrategy::Always | RunStrategy::Halted);
        self.spec.running = as_flag.then_some(strategy == RunStrategy::Always);
        self.spec.run_strategy = (!as_flag).then_some(strategy);
    }

    /// The strategy under which a halted VM is started. Harvester remembers the one that it had.
    pub fn strategy_to_start_under(&self) -> RunStrategy {
        match self.metadata.annotations.get(HARVESTER_STRATEGY).map(String::as_str) {
            Some("RerunOnFailure") if self.spec.running.is_none() => RunStrategy::RerunOnFailure,
            _ => RunStrategy::Always,
        }
    }

    /// Harvester gives every VM a finalizer of its `VMController`.
    fn is_harvesters(&self) -> bool {
        self.metadata.annotations.contains_key(HARVESTER_STRATEGY)
            || self.metadata.finalizers.iter().any(|finalizer| finalizer.contains("/VMController."))
    }
}

impl Instance {
    pub fn has_ended(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    pub fn is_paused(&self) -> bool {
        self.status.conditions.hold(PAUSED)
    }

    pub fn can_migrate(&self) -> bool {
        self.status.conditions.failing(LIVE_MIGRATABLE).is_none()
    }

    pub fn has_nic(&self, name: &str) -> bool {
        self.status.interfaces.iter().any(|interface| interface.name == name)
    }
}
