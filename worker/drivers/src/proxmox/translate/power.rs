//! Starting and stopping.

use std::time::Duration;

use vmjobs_engine::{Plan, Planned, PowerOp};
use vmjobs_schemas::{Code, Failure, Power};

use crate::proxmox::model::{Seen, Step, Vm, Write};

pub fn switch(op: PowerOp, vm: &Vm, seen: &Seen) -> Result<Plan<Step>, Failure> {
    if let Some(refusal) = &seen.restart_refusal
        && matches!(op, PowerOp::Shutdown { .. } | PowerOp::PowerOff | PowerOp::Reboot { .. })
    {
        return Err(refusal.clone());
    }
    if let PowerOp::Shutdown { force: false, .. } = op {
        refuse_shutdown_under_ha(vm)?;
    }
    let (write, summary) = match op {
        PowerOp::Start if vm.is_template() => {
            return Err(Failure::new(Code::InvalidState, "vm: a template cannot be started"));
        }
        PowerOp::Shutdown { .. } | PowerOp::Reboot { .. } if vm.power == Power::Paused => {
            return Ok(Plan::needs_running());
        }
        PowerOp::Start => (Write::Start, "start"),
        PowerOp::Resume => (Write::Resume, "resume"),
        PowerOp::Pause => (Write::Pause, "pause"),
        PowerOp::Shutdown { timeout, force } => {
            (Write::Shutdown { timeout: seconds(timeout), force }, "shut down")
        }
        PowerOp::PowerOff => (Write::Stop, "cut the power"),
        PowerOp::Reboot { timeout } => (Write::Reboot { timeout: seconds(timeout), pid: vm.pid }, "reboot"),
        PowerOp::Reset => (Write::Reset, "reset"),
    };
    Ok(Planned::new(Step::on(vm, write), summary).into())
}

/// The HA manager takes every shutdown as one with `force`, and a request cannot be taken back.
pub fn refuse_shutdown_under_ha(vm: &Vm) -> Result<(), Failure> {
    if !vm.is_under_ha() {
        return Ok(());
    }
    let message = format!(
        "params.force: VM {} is under HA, whose manager cuts the power of a guest that has not shut down by \
         `timeout`; set this to allow that. A `reboot` applies staged changes without it",
        vm.id
    );
    Err(Failure::new(Code::DisruptionNotAllowed, message))
}

fn seconds(timeout: Duration) -> u64 {
    timeout.as_secs_f64().ceil() as u64
}
