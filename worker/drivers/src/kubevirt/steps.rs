//! A step is one write and the state to wait for after it. Steps are a stored format.

use serde::{Deserialize, Serialize};
use serde_json::json;
use vmjobs_engine::{Call, Fault, Prepared, Probe, Sent};
use vmjobs_schemas::spec::kubevirt::RunStrategy;
use vmjobs_schemas::{Code, Failure, Period};

use super::api::{INSTANCE_ACTIONS, VM, VM_ACTIONS};
use super::observe::run_state;
use super::vm::Vm;
use crate::kube::object::{condition, is_deleting, uid};
use crate::kube::{Client, Write};

/// One write to the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub(super) act: Act,
    pub(super) until: Until,
    /// Set on the step that starts a VM again. It is planned long before it is sent, so its `act` is
    /// chosen anew from the VM as it is by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) resumes: Option<RunStrategy>,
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
    /// The VM runs, in another boot than `after`.
    Running {
        after: Option<String>,
    },
    /// The VM is off. With `then_force`, running out of time is for the next step to deal with.
    Stopped {
        within: Period,
        then_force: bool,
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
        Self::Ask { order, boot: vm.boot().map(|boot| uid(boot).to_owned()) }
    }

    pub fn patch(vm: &Vm, object: &serde_json::Value) -> Self {
        Self::Write(Write::patch(VM, &vm.object, object, "changed"))
    }

    /// How a VM that is off is started under `strategy`, which a subresource would not always keep.
    pub fn start(vm: &Vm, strategy: RunStrategy) -> Self {
        match strategy {
            RunStrategy::Manual | RunStrategy::RerunOnFailure => Self::ask(Order::Start, vm),
            _ => Self::patch(vm, &vm.with_run_strategy(strategy)),
        }
    }
}

impl Step {
    pub(super) fn new(act: Act, until: Until) -> Self {
        Self { act, until, resumes: None }
    }

    pub(super) fn write(write: Write, until: Until) -> Self {
        Self::new(Act::Write(write), until)
    }

    pub(super) async fn prepare(&mut self, client: &Client, call: &Call<'_>) -> Result<Prepared, Fault> {
        if self.resumes.is_none() && matches!(self.act, Act::Write(_)) {
            return Ok(Prepared::Needed);
        }
        let name = call.job.subject();
        let vm = run_state(client, name).await?.ok_or_else(|| vanished(name))?;
        match (self.resumes, &self.act) {
            (Some(_), _) if vm.is_meant_to_run() => return Ok(Prepared::Skip),
            (Some(strategy), _) => self.act = Act::start(&vm, strategy),
            (None, Act::Ask { order, .. }) if Act::ask(*order, &vm) != self.act => {
                return Err(Fault::Stale(Failure::new(
                    Code::Busy,
                    "the VM was started or stopped meanwhile",
                )));
            }
            _ => {}
        }
        Ok(Prepared::Needed)
    }

    pub(super) async fn send(&self, client: &Client, call: &Call<'_>) -> Result<Sent, Fault> {
        match &self.act {
            Act::Write(write) => write.send(client, call).await?,
            Act::Ask { order, .. } => {
                let (kind, action, body) = match order {
                    Order::Start => (VM_ACTIONS, "start", json!({})),
                    Order::Stop => (VM_ACTIONS, "stop", json!({})),
                    Order::Kill => (VM_ACTIONS, "stop", json!({"gracePeriod": 0})),
                    Order::Restart => (VM_ACTIONS, "restart", json!({})),
                    Order::Reset => (VM_ACTIONS, "restart", json!({"gracePeriodSeconds": 0})),
                    Order::Pause => (INSTANCE_ACTIONS, "pause", json!({})),
                    Order::Resume => (INSTANCE_ACTIONS, "unpause", json!({})),
                };
                client.invoke(&kind, call.job.subject(), action, &body).await?;
            }
        }
        Ok(self.sent(call))
    }

    pub(super) async fn probe(&self, client: &Client, call: &Call<'_>) -> Result<Probe, Fault> {
        match &self.act {
            Act::Write(write) => write.probe(client, call, self.sent(call)).await,
            Act::Ask { order, boot } => Ok(match run_state(client, call.job.subject()).await? {
                Some(vm) if order.shows_in(&vm, boot.as_deref()) => Probe::Happened(self.sent(call)),
                Some(_) => Probe::NotSeen,
                None => Probe::Replan,
            }),
        }
    }

    /// The handle of a task is the object that an operator would look at.
    fn sent(&self, call: &Call<'_>) -> Sent {
        let (kind, name) = match &self.act {
            _ if self.until == Until::Stored => return Sent::DONE,
            Act::Write(write) => write.target(),
            Act::Ask { .. } => (&VM, call.job.subject()),
        };
        Sent::Task(format!("{}/{name}", kind.plural))
    }
}

impl Order {
    /// Whether the order has arrived. A boot that ended for another reason looks the same, and is not
    /// ended a second time either.
    fn shows_in(self, vm: &Vm, meant_for: Option<&str>) -> bool {
        let same_boot = vm.boot().filter(|boot| Some(uid(boot)) == meant_for);
        let is_paused = same_boot.map(|boot| condition(boot, "Paused", true).is_some());
        match self {
            Self::Start => vm.has_request("Start") || (vm.boot().is_some() && same_boot.is_none()),
            Self::Stop if meant_for.is_none() => !vm.is_meant_to_run(),
            Self::Stop | Self::Restart | Self::Reset => {
                same_boot.is_none_or(is_deleting) || vm.has_request("Stop")
            }
            Self::Kill => same_boot.is_none() || (vm.is_being_killed() && !vm.is_meant_to_run()),
            Self::Pause => is_paused != Some(false),
            Self::Resume => is_paused != Some(true),
        }
    }
}

pub(super) fn vanished(name: &str) -> Failure {
    Failure::new(Code::NotFound, format_args!("{name} was deleted while the job was under way"))
}
