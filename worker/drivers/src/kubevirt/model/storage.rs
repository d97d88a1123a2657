//! What a VM's volumes refer to: DataVolumes, their claims, and Secrets.

use vmjobs_schemas::{Size, spec::kubevirt::AccessMode};

use super::meta::{Condition, Conditions, Metadata, Named, Opaque, Quantity, Texts, size_of};
use super::record::record;
use super::template::{Amounts, Resources};

record! {
    /// A DataVolume, or a VirtualMachine's template for one.
    pub struct DataVolume {
        metadata: Metadata,
        spec: DataVolumeSpec,
        status: DataVolumeStatus,
    }

    /// It asks for its claim in exactly one of `storage` and `pvc`.
    pub struct DataVolumeSpec {
        source: Source,
        storage: Option<ClaimSpec>,
        pvc: Option<ClaimSpec>,
    }

    pub struct Source {
        http: Option<Download>,
        registry: Option<Download>,
        blank: Option<Opaque>,
    }

    pub struct Download {
        url: String,
    }

    pub struct DataVolumeStatus {
        phase: String,
        restart_count: u64 as "restartCount",
        conditions: Conditions,
    }

    pub struct Claim {
        metadata: Metadata,
        spec: ClaimSpec,
        status: ClaimStatus,
    }

    pub struct ClaimStatus {
        capacity: Amounts,
        conditions: Conditions,
    }

    pub struct ClaimSpec {
        class: String as "storageClassName",
        access_modes: Vec<AccessMode> as "accessModes",
        volume_mode: String as "volumeMode",
        resources: Resources,
    }

    pub struct Secret {
        metadata: Metadata,
        immutable: bool,
        /// In base64.
        data: Texts,
    }
}

impl DataVolume {
    pub fn request(&self) -> Option<&ClaimSpec> {
        self.spec.pvc.as_ref().or(self.spec.storage.as_ref())
    }

    pub fn request_mut(&mut self) -> Option<&mut ClaimSpec> {
        self.spec.pvc.as_mut().or(self.spec.storage.as_mut())
    }

    pub fn is_filled(&self) -> bool {
        self.status.phase == "Succeeded"
    }

    pub fn is_filling(&self) -> bool {
        self.status.phase.ends_with("InProgress")
    }

    /// Whether it is filled, or will be at the VM's first start.
    pub fn is_provisioned(&self) -> bool {
        self.is_filled() || matches!(&*self.status.phase, "WaitForFirstConsumer" | "PendingPopulation")
    }

    /// Why it is not coming about. CDI retries for ever, so a failing import is never `Failed`.
    pub fn trouble(&self) -> Option<String> {
        let DataVolumeStatus { phase, restart_count, conditions, .. } = &self.status;
        let stalled =
            conditions.failing("Running").filter(|it| *restart_count >= 3 || it.reason == "ImagePullFailed");
        // Its status is `Unknown` where a quota is exceeded.
        let unbound =
            conditions.get("Bound").filter(|it| it.status != "True" && it.reason.starts_with("Err"));
        let cause = stalled.or(unbound).and_then(Condition::explanation);
        let cause = cause.or((phase == "Failed").then(|| "failed".into())).filter(|_| !self.is_filled())?;
        Some(format!("DataVolume {}: {cause}", self.name()))
    }
}

impl Named for DataVolume {
    fn name(&self) -> &str {
        &self.metadata.name
    }
}

impl Claim {
    /// What it asks for, as far as its volume has that.
    pub fn size(&self) -> Option<Size> {
        let held = size_of(&self.status.capacity.storage).filter(|_| !self.awaits_node());
        self.spec.size().into_iter().chain(held).min()
    }

    /// Whether its volume has grown, and a node has yet to grow what is on it.
    pub fn awaits_node(&self) -> bool {
        self.status.conditions.hold("FileSystemResizePending")
    }

    pub fn resize_error(&self) -> Option<&Condition> {
        ["ControllerResizeError", "NodeResizeError"]
            .iter()
            .find_map(|kind| self.status.conditions.holding(kind))
    }
}

impl Named for Claim {
    fn name(&self) -> &str {
        &self.metadata.name
    }
}

impl ClaimSpec {
    pub fn size(&self) -> Option<Size> {
        size_of(&self.resources.requests.storage)
    }

    pub fn set_size(&mut self, size: Size) {
        self.resources.requests.storage = Some(Quantity::of_size(&size));
    }
}
