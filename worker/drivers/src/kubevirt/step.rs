//! A step is one write and the state to wait for after it. Steps are a stored format.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vmjobs_schemas::Period;
use vmjobs_schemas::spec::kubevirt::RunStrategy;

use super::api::VM;
use super::model::VirtualMachine;
use super::operation::Followed;
use super::vm::Vm;
use crate::kube::{Kind, Write};

/// One write to the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub(super) act: Act,
    pub(super) until: Until,
    /// Set on the step that starts a VM again. It is planned long before it is sent, so its `act` is
    /// chosen anew from the VM as it is by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) resumes: Option<RunStrategy>,
    /// Set on the step that takes back a start which did not go through. Its `act` too is chosen when it is sent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) withdraws: bool,
    /// Set on a restore: the DataVolumes that the VM no longer has after it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) discards: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "act", rename_all = "snake_case")]
pub(super) enum Act {
    Write(Write),
    /// A subresource. These take no precondition and leave no receipt, so the step notes which boot
    /// it was meant for.
    Ask {
        order: Order,
        boot: Option<String>,
    },
    /// Takes a queued start out of the VM's status. `vm` holds only that, and the version that it was planned from.
    CallOff {
        vm: Value,
    },
    /// Undoes another step. Its `writes` are chosen when it is sent.
    ClearUp {
        remains: Remains,
        writes: Vec<Write>,
    },
}

/// What a job that fails may have left unfinished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "of", rename_all = "snake_case")]
pub(super) enum Remains {
    /// The claims of a restore that was given up, which may be a clone's.
    Restore { name: String, claims: Vec<String> },
    /// The disks that the job added to its VM, by their DataVolumes. Those that are whole stay.
    NewDisks { volumes: Vec<String> },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Order {
    Start,
    Stop,
    Kill,
    Restart,
    Reset,
    Pause,
    Resume,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub(super) enum Until {
    /// The write itself is all.
    Stored,
    /// The VM's disks exist, or wait for its first start.
    Provisioned,
    /// Like `Provisioned`, and the change has reached the running VM or the cluster has said that it needs a restart.
    Applied,
    /// Like `Applied`, for a NIC that goes to another network. That takes a later migration than `after`.
    Moved {
        after: String,
    },
    /// The claim that was patched has what it asks for.
    Grown {
        disk: String,
    },
    /// The restore that was deleted, since it kept the VM from starting again, is gone. The start is still to come.
    Unlocked,
    /// The VM runs, in another boot than `after`.
    Running {
        after: Option<String>,
    },
    /// The VM is off. With `then_force`, running out of time is for the next step to deal with.
    Stopped {
        within: Period,
        then_force: bool,
        /// When KubeVirt cuts the power by itself, for a job that did not ask for that.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cut_after: Option<Period>,
    },
    Paused {
        paused: bool,
    },
    /// The object that was deleted is gone.
    Gone,
    /// The migration, snapshot, restore or clone that was created has ended.
    Ended,
    /// The DataVolume that was created is filled, or cannot be. `replaces` deletes the one before it.
    Imported {
        replaces: Option<Write>,
    },
    /// The step only tidies up, and the job then fails with this.
    Abandoned {
        reason: String,
    },
}

impl Act {
    pub fn ask(order: Order, vm: &Vm) -> Self {
        Self::Ask { order, boot: vm.boot_uid().map(str::to_owned) }
    }

    pub fn patch(vm: &Vm, object: &VirtualMachine) -> Self {
        Self::Write(Write::patch(VM, &vm.object, object, "changed"))
    }

    /// A write that changes nothing, for a step that only waits for what the cluster is doing already.
    pub fn receipt(vm: &Vm) -> Self {
        Self::patch(vm, &vm.object)
    }

    pub fn call_off(vm: &Vm) -> Self {
        let (metadata, mut status) = (&vm.object.metadata, vm.object.status.clone());
        status.requests.retain(|request| request.action != "Start");
        let metadata =
            json!({"name": metadata.name, "uid": metadata.uid, "resourceVersion": metadata.version});
        Self::CallOff {
            vm: json!({"apiVersion": VM.api_version, "kind": VM.name, "metadata": metadata, "status": status}),
        }
    }

    pub fn choose(vm: &Vm, strategy: RunStrategy) -> Self {
        let mut object = vm.object.clone();
        object.set_run_strategy(strategy);
        Self::patch(vm, &object)
    }

    /// How a VM that is not up is started under `strategy`, which the subresource would not always keep.
    pub fn start(vm: &Vm, strategy: RunStrategy) -> Self {
        match strategy {
            _ if vm.is_meant_to_run() => Self::receipt(vm),
            RunStrategy::Manual => Self::ask(Order::Start, vm),
            RunStrategy::RerunOnFailure if vm.object.run_strategy() == Some(strategy) => {
                Self::ask(Order::Start, vm)
            }
            _ => Self::choose(vm, strategy),
        }
    }
}

impl Step {
    pub(super) fn new(act: Act, until: Until) -> Self {
        Self { act, until, resumes: None, withdraws: false, discards: Vec::new() }
    }

    pub(super) fn write(write: Write, until: Until) -> Self {
        Self::new(Act::Write(write), until)
    }

    /// Deletes an operation that cannot succeed, and fails the job with its reason.
    pub(super) fn abandon(kind: Kind, operation: &Followed) -> Self {
        let reason = operation.complaint(&kind);
        Self::write(Write::delete(kind, &operation.object), Until::Abandoned { reason })
    }

    pub(super) fn clear_up(remains: Remains) -> Self {
        Self::new(Act::ClearUp { remains, writes: Vec::new() }, Until::Stored)
    }

    /// An operation does not own the claims that it makes, so they stay when it is deleted unfinished.
    pub(super) fn clear_up_after(operation: &Followed) -> Option<Self> {
        let (name, claims) = (operation.restore_name().to_owned(), operation.claims.clone());
        (!claims.is_empty()).then(|| Self::clear_up(Remains::Restore { name, claims }))
    }

    /// The object of this kind that it creates.
    pub(super) fn creates(&self, wanted: &Kind) -> Option<&Value> {
        match &self.act {
            Act::Write(Write::Create { kind, object }) if kind == wanted => Some(object),
            _ => None,
        }
    }
}
