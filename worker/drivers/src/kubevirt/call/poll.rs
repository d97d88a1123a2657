//! Whether the cluster has got to where a step was meant to take it.
//!
//! `status.observedGeneration` plays no part: it lags for ever on a stopped VM, with a restart
//! pending, and after a hotplug. And KubeVirt never gives up, so the deadlines are ours.

use std::time::Duration;

use jiff::Timestamp;
use vmjobs_engine::{Call, Completion, Fault, Progress};
use vmjobs_schemas::{Code, Failure, Period, Power};

use crate::kube::{Client, Kind, Write};
use crate::kubevirt::api::MIGRATION;
use crate::kubevirt::model::{Claim, DataVolume, Operation, Trouble};
use crate::kubevirt::operation::{Course, Followed, follow};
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
        (Until::Gone | Until::Unlocked, Act::Write(Write::Delete { kind, name, uid, .. })) => {
            let found = client.get_as::<Operation>(kind, name).await?.filter(|it| it.metadata.uid == *uid);
            Ok(match found.map(|it| it.metadata.finalizers.join(", ")) {
                Some(finalizers) => {
                    clock.bear(None, [], &format!("{name} is still held by its finalizers: {finalizers}"))
                }
                None if step.until == Until::Unlocked => plan_again("the VM has yet to be started"),
                None => Progress::DONE,
            })
        }
        (Until::Ended, Act::Write(write)) => {
            let (kind, name) = write.target();
            Ok(of_operation(kind, name, follow(client, kind, name).await?, clock))
        }
        (Until::Grown { disk }, Act::Write(write)) => {
            let (kind, name) = write.target();
            let is_mounted = run_state(client, call.vm).await?.is_some_and(|vm| vm.is_up());
            // The next read shows a claim that has gone.
            let claim = client.get_as::<Claim>(kind, name).await?;
            Ok(claim.map_or(Progress::DONE, |claim| of_growth(disk, &claim, is_mounted, clock)))
        }
        (Until::Imported { .. }, Act::Write(write)) => {
            let (kind, name) = write.target();
            Ok(of_import(client.get_as(kind, name).await?, clock))
        }
        (until, _) => {
            let Some(mut vm) = run_state(client, call.vm).await? else {
                return Ok(Progress::Failed(vanished(call.vm).into()));
            };
            if matches!(until, Until::Provisioned | Until::Applied | Until::Moved { .. })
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

/// The step counts as not done, and the job goes by what its next read shows.
fn plan_again(message: impl std::fmt::Display) -> Progress {
    Progress::Failed(Fault::Stale(Failure::new(Code::TaskFailed, message)))
}

fn of_vm(until: &Until, vm: &Vm, clock: Clock) -> Progress {
    // Some storage fills a disk only once its VM starts, and that time is not held against the start.
    let filled = vm.data_volumes.values().filter_map(|it| it.status.conditions.holding("Ready")?.since());
    let clock = clock.since(filled.max());
    match until {
        // A restart that came before a new disk is filled would leave the VM down for as long as that takes.
        Until::Provisioned | Until::Applied | Until::Moved { .. } if !vm.is_provisioned() => {
            clock.bear(vm.disk_trouble(), vm.data_volumes.values(), "its disks are not ready")
        }
        Until::Running { after } if vm.is_up() && vm.boot_uid() != after.as_deref() => Progress::DONE,
        // The last guest is still shutting down. To fail here would have the job cut it off.
        Until::Running { .. }
            if vm.boot().is_some_and(|boot| boot.metadata.is_deleting())
                && vm.grace_period() > Some(clock.elapsed) =>
        {
            Progress::Running
        }
        Until::Running { .. } => {
            let trouble = vm.start_trouble();
            // A VM that keeps crashing has a new instance each time.
            let created =
                vm.boot().filter(|_| trouble.is_none()).and_then(|it| it.metadata.created.parse().ok());
            let status = format!("the VM is still {}", vm.object.status.summary);
            clock.since(created).bear(trouble, vm.data_volumes.values(), &status)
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
        Until::Paused { .. } => clock.bear(Some(format!("the VM is {}", vm.power()).into()), [], ""),
        Until::Applied | Until::Moved { .. } => match still_to_apply(until, vm) {
            None => Progress::DONE,
            Some(_) if staged::cannot_plug(vm) => {
                left_for_restart("a hotplug needs a migration, and the VM cannot migrate", staged::TEMPLATE)
            }
            Some(_) if clock.elapsed < clock.patience => Progress::Running,
            Some(what) => {
                left_for_restart(&format!("after {}, {what}", Period(clock.patience)), staged::TEMPLATE)
            }
        },
        _ => Progress::DONE,
    }
}

impl Clock {
    /// Counts from `moment`, if that came after the step began.
    fn since(self, moment: Option<Timestamp>) -> Self {
        let age = moment.map(|moment| Timestamp::now().duration_since(moment).try_into().unwrap_or_default());
        Self { elapsed: self.elapsed.min(age.unwrap_or(Duration::MAX)), ..self }
    }

    fn has_had_enough_of(self, trouble: &Trouble) -> bool {
        self.since(trouble.since).elapsed >= self.patience
    }

    /// Goes on waiting, unless the cluster has been in trouble, or silent, for too long.
    fn bear<'a>(
        self,
        trouble: Option<Trouble>,
        volumes: impl IntoIterator<Item = &'a DataVolume>,
        status: &str,
    ) -> Progress {
        let is_filling = volumes.into_iter().any(DataVolume::is_filling);
        let limit = LONGEST_SILENCE.max(self.patience);
        match trouble {
            Some(trouble) if self.has_had_enough_of(&trouble) => failed(Code::TaskFailed, trouble.why),
            None if self.elapsed >= limit && !is_filling => {
                failed(Code::Timeout, format_args!("after {}, {status}", Period(limit)))
            }
            _ => Progress::Running,
        }
    }
}

/// What has yet to happen before the cluster's word on a change to a running VM is final.
fn still_to_apply(until: &Until, vm: &Vm) -> Option<&'static str> {
    let boot = vm.boot()?;
    if vm.controller_lags() {
        return Some("KubeVirt has not looked at the VM");
    }
    // The instance shows its new network a moment before it says that it is not on it yet.
    let is_unmoved = matches!(until, Until::Moved { after } if *after == boot.status.migration.uid);
    (staged::is_plugging(vm) || (is_unmoved && !vm.restart_required()))
        .then_some("the hotplug has not finished")
}

