//! Migrations, snapshots, restores and clones: objects that each stand for one operation.

use super::machine::VirtualMachine;
use super::meta::{Conditions, Metadata, Reference, Texts};
use super::record::record;
use super::storage::Claim;

record! {
    /// Any of the four. Each has only some of the fields of the status.
    pub struct Operation {
        metadata: Metadata,
        spec: OperationSpec,
        status: OperationStatus,
    }

    pub struct OperationSpec {
        target: Reference,
    }

    pub struct OperationStatus {
        phase: String,
        complete: bool,
        ready_to_use: Option<bool> as "readyToUse",
        error: OperationError,
        migration: MigrationState as "migrationState",
        conditions: Conditions,
        /// These two are what a clone goes by way of.
        snapshot: String as "snapshotName",
        restore: String as "restoreName",
        restored: Vec<RestoredVolume> as "restores",
    }

    pub struct RestoredVolume {
        claim: String as "persistentVolumeClaim",
    }

    pub struct OperationError {
        message: String,
        time: String,
    }

    pub struct MigrationState {
        failure_reason: String as "failureReason",
    }

    pub struct Migration {
        metadata: Metadata,
        spec: MigrationSpec,
    }

    pub struct MigrationSpec {
        instance: String as "vmiName",
        node_selector: Texts as "addedNodeSelector",
    }

    pub struct Node {
        metadata: Metadata,
        spec: NodeSpec,
    }

    pub struct NodeSpec {
        unschedulable: bool,
    }

    pub struct Cloning {
        spec: CloningSpec,
    }

    pub struct CloningSpec {
        /// Each is a [`JsonPatch`](super::JsonPatch), as text.
        patches: Vec<String>,
    }

    pub struct Snapshot {
        metadata: Metadata,
        spec: SnapshotSpec,
        status: SnapshotStatus,
    }

    pub struct SnapshotSpec {
        source: Reference,
    }

    pub struct SnapshotStatus {
        phase: String,
        ready_to_use: bool as "readyToUse",
        source_uid: Option<String> as "sourceUID",
        content: String as "virtualMachineSnapshotContentName",
        indications: Vec<String>,
        volumes: SnapshotVolumes as "snapshotVolumes",
    }

    pub struct SnapshotVolumes {
        excluded: Vec<String> as "excludedVolumes",
    }

    /// What a snapshot holds.
    pub struct SnapshotContent {
        spec: ContentSpec,
    }

    pub struct ContentSpec {
        source: ContentSource,
        backups: Vec<VolumeBackup> as "volumeBackups",
    }

    pub struct ContentSource {
        vm: Option<VirtualMachine> as "virtualMachine",
    }

    pub struct VolumeBackup {
        claim: Claim as "persistentVolumeClaim",
    }
}
