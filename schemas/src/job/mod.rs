//! The job: what a producer asks for.

mod action;
mod batch;
pub(crate) mod digest;
mod guard;
mod params;
mod redact;
mod validate;
mod verify;

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::{
    action::{Action, Interruption, SpecUse},
    batch::{Batch, Limit},
    guard::{EarlierSnapshot, Guard},
    params::{DataDisks, Include, Params, WaitFor},
    verify::{Checks, HttpCheck, OnFailure, Verify},
};
use crate::{
    Key, Name, Owner, Spec, TargetName, ThingKind, VmSpec, spec::pool::PoolSpec,
    spelling::display_as_serialized,
};

/// One change to one VM or machine pool.
///
/// Read jobs with [`Job::from_json`], [`Job::from_value`] or [`read_file`](crate::read_file), which
/// also validate them.
// Defaults are never serialized, so that a field added later leaves every digest as it was.
#[serde_with::apply(Option => #[serde(default, skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(description = "One change to one VM or machine pool.")]
#[non_exhaustive]
pub struct Job {
    /// The version of the job format: 1.
    #[schemars(range(min = 1, max = 1))]
    pub version: Option<u32>,
    /// The idempotency key. The same job under the same key runs once.
    pub key: Key,
    /// The customer for whom the job runs. It can then touch only that owner's VMs, and its `key`, `after` and
    /// `batch.id` are that owner's own.
    pub owner: Option<Owner>,
    /// Which person asked for the job. It stands in its events.
    pub actor: Option<Name>,
    /// A target in the workers' configuration.
    pub target: TargetName,
    /// The VM, by name or native id.
    pub vm: Option<Name>,
    /// A Rancher machine pool, as `cluster/name`, in place of `vm`.
    pub pool: Option<Name>,
    /// What to do.
    pub action: Action,
    /// The action's own arguments.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "null_as_default")]
    #[schemars(with = "Option<Params>")]
    pub params: Params,
    /// The state to bring about. A field left out stays as it is; `null` restores its default.
    pub spec: Option<Spec>,
    /// For an `update`: the values that the fields in `spec` had. One that has changed since is left as it is, and
    /// named in `warnings`. A field that is left out here had no value.
    pub if_still: Option<Spec>,
    /// What must be true of the VM, or the job fails before any write.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "null_as_default")]
    #[schemars(with = "Option<Expect>")]
    pub expect: Expect,
    /// Whether a change of spec may stop or restart a running VM.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disruption: Disruption,
    /// How to tell that the guest is healthy. In a batch, a job that restarts its VM asks the guest agent by default.
    pub verify: Option<Verify>,
    /// What the job does about its changes if it fails. By default they stay.
    pub on_failure: Option<OnFailure>,
    /// Plan only: the result says what would change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
    /// The caller's own data, echoed in every event of the job.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "null_as_default")]
    #[schemars(with = "Option<Map<String, Value>>")]
    pub metadata: Map<String, Value>,
    /// Bulk jobs give way to normal ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: Priority,
    /// Do not start before this time.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub not_before: Option<Timestamp>,
    /// Do not start after this time. By default, `max_age` after the job was published, or after its last wait.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub expires_at: Option<Timestamp>,
    /// Keys of jobs already submitted, which must succeed first.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "null_as_default")]
    #[schemars(with = "Option<Vec<Key>>")]
    pub after: Vec<Key>,
    /// The rollout that the job is part of.
    pub batch: Option<Batch>,
    /// Reasons not to run the job, which `vmjobs submit` fills in. Jobs that differ only in this are the same job.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "null_as_default")]
    #[schemars(with = "Option<Guard>")]
    pub guard: Guard,
}

/// What must be true of the VM before anything is written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    /// The `resource.uid` of an earlier result, so that a VM made since under that name is safe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// The node that the VM must be on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The `plan` of a dry run of this job. The job fails if it would now do anything else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// Labels that must have these values. `null` means that the label must not be there.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, Option<String>>,
}

/// Whether a change of spec may stop or restart a running VM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Disruption {
    /// No: the change is staged for the next restart, or refused.
    #[default]
    None,
    /// Yes, where the change needs it.
    Restart,
}

/// Which jobs get a free slot first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Priority {
    /// Somebody is waiting for it.
    #[default]
    Normal,
    /// Background work. It leaves `reserved_slots` free and keeps to maintenance windows.
    Bulk,
}

display_as_serialized!(Disruption, Priority);