fn left_for_restart(why: &str, path: &str) -> Progress {
    let warning = format!("{why}; the change takes effect at the next restart");
    Progress::Done(Completion { warning: Some(warning), staged: Some(path.to_owned()) })
}

fn of_growth(disk: &str, claim: &Claim, is_mounted: bool, clock: Clock) -> Progress {
    let unfinished = format!("the claim {} has not grown", claim.metadata.name);
    match claim.resize_error().map(Trouble::from) {
        Some(error) => {
            clock.bear(Some(Trouble { why: format!("{unfinished}: {}", error.why), ..error }), [], "")
        }
        None if claim.size() < claim.spec.size() => clock.bear(None, [], &unfinished),
        None if !claim.awaits_node() || !is_mounted => Progress::DONE,
        None if clock.elapsed < clock.patience => Progress::Running,
        None => left_for_restart(&format!("{unfinished} on its node"), &format!("disks.{disk}")),
    }
}

/// The next plan looks at how it ended, and removes a volume that is of no use.
fn of_import(volume: Option<DataVolume>, clock: Clock) -> Progress {
    let unfilled = volume.filter(|volume| !volume.is_filled());
    match unfilled.map(|volume| clock.bear(volume.trouble().map(Trouble::from), [&volume], "")) {
        Some(Progress::Running) => Progress::Running,
        _ => Progress::DONE,
    }
}

fn of_operation(kind: &Kind, name: &str, found: Option<Followed>, clock: Clock) -> Progress {
    let Some(operation) = found else {
        let message = format!("the {} {name} was removed before the job saw how it ended", kind.name);
        return Progress::Failed(Fault::Unanswered(Failure::new(Code::Unanswered, message)));
    };
    match &operation.course {
        Course::Succeeded => Progress::DONE,
        Course::Running => Progress::Running,
        Course::Stalled(trouble) if !clock.has_had_enough_of(trouble) => Progress::Running,
        // It is in nothing's way, and KubeVirt removes old migrations.
        Course::Failed(_) if *kind == MIGRATION => failed(Code::TaskFailed, operation.complaint(kind)),
        // The next plan finds the object, deletes it, and fails with its reason.
        _ => plan_again(operation.complaint(kind)),
    }
}
