//! Starting and stopping.

use vmjobs_engine::{Plan, Planned, change};
use vmjobs_schemas::{Action, Code, Failure, Power};

use super::{Request, planned};
use crate::proxmox::{
    observe::Vm,
    steps::{Step, Write},
};

pub fn plan(request: &Request<'_>, vm: &Vm) -> Result<Plan<Step>, Failure> {
    let is_hibernating = vm.lock() == Some("suspended");
    let step = match (request.action, vm.power) {
        (Action::Start | Action::Resume, Power::Running)
        | (Action::Stop, Power::Stopped)
        | (Action::Pause, Power::Paused) => return Ok(Plan::default()),
        (Action::Start, _) | (Action::Resume, Power::Paused) => run(vm),
        (Action::Resume, _) if is_hibernating => run(vm),
        (Action::Stop, _) => shut_down(request, vm)?,
        // Proxmox's own reboot cannot cut the power of a guest that ignores it.
        (Action::Reboot, Power::Running | Power::Paused) if request.job.params.force => restart(request, vm)?,
        (Action::Reboot, Power::Running) => {
            planned(vm, Write::Reboot { timeout: seconds(request) }, "reboot").interrupting()
        }
        (Action::Reset, Power::Running | Power::Paused) => planned(vm, Write::Reset, "reset").interrupting(),
        (Action::Pause, Power::Running) => switch(vm, Write::Pause, "pause", Power::Paused).interrupting(),
        (action, power) => {
            let message = format!("cannot {action} {}, which is {power}", request.job.subject());
            return Err(Failure::new(Code::InvalidState, message));
        }
    };
    Ok(step.into())
}

/// Makes a stopped or paused VM run.
pub fn run(vm: &Vm) -> Planned<Step> {
    match vm.power {
        Power::Stopped => switch(vm, Write::Start, "start", Power::Running),
        _ => switch(vm, Write::Resume, "resume", Power::Running),
    }
}

pub fn shut_down(request: &Request<'_>, vm: &Vm) -> Result<Planned<Step>, Failure> {
    let force = request.job.params.force;
    match vm.power {
        Power::Paused if force => Ok(cut(vm)),
        Power::Paused => {
            let message = "a paused guest cannot shut down; resume it first, or set params.force";
            Err(Failure::new(Code::InvalidState, message))
        }
        _ => {
            let write = Write::Shutdown { timeout: seconds(request), force };
            Ok(switch(vm, write, "shut down", Power::Stopped).interrupting())
        }
    }
}

pub fn cut(vm: &Vm) -> Planned<Step> {
    switch(vm, Write::Stop, "cut the power", Power::Stopped).interrupting()
}

/// Shuts the VM down until the job ends, however it ends.
pub fn restart(request: &Request<'_>, vm: &Vm) -> Result<Planned<Step>, Failure> {
    let stop = Planned { changes: Vec::new(), ..shut_down(request, vm)? };
    Ok(stop.until_done(Step::on(vm, Write::Start)))
}

fn switch(vm: &Vm, write: Write, summary: &str, to: Power) -> Planned<Step> {
    planned(vm, write, summary).changing([change("power", vm.power, to)])
}

fn seconds(request: &Request<'_>) -> u64 {
    request.shutdown_timeout().as_secs_f64().ceil() as u64
}
