//! Starting, stopping and restarting, in ways that keep the run strategy that the VM's owner chose.

use std::time::Duration;

use vmjobs_engine::{Plan, Planned, PowerOp, Request};
use vmjobs_schemas::spec::WantedPower::{self, Running, Stopped};
use vmjobs_schemas::spec::kubevirt::RunStrategy::{self, Always, Halted, Manual, Once, RerunOnFailure};
use vmjobs_schemas::{Code, Failure, Period, Power, VmSpec};

use crate::kube::Write;
use crate::kubevirt::api::INSTANCE;
use crate::kubevirt::step::{Act, Order, Step, Until};
use crate::kubevirt::vm::Vm;

/// How long a node gets to end a VM whose power is cut.
const KILL_TIME: Period = Period::from_secs(300);
/// How long after its own grace period a VM is seen to have gone.
const GRACE_MARGIN: Duration = Duration::from_secs(30);

/// `power`, or else what follows from a run strategy that the VM does not have yet.
pub fn wanted_power(spec: &VmSpec, vm: &Vm) -> Result<Option<WantedPower>, Failure> {
    let Some(strategy) = spec.kubevirt.as_ref().and_then(|block| block.run_strategy) else {
        return Ok(spec.power);
    };
    let is_new = Some(strategy) != vm.object.run_strategy();
    let refuse = |why: String| Err(Failure::invalid("spec.power", why));
    match (strategy, spec.power) {
        (Always, Some(Stopped)) | (Halted, Some(Running)) => {
            refuse(format!("contradicts the run strategy {strategy}"))
        }
        (Once, Some(Stopped)) if vm.is_meant_to_run() => {
            refuse(format!("KubeVirt stops a VM under {strategy} by halting it"))
        }
        (Once | RerunOnFailure, Some(Stopped)) if is_new => {
            refuse(format!("choosing {strategy} starts the VM"))
        }
        (Halted, None) if is_new => Ok(Some(Stopped)),
        (Always | Once | RerunOnFailure, None) if is_new => Ok(Some(Running)),
        (_, power) => Ok(power),
    }
}

/// It carries the run strategy, which a VM that was stopped by halting it no longer shows.
pub fn start_again(vm: &Vm) -> Option<Step> {
    let strategy = vm.object.run_strategy().filter(|_| vm.is_meant_to_run())?;
    let step = Step::new(Act::ask(Order::Start, vm), Until::Running { after: None });
    Some(Step { resumes: Some(strategy), ..step })
}

pub fn switch(vm: &Vm, op: PowerOp, request: &Request<'_, Step>) -> Result<Plan<Step>, Failure> {
    let (act, until, summary) = match op {
        PowerOp::Pause => (Act::ask(Order::Pause, vm), Until::Paused { paused: true }, "pause"),
        PowerOp::Resume => (Act::ask(Order::Resume, vm), Until::Paused { paused: false }, "resume"),
        PowerOp::Start => return first_start(vm, request.done).map(Plan::from),
        PowerOp::Shutdown { force: false, .. } | PowerOp::Reboot { .. }
            if vm.is_up() && vm.is_being_killed() =>
        {
            let why =
                "its terminationGracePeriodSeconds is 0, so KubeVirt would cut the power; set params.force";
            return Err(Failure::new(
                Code::DisruptionNotAllowed,
                format_args!("{} cannot shut down: {why}", vm.name()),
            ));
        }
        // A paused guest would not hear the request, and be cut off when its time is over.
        PowerOp::Shutdown { .. } | PowerOp::Reboot { .. } if vm.power() == Power::Paused => {
            return Ok(Plan::needs_running());
        }
        // This start is the job's own, and goes through once it can.
        PowerOp::PowerOff if request.stopped_for_now && vm.boot().is_none() && vm.has_request("Start") => {
            return Ok(Plan::default());
        }
        PowerOp::Shutdown { .. } | PowerOp::PowerOff if has_stubborn_start(vm) => {
            (Act::call_off(vm), Until::Stored, "call off the start")
        }
        PowerOp::Shutdown { timeout, force } => {
            let grace = vm.grace_period();
            let own = grace.filter(|_| request.options.patient).map(|it| it.saturating_add(GRACE_MARGIN));
            let within = Period(timeout.max(own.unwrap_or_default()));
            let cut_after = grace.filter(|_| vm.is_up() && !force).map(Period);
            (shut_down(vm)?, Until::Stopped { within, then_force: force, cut_after }, "stop")
        }
        PowerOp::PowerOff => return cut_power(vm).map(Plan::from),
        PowerOp::Reboot { .. } | PowerOp::Reset => {
            let until = Until::Running { after: vm.boot_uid().map(str::to_owned) };
            match (strategy(vm)?, vm.boot()) {
                // KubeVirt's own restart refuses this strategy.
                (Once, _) => return Ok(Plan::needs_stopped()),
                _ if op == PowerOp::Reset => (Act::ask(Order::Reset, vm), until, "reset"),
                // Deleting an instance by its uid cannot happen twice.
                (Always, Some(boot)) => (Act::Write(Write::delete(INSTANCE, boot)), until, "restart"),
                _ => (Act::ask(Order::Restart, vm), until, "restart"),
            }
        }
    };
    Ok(Planned::new(Step::new(act, until), summary).into())
}