impl Job {
    /// A job on a VM, with every optional field left out.
    pub fn new(key: Key, target: TargetName, vm: Name, action: Action) -> Self {
        Self {
            version: None,
            key,
            owner: None,
            actor: None,
            target,
            vm: Some(vm),
            pool: None,
            action,
            params: Params::default(),
            spec: None,
            if_still: None,
            expect: Expect::default(),
            disruption: Disruption::default(),
            verify: None,
            on_failure: None,
            dry_run: false,
            metadata: Map::new(),
            priority: Priority::default(),
            not_before: None,
            expires_at: None,
            after: Vec::new(),
            batch: None,
            guard: Guard::default(),
        }
    }

    /// The job as it travels on the wire. It holds the job's secrets.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a job has only text for keys")
    }

    /// The VM or pool, as the job spells it.
    pub fn subject(&self) -> &str {
        self.vm.as_ref().or(self.pool.as_ref()).map_or("", Name::as_str)
    }

    /// Whether the subject has the form of a native id: a number or a UUID.
    pub fn spells_an_id(&self) -> bool {
        let subject = self.subject();
        let is_uuid =
            subject.len() == 36 && subject.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        is_uuid || subject.bytes().all(|byte| byte.is_ascii_digit())
    }

    /// The id or the new name that the job gives its VM, by which later jobs may spell it.
    pub fn alias(&self) -> Option<&str> {
        let spec = self.vm_spec();
        let given = [
            self.params.id.as_deref(),
            spec.proxmox.as_ref().and_then(|block| block.name.as_deref()),
            spec.dynamix.as_ref().and_then(|block| block.name.as_deref()),
        ];
        given.into_iter().flatten().find(|alias| *alias != self.subject() && !self.dry_run)
    }

    /// The job's spec, or an empty one.
    pub fn spec_or_empty(&self) -> &Spec {
        self.spec.as_ref().unwrap_or_else(|| Spec::empty(self.pool.is_some()))
    }

    /// The spec of a job on a VM. It is empty where the job has none.
    pub fn vm_spec(&self) -> &VmSpec {
        self.spec_or_empty().vm()
    }

    /// The spec of a job on a pool. It is empty where the job has none.
    pub fn pool_spec(&self) -> &PoolSpec {
        self.spec_or_empty().pool()
    }

    /// Whether all that the job asks for is that its VM be as its spec says.
    pub fn describes_its_vm(&self) -> bool {
        matches!(self.action, Action::Update | Action::Ensure | Action::Create | Action::Clone)
    }

    /// Whether the job writes nothing, whatever it finds.
    pub fn only_reads(&self) -> bool {
        self.dry_run || !self.action.writes()
    }

    /// Whether the job makes its VM, or does if there is none.
    pub fn may_make_vm(&self) -> bool {
        self.makes_vm() || self.action == Action::Ensure
    }

    /// Whether the job makes its VM, and fails if there is one.
    pub fn makes_vm(&self) -> bool {
        matches!(self.action, Action::Create | Action::Clone)
            || self.action == Action::RestoreBackup && self.params.from.is_some()
    }

    /// Whether the job takes its VM back to a snapshot or a backup.
    pub fn goes_back(&self) -> bool {
        matches!(self.action, Action::Rollback | Action::RestoreBackup) && !self.makes_vm()
    }

    /// Whether the job takes a snapshot or a backup.
    pub fn takes_snapshot(&self) -> bool {
        matches!(self.action, Action::Snapshot | Action::Backup) && !self.dry_run
    }

    /// Whether the job destroys disks, snapshots or backups, with nothing of its own to take their place. A
    /// `snapshot` or `backup` prunes only once its new one is there.
    pub fn destroys_data(&self) -> bool {
        let holds_data =
            |kind: &ThingKind| matches!(kind, ThingKind::Disk | ThingKind::Snapshot | ThingKind::Backup);
        let replaces_it = self.takes_snapshot() || self.makes_vm() || self.action == Action::MoveDisk;
        !self.dry_run && !replaces_it && self.action.may_destroy().iter().any(holds_data)
    }

    /// Whether the job may destroy or interrupt something that it finds, so that it matters which VM that is.
    /// Its batch then has a canary and a budget of failures by default.
    pub fn may_do_harm(&self) -> bool {
        let finds_its_vm = !self.only_reads() && !self.makes_vm();
        let replaces_machines = self.pool.is_some() && self.action.takes_spec();
        finds_its_vm && (self.destroys_data() || self.permits_interruption() || replaces_machines)
    }

    /// Whether the job has permission to interrupt a running VM.
    pub fn permits_interruption(&self) -> bool {
        let stops = self.vm_spec().power == Some(crate::spec::WantedPower::Stopped);
        // On a pool, `force` lifts the guards on etcd, so it must not also be the usual way to delete one.
        let forced =
            self.action.interruption() == Interruption::WithForce && self.params.force && self.pool.is_none();
        self.action.interrupts() && !self.makes_vm()
            || forced
            || stops
            || self.disruption == Disruption::Restart
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Many languages write an empty map or list as `null`.
fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
