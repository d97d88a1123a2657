//! Starting, stopping and pausing.

use vmjobs_engine::{Plan, PowerOp};
use vmjobs_schemas::{Failure, Period, Power};

use crate::libvirt::model::{Domain, Step, Write};

pub fn switch(domain: &Domain, op: PowerOp) -> Result<Plan<Step>, Failure> {
    if matches!(op, PowerOp::Shutdown { .. } | PowerOp::PowerOff) {
        domain.require_settled()?;
    }
    let (write, summary) = match (op, domain.power) {
        (PowerOp::Start | PowerOp::Shutdown { .. }, Power::Unknown) => {
            return Err(domain.unfit("has crashed; stop it with params.force"));
        }
        (PowerOp::Shutdown { .. }, Power::Paused) => return Ok(Plan::needs_running()),
        // A new QEMU process, unlike a reboot from inside the guest, takes up what is staged and leaves a trace.
        (PowerOp::Reboot { .. }, _) => return Ok(Plan::needs_stopped()),
        (PowerOp::Shutdown { timeout, force }, _) => {
            (Write::Shutdown { timeout: Period(timeout), force, run: None }, "shut down")
        }
        (PowerOp::PowerOff, _) => (Write::PowerOff { run: None }, "power off"),
        (PowerOp::Start, _) => (Write::Start, "start"),
        (PowerOp::Resume, _) => (Write::Resume, "resume"),
        (PowerOp::Pause, _) => (Write::Pause, "pause"),
        (PowerOp::Reset, _) => (Write::Reset, "reset"),
    };
    Ok(domain.at.plan(write, summary).into())
}
