//! From an op and what was read to a list of writes. Nothing here does I/O.

mod configure;
mod create;
mod destroy;
mod policy;

use vmjobs_engine::{Op, Ownership, Plan, Planned, PowerOp, Request};
use vmjobs_schemas::{Code, Failure, Period, Power, Thing, ThingKind};

pub use self::policy::with_policy;
use super::{
    fields,
    model::Compute,
    read::Seen,
    step::{Step, Write},
};

pub fn translate(request: &Request<'_, Step>, seen: &Seen, groups: &[u64]) -> Result<Plan<Step>, Failure> {
    refuse_what_is_unavailable(&request.op, seen, groups)?;
    let compute = match (request.op, &seen.compute, &seen.deleted) {
        (Op::Create(new), None, _) => return create::translate(request.vm, &new, seen, groups),
        (_, Some(compute), _) | (Op::Undelete, None, Some(compute)) => compute,
        _ => return Err(Failure::new(Code::NotFound, format_args!("{} does not exist", request.vm))),
    };
    let refuse =
        |state: &str| Err(Failure::new(Code::InvalidState, format_args!("{} is {state}", request.vm)));
    let status = compute.summary.status.as_str();
    match request.op {
        Op::Delete(deletion) => Ok(destroy::delete(compute, deletion)),
        // A redeploy removes the old boot disk by itself.
        Op::CleanUp => Ok(destroy::keep_limits(compute, request.done)),
        _ if matches!(status, "MODELED" | "ERROR") => refuse(&format!("{status}, and can only be deleted")),
        Op::Create(new) => Ok(create::finish(&new, compute)),
        Op::Configure(spec) => configure::translate(request, spec.vm(), compute, seen.is_certain),
        Op::Undelete => {
            let restore = compute.summary.is_in_bin().then(|| step(compute, Write::Restore, "restore"));
            Ok(restore
                .into_iter()
                .chain([step(compute, Write::Enable { enabled: true }, "enable")])
                .collect())
        }
        _ if compute.summary.is_disabled() => refuse("disabled; set `dynamix.enabled: true` first"),
        Op::ReplaceBootDisk(disk) => destroy::redeploy(compute, &disk),
        Op::Power(op) => power(compute, op),
        Op::Snapshot { name, .. } => {
            Ok(step(compute, Write::Snapshot { label: name.into() }, format!("snapshot {name}")).into())
        }
        Op::DeleteSnapshot(name) => {
            let delete = step(
                compute,
                Write::DeleteSnapshot { label: name.into() },
                format!("delete snapshot {name}"),
            );
            let delete = delete.destroying(Thing::new(ThingKind::Snapshot, name), Ownership::Sole);
            Ok(compute.has_snapshot(name).then_some(delete).into_iter().collect())
        }
        Op::Rollback(_) if compute.summary.power() != Power::Stopped => Ok(Plan::needs_stopped()),
        Op::Rollback(name) => {
            Ok(step(compute, Write::Rollback { label: name.into() }, format!("roll back to {name}")).into())
        }
        op => Err(op.unsupported()),
    }
}

pub fn start_again(compute: &Compute) -> Option<Step> {
    let is_up = matches!(compute.summary.power(), Power::Running | Power::Paused);
    is_up.then_some(Step::new(compute.summary.id, Write::Start))
}

fn power(compute: &Compute, op: PowerOp) -> Result<Plan<Step>, Failure> {
    let summary = &compute.summary;
    let (write, words) = match (op, summary.power()) {
        // Unlike the platform's own reboot, a stop and a start can each be probed.
        (PowerOp::Reboot { .. }, _) => return Ok(Plan::needs_stopped()),
        (PowerOp::Shutdown { .. } | PowerOp::Reset, Power::Paused) => return Ok(Plan::needs_running()),
        (PowerOp::Shutdown { .. }, Power::Unknown) if !summary.is_in_transit() => {
            let (name, state) = (&summary.name, &summary.tech_status);
            let message =
                format!("{name} is {state}, and cannot shut down; params.force would cut the power");
            return Err(Failure::new(Code::InvalidState, message));
        }
        (PowerOp::Shutdown { timeout, force }, _) => {
            (Write::ShutDown { timeout: Period(timeout), or_else_force: force }, "shut down")
        }
        (PowerOp::PowerOff, _) => (Write::PowerOff, "cut the power"),
        (PowerOp::Start, _) => (Write::Start, "start"),
        (PowerOp::Pause, _) => (Write::Pause, "pause"),
        (PowerOp::Resume, _) => (Write::Resume, "resume"),
        (PowerOp::Reset, _) => (Write::Reset, "reset"),
    };
    Ok(step(compute, write, words).into())
}

/// Refuses an image that the platform lacks, and a resource group that the target does.
fn refuse_what_is_unavailable(op: &Op<'_>, seen: &Seen, groups: &[u64]) -> Result<(), Failure> {
    if let (Op::Create(_) | Op::ReplaceBootDisk(_), Some(flaw)) = (op, &seen.image_flaw) {
        return Err(Failure::new(Code::NotFound, format_args!("spec.image: is not available: {flaw}")));
    }
    let spec = match op {
        Op::Create(new) => new.spec,
        Op::Configure(spec) => spec,
        _ => return Ok(()),
    };
    match fields::block(spec.vm()).rg_id.filter(|group| !groups.contains(group)) {
        Some(group) => Err(Failure::invalid(
            "spec.dynamix.rg_id",
            format_args!("{group} is not among the target's groups, {groups:?}"),
        )),
        None => Ok(()),
    }
}

fn step(compute: &Compute, write: Write, summary: impl Into<String>) -> Planned<Step> {
    Planned::new(Step::new(compute.summary.id, write), summary)
}
