//! Whether the cluster has got to where a step was meant to take it.
//!
//! `status.observedGeneration` plays no part: it lags for ever on a stopped VM, with a restart
//! pending, and after a hotplug. And KubeVirt never gives up, so the deadlines are ours.

use std::time::Duration;

use serde_json::Value;
use vmjobs_engine::{Call, Completion, Fault, Progress};
use vmjobs_schemas::{Code, Failure, Period, Power};

use super::observe::{add_data_volumes, run_state};
use super::steps::{Act, Step, Until, vanished};
use super::vm::{Vm, import_trouble};
use crate::kube::object::{condition, explanation, given, items, name, text, uid};
use crate::kube::quantity::read_size;
use crate::kube::{Client, Write};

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
        (Until::Gone | Until::Ended | Until::Imported { .. }, Act::Write(write)) => {
            let (kind, name) = write.target();
            Ok(of_object(&step.until, write, client.get(kind, name).await?.as_ref(), clock))
        }
        (until, _) => {
            let name = call.job.subject();
            let Some(mut vm) = run_state(client, name).await? else {
                return Ok(Progress::Failed(vanished(name).into()));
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
    let is_up = matches!(vm.power(), Power::Running | Power::Paused);
    match until {
        // A restart that came before a new disk is filled would leave the VM down for as long as that takes.
        Until::Provisioned | Until::Applied if !is_provisioned(vm) => {
            clock.bear(vm.disk_trouble(), vm.data_volumes.values(), "its disks are not ready")
        }
        Until::Running { after } if is_up && vm.boot().map(uid) != after.as_deref() => Progress::DONE,
        Until::Running { .. } => {
            let status = format!("the VM is still {}", text(&vm.object["status"]["printableStatus"]));
            clock.bear(vm.start_trouble(), vm.data_volumes.values(), &status)
        }
        Until::Stopped { .. } if vm.power() == Power::Stopped => Progress::DONE,
        Until::Stopped { within, .. } if clock.elapsed < within.0 => Progress::Running,
        Until::Stopped { then_force: true, .. } => Progress::DONE,
        Until::Stopped { within, .. } => failed(
            Code::Timeout,
            format_args!(
                "the guest did not shut down within {within}; KubeVirt cuts its power when the VM's own grace period ends"
            ),
        ),
        Until::Paused { paused } if is_up && (vm.power() == Power::Paused) == *paused => Progress::DONE,
        Until::Paused { .. } => clock.bear(Some(format!("the VM is {}", vm.power())), [], ""),
        Until::Applied => match still_to_apply(vm) {
            None => Progress::DONE,
            Some(_) if clock.elapsed < clock.patience => Progress::Running,
            Some(what) => Progress::Done(Completion {
                warning: Some(format!(
                    "after {}, {what}; the change takes effect at the next restart",
                    Period(clock.patience)
                )),
                reboot_required: true,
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
        volumes: impl IntoIterator<Item = &'a Value>,
        status: &str,
    ) -> Progress {
        let is_filling =
            volumes.into_iter().any(|volume| text(&volume["status"]["phase"]).ends_with("InProgress"));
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

fn is_provisioned(vm: &Vm) -> bool {
    items(&vm.object["spec"]["dataVolumeTemplates"]).iter().all(|template| {
        let phase = vm.data_volumes.get(name(template)).map(|volume| text(&volume["status"]["phase"]));
        matches!(phase, Some("Succeeded" | "WaitForFirstConsumer" | "PendingPopulation"))
    })
}

/// What has yet to happen before the cluster's word on a change to a running VM is final.
fn still_to_apply(vm: &Vm) -> Option<&'static str> {
    let boot = vm.boot()?;
    if vm.object["status"]["desiredGeneration"].as_u64() < vm.object["metadata"]["generation"].as_u64() {
        return Some("KubeVirt has not looked at the VM");
    }
    let (wanted, status) = (&vm.template()["domain"], &boot["status"]);
    let lags = |wanted: Option<u64>, current: Option<u64>| wanted.zip(current).is_some_and(|(a, b)| a != b);
    let bytes = |quantity| read_size(quantity).map(|size| size.bytes());
    let plugging =
        ["HotVCPUChange", "HotMemoryChange"].iter().any(|kind| condition(boot, kind, true).is_some())
            || lags(wanted["cpu"]["sockets"].as_u64(), status["currentCPUTopology"]["sockets"].as_u64())
            || lags(bytes(&wanted["memory"]["guest"]), bytes(&status["memory"]["guestCurrent"]));
    (plugging && !vm.restart_required()).then_some("the hotplug has not finished")
}

fn of_object(until: &Until, write: &Write, found: Option<&Value>, clock: Clock) -> Progress {
    let (kind, name) = write.target();
    match (until, write, found) {
        (_, Write::Delete { uid: ours, .. }, Some(found)) if uid(found) == ours => {
            let finalizers =
                Vec::from_iter(items(&found["metadata"]["finalizers"]).iter().map(text)).join(", ");
            clock.bear(None, [], &format!("{name} is still held by its finalizers: {finalizers}"))
        }
        (Until::Gone, ..) => Progress::DONE,
        // The next plan looks at how it ended, and removes a volume that is of no use.
        (Until::Imported { .. }, _, Some(volume)) if volume["status"]["phase"] != "Succeeded" => {
            match clock.bear(import_trouble(volume), [volume], "") {
                Progress::Running => Progress::Running,
                _ => Progress::DONE,
            }
        }
        (Until::Imported { .. }, ..) => Progress::DONE,
        (.., Some(operation)) => of_operation(operation),
        (.., None) => Progress::Failed(Fault::Unanswered(Failure::new(
            Code::Unanswered,
            format_args!("the {} {name} was removed before the job saw how it ended", kind.name),
        ))),
    }
}

fn of_operation(operation: &Value) -> Progress {
    let status = &operation["status"];
    let failure = condition(operation, "Failure", true);
    if status["complete"] == true || (status["phase"] == "Succeeded" && status["readyToUse"] != false) {
        return Progress::DONE;
    }
    if status["phase"] != "Failed" && failure.is_none() {
        return Progress::Running;
    }
    let reason = given(&status["error"]["message"])
        .or_else(|| given(&status["migrationState"]["failureReason"]))
        .or_else(|| failure.or(items(&status["conditions"]).last()).and_then(explanation));
    let reason = reason.unwrap_or_else(|| "KubeVirt gave no reason".to_owned());
    failed(
        Code::TaskFailed,
        format_args!("{} {} failed: {reason}", text(&operation["kind"]), name(operation)),
    )
}
