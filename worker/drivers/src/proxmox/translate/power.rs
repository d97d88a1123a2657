//! Starting and stopping.

use std::time::Duration;

use vmjobs_engine::{Plan, Planned, PowerOp};
use vmjobs_schemas::{Code, Failure, Power};

use crate::proxmox::model::{Step, Vm, Write};

pub fn switch(op: PowerOp, vm: &Vm) -> Result<Plan<Step>, Failure> {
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

fn seconds(timeout: Duration) -> u64 {
    timeout.as_secs_f64().ceil() as u64
}