/// KubeVirt never gives up, so a job that fails takes its start back, unless the VM ran before the job.
fn first_start(vm: &Vm, done: &[Step]) -> Result<Planned<Step>, Failure> {
    let was_off = !vm.is_meant_to_run() && !done.iter().any(|it| matches!(it.until, Until::Stopped { .. }));
    let undo =
        was_off.then(|| Step { withdraws: true, ..Step::new(Act::ask(Order::Stop, vm), Until::Stored) });
    Ok(Planned { undo, ..Planned::new(Step::new(start(vm)?, Until::Running { after: None }), "start") })
}

/// What keeps a VM that is not up from starting later. `None` if it is up, or is not going to start.
pub fn withdraw_start(vm: &Vm) -> Result<Option<(Act, Until)>, Failure> {
    let stopped = Until::Stopped { within: KILL_TIME, then_force: true, cut_after: None };
    Ok(match vm.is_meant_to_run() && !vm.is_up() {
        false => None,
        true if has_stubborn_start(vm) => Some((Act::call_off(vm), Until::Stored)),
        true => Some((shut_down(vm)?, stopped)),
    })
}

/// Whether a start is queued that no stop would replace. With no guest KubeVirt refuses a stop, and it answers a
/// start that is queued on a halted VM by making it `Always`.
fn has_stubborn_start(vm: &Vm) -> bool {
    let stops_by_halting = !matches!(vm.object.run_strategy(), Some(Manual | RerunOnFailure));
    vm.has_request("Start") && (vm.boot().is_none() || (stops_by_halting && vm.has_request("Stop")))
}

fn strategy(vm: &Vm) -> Result<RunStrategy, Failure> {
    let unknown = "the VM has a run strategy that jobs cannot start or stop it under";
    vm.object.run_strategy().ok_or_else(|| Failure::new(Code::InvalidState, unknown))
}

fn start(vm: &Vm) -> Result<Act, Failure> {
    match strategy(vm)? {
        Once if !vm.is_meant_to_run() => {
            Err(Failure::new(Code::InvalidState, "the VM has had its one run; set another run strategy"))
        }
        Halted => Ok(Act::start(vm, vm.object.strategy_to_start_under())),
        strategy => Ok(Act::start(vm, strategy)),
    }
}

fn shut_down(vm: &Vm) -> Result<Act, Failure> {
    Ok(match strategy(vm)? {
        Manual | RerunOnFailure if !vm.is_meant_to_run() => Act::receipt(vm),
        // With neither a boot nor a request, only halting keeps a `RerunOnFailure` VM from its first boot.
        Manual | RerunOnFailure if vm.boot().is_some() || !vm.object.status.requests.is_empty() => {
            Act::ask(Order::Stop, vm)
        }
        _ => Act::choose(vm, Halted),
    })
}

/// KubeVirt refuses a cut where there is no guest, or no grace period left to shorten.
fn cut_power(vm: &Vm) -> Result<Planned<Step>, Failure> {
    let act = if vm.boot().is_some() && !vm.is_being_killed() {
        strategy(vm).map(|_| Act::ask(Order::Kill, vm))?
    } else {
        shut_down(vm)?
    };
    let until = Until::Stopped { within: KILL_TIME, then_force: false, cut_after: None };
    Ok(Planned::new(Step::new(act, until), "cut the power"))
}

/// The step that keeps a forced delete from waiting out a long grace period.
pub fn hasten(vm: &Vm) -> Option<Planned<Step>> {
    vm.grace_period().filter(|grace| *grace > KILL_TIME.0).and_then(|_| cut_power(vm).ok())
}
