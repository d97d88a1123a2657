//! A VM as the cluster holds it: the VirtualMachine, its current boot, and what its volumes refer to.

use std::collections::BTreeMap;
use std::time::Duration;

use vmjobs_schemas::{Code, Failure, Power, spec::kubevirt::RunStrategy};

use super::api::VM;
use super::model::{
    Claim, Condition, DataVolume, DiskDevice, DiskTarget, Instance, InstanceSpec, Metadata, Named, Owner,
    RESTART_REQUIRED, Secret, Snapshot, Trouble, VirtualMachine, find, given,
};

const DEFAULT_GRACE_SECONDS: u64 = 30;

#[derive(Clone, Default)]
pub struct Vm {
    pub object: VirtualMachine,
    pub instance: Option<Instance>,
    /// These three are by name, and hold what exists of what the volumes refer to.
    pub data_volumes: BTreeMap<String, DataVolume>,
    pub claims: BTreeMap<String, Claim>,
    /// A Secret that was not looked up has no entry, and one that does not exist is `None`.
    pub secrets: BTreeMap<String, Option<Secret>>,
}

impl Vm {
    pub fn name(&self) -> &str {
        &self.object.metadata.name
    }

    pub fn is_template(&self) -> bool {
        self.object.metadata.labels.get(super::api::TEMPLATE_LABEL).is_some_and(|value| value == "true")
    }

    pub fn uid(&self) -> &str {
        &self.object.metadata.uid
    }

    pub fn template(&self) -> &InstanceSpec {
        self.object.template()
    }

    /// The metadata of a new object that goes when the VM does.
    pub fn child(&self, name: impl Into<String>) -> Metadata {
        let owner = Owner {
            api_version: VM.api_version.into(),
            kind: VM.name.into(),
            name: self.name().to_owned(),
            uid: self.uid().to_owned(),
            controller: true,
            ..Owner::default()
        };
        Metadata { owners: vec![owner], ..Metadata::named(name) }
    }

    /// The instance, unless its guest has ended.
    pub fn boot(&self) -> Option<&Instance> {
        self.instance.as_ref().filter(|instance| !instance.has_ended())
    }

    pub fn boot_uid(&self) -> Option<&str> {
        self.boot().map(|boot| boot.metadata.uid.as_str())
    }

    /// Whether it has ever had an instance. Only then does the controller note a generation, and it clears none.
    pub fn has_booted(&self) -> bool {
        self.instance.is_some() || self.object.status.desired_generation > 0
    }

    /// Whether the job is making it from nothing, so that it has nothing to keep.
    pub fn is_blank(&self) -> bool {
        self.object.metadata.created.is_empty()
    }

    pub fn has_request(&self, action: &str) -> bool {
        self.object.status.requests.iter().any(|request| request.action == action)
    }

    /// Whether the VM runs, or will without anyone asking again.
    pub fn is_meant_to_run(&self) -> bool {
        let stays_up =
            self.boot().is_some_and(|boot| !boot.metadata.is_deleting()) && !self.has_request("Stop");
        let is_new = self.object.status.run_strategy != Some(RunStrategy::RerunOnFailure);
        match self.object.run_strategy() {
            Some(RunStrategy::Always) => true,
            Some(RunStrategy::Halted) => false,
            Some(RunStrategy::Once) => stays_up || self.instance.is_none(),
            Some(RunStrategy::RerunOnFailure) if is_new => true,
            _ => stays_up || self.has_request("Start"),
        }
    }

    /// How long the guest gets to shut down before KubeVirt cuts its power. It is fixed at the boot.
    pub fn grace_period(&self) -> Option<Duration> {
        self.boot().map(|boot| Duration::from_secs(boot.spec.grace_period.unwrap_or(DEFAULT_GRACE_SECONDS)))
    }

    /// Whether the guest would be given no time to shut down.
    pub fn is_being_killed(&self) -> bool {
        self.grace_period() == Some(Duration::ZERO)
    }

