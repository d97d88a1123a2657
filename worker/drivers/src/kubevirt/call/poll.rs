//! Whether the cluster has got to where a step was meant to take it.
//!
//! `status.observedGeneration` plays no part: it lags for ever on a stopped VM, with a restart
//! pending, and after a hotplug. And KubeVirt never gives up, so the deadlines are ours.

use std::time::Duration;

use vmjobs_engine::{Call, Completion, Fault, Progress};
use vmjobs_schemas::{Code, Failure, Period, Power};

use crate::kube::{Client, Write};
use crate::kubevirt::model::{DataVolume, Operation};
use crate::kubevirt::read::{add_data_volumes, run_state};
use crate::kubevirt::staged;
use crate::kubevirt::step::{Act, Step, Until};
use crate::kubevirt::vm::{Vm, vanished};

/// How long a VM may take to come up or go away while nothing is said to be wrong, and no disk is filling.
const LONGEST_SILENCE: Duration = Duration::from_secs(15 * 60);

/// How long a step has waited, and how long it may while the cluster reports trouble.
#[derive(Clone, Copy)]
struct Clock {
    elapsed: Duration,
    patience: Duration,
}

pub async fn poll(
    client: &Client,
    step: &Step,
    call: &Call<'_>,
    patience: Duration,
) -> Result<Progress, Fault> {
    let clock = Clock { elapsed: call.elapsed, patience };
    match (&step.until, &step.act) {
        (Until::Abandoned { reason }, _) => Ok(failed(Code::TaskFailed, reason)),
        (Until::Gone | Until::Ended, Act::Write(write)) => {
            let (kind, name) = write.target();
            Ok(of_object(write, client.get_as(kind, name).await?, clock))
        }
        (Until::Imported { .. }, Act::Write(write)) => {
            let (kind, name) = write.target();
            Ok(of_import(client.get_as(kind, name).await?, clock))
        }
        (until, _) => {
            let Some(mut vm) = run_state(client, call.vm).await? else {
                return Ok(Progress::Failed(vanished(call.vm).into()));
            };
            if matches!(until, Until::Provisioned | Until::Applied)
                || (matches!(until, Until::Running { .. }) && vm.power() == Power::Unknown)
            {
                add_data_volumes(client, &mut vm).await?;
            }
            Ok(of_vm(until, &vm, clock))
        }
    }
}

fn failed(code: Code, message: impl std::fmt::Display) -> Progress {
    Progress::Failed(Failure::new(code, message).into())
}

fn of_vm(until: &Until, vm: &Vm, clock: Clock) -> Progress {
    match until {
        // A restart that came before a new disk is filled would leave the VM down for as long as that takes.
        Until::Provisioned | Until::Applied if !vm.is_provisioned() => {
            clock.bear(vm.disk_trouble(), vm.data_volumes.values(), "its disks are not ready")
        }
        Until::Running { after } if vm.is_up() && vm.boot_uid() != after.as_deref() => Progress::DONE,
        Until::Running { .. } => {
            let status = format!("the VM is still {}", vm.object.status.summary);
            clock.bear(vm.start_trouble(), vm.data_volumes.values(), &status)
        }
        Until::Stopped { cut_after, .. } if vm.power() == Power::Stopped => {
            let warning = cut_after.filter(|grace| clock.elapsed >= grace.0).map(|grace| {
                format!("the VM was not seen off within its grace period, {grace}, so KubeVirt may have cut its power")
            });
            Progress::Done(Completion { warning, staged: None })
        }
        Until::Stopped { within, .. } if clock.elapsed < within.0 => Progress::Running,
        Until::Stopped { then_force: true, .. } => Progress::DONE,
        Until::Stopped { within, .. } => failed(
            Code::Timeout,
            format_args!(
                "the guest did not shut down within {within}; KubeVirt cuts its power when the VM's own grace period ends"
            ),
        ),
        Until::Paused { paused } if vm.is_up() && (vm.power() == Power::Paused) == *paused => Progress::DONE,
        Until::Paused { .. } => clock.bear(Some(format!("the VM is {}", vm.power())), [], ""),
        Until::Applied => match still_to_apply(vm) {
            None => Progress::DONE,
            Some(_) if clock.elapsed < clock.patience => Progress::Running,
            Some(what) => Progress::Done(Completion {
                warning: Some(format!(
                    "after {}, {what}; the change takes effect at the next restart",
                    Period(clock.patience)
                )),
                staged: Some(staged::TEMPLATE.to_owned()),
            }),
        },
        _ => Progress::DONE,
    }
}

impl Clock {
    /// Goes on waiting, unless the cluster has been in trouble, or silent, for too long.
    fn bear<'a>(
        self,
        trouble: Option<String>,
        volumes: impl IntoIterator<Item = &'a DataVolume>,
        status: &str,
    ) -> Progress {
        let is_filling = volumes.into_iter().any(DataVolume::is_filling);
        let limit = LONGEST_SILENCE.max(self.patience);
        match trouble {
            Some(trouble) if self.elapsed >= self.patience => failed(Code::TaskFailed, trouble),
            None if self.elapsed >= limit && !is_filling => {
                failed(Code::Timeout, format_args!("after {}, {status}", Period(limit)))
            }
            _ => Progress::Running,
        }
    }
}

/// What has yet to happen before the cluster's word on a change to a running VM is final.
fn still_to_apply(vm: &Vm) -> Option<&'static str> {
    if vm.boot().is_some() && vm.controller_lags() {
        return Some("KubeVirt has not looked at the VM");
    }
    staged::is_plugging(vm).then_some("the hotplug has not finished")
}

/// The next plan looks at how it ended, and removes a volume that is of no use.
fn of_import(volume: Option<DataVolume>, clock: Clock) -> Progress {
    let unfilled = volume.filter(|volume| !volume.is_filled());
    match unfilled.map(|volume| clock.bear(volume.trouble(), [&volume], "")) {
        Some(Progress::Running) => Progress::Running,
        _ => Progress::DONE,
    }
}

/// Of an object that was deleted, or an operation that was created.
fn of_object(write: &Write, found: Option<Operation>, clock: Clock) -> Progress {
    let (kind, name) = write.target();
    match (write, found) {
        (Write::Delete { uid, .. }, Some(found)) if found.metadata.uid == *uid => {
            let finalizers = found.metadata.finalizers.join(", ");
            clock.bear(None, [], &format!("{name} is still held by its finalizers: {finalizers}"))
        }
        (Write::Delete { .. }, _) => Progress::DONE,
        (_, Some(operation)) => match operation.status.ending() {
            None => Progress::Running,
            Some(Ok(())) => Progress::DONE,
            Some(Err(reason)) => {
                failed(Code::TaskFailed, format_args!("{} {name} failed: {reason}", kind.name))
            }
        },
        (_, None) => Progress::Failed(Fault::Unanswered(Failure::new(
            Code::Unanswered,
            format_args!("the {} {name} was removed before the job saw how it ended", kind.name),
        ))),
    }
}
