//! Starting, stopping, suspending and resetting.

use vmjobs_engine::{Options, Ownership, Plan, PowerOp};
use vmjobs_schemas::{Code, Failure, Power, Thing, ThingKind};

use super::draft::Draft;
use crate::gce::{
    fields::nics::ephemeral_loss,
    model::{Instance, JOB_LABEL},
    step::{Step, Write},
    version,
};

pub fn start_again(instance: &Instance) -> Step {
    Step::new(instance, version::in_use(instance), Write::Start)
}

pub fn switch(draft: &mut Draft<'_>, op: PowerOp, options: Options) -> Result<(), Failure> {
    let local_ssds: Vec<_> =
        draft.instance.local_ssds().map(|ssd| Thing::new(ThingKind::Disk, &ssd.device_name)).collect();
    let discard_local_ssd = options.discard_local_ssd.filter(|_| !local_ssds.is_empty());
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
        PowerOp::Shutdown { force: false, .. } if draft.instance.scheduling.skip_guest_os_shutdown => {
            let name = &draft.instance.name;
            let message =
                format!("{name} has skipGuestOsShutdown, so a stop cuts its power; set params.force");
            return Err(Failure::new(Code::DisruptionNotAllowed, message));
        }
        PowerOp::Start => (Write::Start, "start"),
        PowerOp::Resume => (Write::Resume, "resume"),
        PowerOp::Reset => (Write::Reset, "reset"),
        PowerOp::Pause => (Write::Suspend { discard_local_ssd }, "suspend"),
        // Google gives the guest a time of its own choosing, and then cuts the power.
        PowerOp::Shutdown { .. } => (Write::Stop { discard_local_ssd, at_once: false }, "stop"),
        PowerOp::PowerOff => (Write::Stop { discard_local_ssd, at_once: true }, "power off"),
    };
    if !matches!(write, Write::Stop { .. } | Write::Suspend { .. }) {
        draft.push(write, summary);
        return Ok(());
    }
    if !options.stays_off {
        require_way_back(draft)?;
    }
    let lost = match discard_local_ssd {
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
    // Nobody has yet been told the address of an instance that this job has made.
    let is_new = draft.instance.labels.get(JOB_LABEL) == Some(&draft.marker.to_string());
    let nics = draft.instance.network_interfaces.iter().filter(|_| !is_new);
    let released = nics.filter_map(|nic| ephemeral_loss(nic, &draft.related)).collect();
    let planned = draft.push(write, summary);
    planned.unseen = released;
    planned.destroys = lost.into_iter().map(|ssd| (ssd, Ownership::Sole)).collect();
    Ok(())
}

/// Refuses to take down an instance that no job could bring up again.
fn require_way_back(draft: &Draft<'_>) -> Result<(), Failure> {
    let mut disks =
        draft.instance.disks.iter().filter_map(|attached| draft.related.disks.get(&attached.source));
    disks.find(|disk| disk.has_supplied_key()).map_or(Ok(()), |disk| {
        let why = format_args!("it starts only with the customer-supplied key of the disk {}", disk.name);
        Err(Failure::unsupported("vm", why))
    })
}
