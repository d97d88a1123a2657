//! Migrations, snapshots, restores and clones: objects that each stand for one operation.

use super::machine::VirtualMachine;
use super::meta::{Condition, Conditions, Metadata, Reference, Texts, given};
use super::record::record;
use super::storage::Claim;

record! {
    /// Any of the four. Each has only some of the fields of the status.
    pub struct Operation {
        metadata: Metadata,
        status: OperationStatus,
    }

    pub struct OperationStatus {
        phase: String,
        complete: bool,
        ready_to_use: Option<bool> as "readyToUse",
        error: OperationError,
        migration: MigrationState as "migrationState",
        conditions: Conditions,
    }

    pub struct OperationError {
        message: String,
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

impl OperationStatus {
    /// How it ended, if it has. An error is KubeVirt's reason.
    pub fn ending(&self) -> Option<Result<(), String>> {
        if self.complete || (self.phase == "Succeeded" && self.ready_to_use != Some(false)) {
            return Some(Ok(()));
        }
        let failure = self.conditions.holding("Failure");
        (self.phase == "Failed" || failure.is_some()).then(|| {
            let reason = given(&self.error.message)
                .or_else(|| given(&self.migration.failure_reason))
                .or_else(|| failure.or(self.conditions.0.last()).and_then(Condition::explanation));
            Err(reason.unwrap_or_else(|| "KubeVirt gave no reason".to_owned()))
        })
    }
}
