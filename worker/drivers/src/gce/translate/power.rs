//! Starting, stopping, suspending and resetting.

use vmjobs_engine::{Ownership, Plan, PowerOp};
use vmjobs_schemas::{Code, Failure, Power, Thing, ThingKind};

use super::draft::Draft;
use crate::gce::{
    model::Instance,
    step::{Step, Write},
    version,
};

pub fn start_again(instance: &Instance) -> Step {
    Step::new(instance, version::in_use(instance), Write::Start)
}

pub fn switch(draft: &mut Draft<'_>, op: PowerOp, discard_local_ssd: Option<bool>) -> Result<(), Failure> {
    let local_ssds: Vec<_> =
        draft.instance.local_ssds().map(|ssd| Thing::new(ThingKind::Disk, &ssd.device_name)).collect();
    let discard_local_ssd = discard_local_ssd.filter(|_| !local_ssds.is_empty());
    let (write, summary) = match op {
        // Google has no gentle reboot.
        PowerOp::Reboot { .. } => {
            draft.plan = Plan::needs_stopped();
            return Ok(());
        }
        // Stopping a suspended instance throws its memory away, which is no shutdown.
        PowerOp::Shutdown { .. } | PowerOp::Reset if draft.instance.power() == Power::Paused => {
            draft.plan = Plan::needs_running();
            return Ok(());
        }
        PowerOp::Start => (Write::Start, "start"),
        PowerOp::Resume => (Write::Resume, "resume"),
        PowerOp::Reset => (Write::Reset, "reset"),
        PowerOp::Pause => (Write::Suspend { discard_local_ssd }, "suspend"),
        // Google gives the guest a time of its own choosing, and then cuts the power.
        PowerOp::Shutdown { .. } => (Write::Stop { discard_local_ssd, at_once: false }, "stop"),
        PowerOp::PowerOff => (Write::Stop { discard_local_ssd, at_once: true }, "power off"),
    };
    let lost = match discard_local_ssd {
        _ if !matches!(write, Write::Stop { .. } | Write::Suspend { .. }) => Vec::new(),
        Some(true) => local_ssds,
        // Google will not go on until it is told what becomes of the data.
        None if !local_ssds.is_empty() => {
            let name = &draft.instance.name;
            let message = format!(
                "{name} has a local SSD; set params.discard_local_ssd to say whether its data may go"
            );
            return Err(Failure::new(Code::InvalidState, message));
        }
        _ => Vec::new(),
    };
    draft.push(write, summary).destroys = lost.into_iter().map(|ssd| (ssd, Ownership::Sole)).collect();
    Ok(())
}