    /// A VM that is on its way up or down is `Unknown`.
    pub fn power(&self) -> Power {
        let runs = |boot: &Instance| boot.status.phase == "Running" && !boot.metadata.is_deleting();
        match (self.boot(), self.is_meant_to_run()) {
            _ if !self.object.status.requests.is_empty() => Power::Unknown,
            (None, false) => Power::Stopped,
            (Some(boot), true) if runs(boot) && boot.is_paused() => Power::Paused,
            (Some(boot), true) if runs(boot) => Power::Running,
            _ => Power::Unknown,
        }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.power(), Power::Running | Power::Paused)
    }

    pub fn node(&self) -> Option<String> {
        given(&self.boot()?.status.node)
    }

    /// Whether the cluster says that it holds a change back for the next boot.
    pub fn restart_required(&self) -> bool {
        self.boot().is_some() && self.object.status.conditions.hold(RESTART_REQUIRED)
    }

    /// Whether the controller has yet to look at the latest change to a VM that has an instance.
    pub fn controller_lags(&self) -> bool {
        self.object.status.desired_generation < self.object.metadata.generation
    }

    pub fn is_provisioned(&self) -> bool {
        let mut templates = self.object.spec.data_volume_templates.iter();
        templates
            .all(|template| self.data_volumes.get(template.name()).is_some_and(DataVolume::is_provisioned))
    }

    pub fn disk_trouble(&self) -> Option<Trouble> {
        self.data_volumes.values().find_map(DataVolume::trouble).map(Trouble::from)
    }

    /// Why the VM is not coming up. `DataVolumeError` is left to the volumes, since one restart of an importer shows so.
    pub fn start_trouble(&self) -> Option<Trouble> {
        const FAILING: [&str; 5] = [
            "ErrorPvcNotFound",
            "ErrorUnschedulable",
            "ErrImagePull",
            "ImagePullBackOff",
            "CrashLoopBackOff",
        ];
        let (summary, conditions) = (&self.object.status.summary, &self.object.status.conditions);
        let failure = conditions.holding("Failure").map(Trouble::from);
        let summary = FAILING.contains(&summary.as_str()).then(|| {
            let mut causes = ["PodScheduled", "Synchronized", "Ready"].into_iter();
            let cause = causes.find_map(|kind| conditions.failing(kind)?.explanation());
            let why = cause.map_or(summary.clone(), |cause| format!("{summary}: {cause}"));
            // The other two begin anew with each try.
            Trouble { why, since: conditions.failing("PodScheduled").and_then(Condition::since) }
        });
        let ended = self.instance.as_ref().filter(|instance| instance.status.phase == "Failed");
        let ended = ended.map(|instance| format!("its instance failed: {}", instance.status.reason).into());
        self.disk_trouble().or(failure).or(summary).or(ended)
    }

    /// The device of a new disk. Where a preference gives the disks their bus, the guest may know no other.
    pub fn new_disk(&self, name: &str) -> DiskDevice {
        let has_no_bus =
            |disk: &DiskDevice| disk.cdrom.is_none() && disk.disk.as_ref().is_none_or(|it| it.bus.is_empty());
        let is_preferred = self.object.spec.preference.is_some()
            && self.template().domain.devices.disks.iter().any(has_no_bus);
        let bus = if is_preferred { "" } else { "virtio" }.to_owned();
        DiskDevice {
            name: name.to_owned(),
            disk: Some(DiskTarget { bus, ..Default::default() }),
            ..Default::default()
        }
    }

    /// Snapshots share one namespace, so those that jobs take are named after their VM too.
    pub fn snapshot_object_name(&self, name: &str) -> String {
        format!("{}.{name}", self.name())
    }

    /// The name that jobs know one of its snapshots by.
    pub fn snapshot_name<'a>(&self, snapshot: &'a Snapshot) -> &'a str {
        let whole = &snapshot.metadata.name;
        whole.strip_prefix(&self.snapshot_object_name("")).unwrap_or(whole)
    }

    /// The one of its snapshots that jobs know by `name`. Both `web.old` and `old` go by `old`.
    pub fn snapshot_among<'a>(
        &self,
        snapshots: &'a [Snapshot],
        name: &str,
    ) -> Result<Option<&'a Snapshot>, Failure> {
        let mut found = snapshots.iter().filter(|snapshot| self.snapshot_name(snapshot) == name);
        match (found.next(), found.next()) {
            (Some(_), Some(_)) => {
                let other = self.snapshot_object_name(name);
                let why =
                    format_args!("`{name}` means both of the VirtualMachineSnapshots `{name}` and `{other}`");
                Err(Failure::invalid("params.snapshot", why))
            }
            (only, _) => Ok(only),
        }
    }

    /// KubeVirt leaves out each disk whose storage has no snapshots, and still calls the rest ready.
    pub fn can_go_back_to(&self, snapshot: &Snapshot) -> bool {
        let status = &snapshot.status;
        status.ready_to_use
            && !status.indications.iter().any(|indication| indication == "PartialSnapshot")
            && !status.volumes.excluded.iter().any(|volume| self.has_claim_behind(volume))
    }

    /// Volumes with no claim, such as cloud-init's, hold nothing that a snapshot would need.
    pub fn has_claim_behind(&self, volume: &str) -> bool {
        find(&self.template().volumes, volume).is_some_and(|volume| volume.claim_name().is_some())
    }
}

pub fn vanished(name: &str) -> Failure {
    Failure::new(Code::NotFound, format_args!("{name} was deleted while the job was under way"))
}
