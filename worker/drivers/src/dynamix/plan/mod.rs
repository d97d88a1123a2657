//! From a job and an observation to a list of writes. Nothing here does I/O.

mod create;
mod draft;
mod hardware;
mod limits;
mod settings;
mod update;

use serde_json::Value;
use vmjobs_engine::{Plan, Planned, Request, change};
use vmjobs_schemas::{Action, Code, DataDisks, Failure, Power};

use self::draft::Draft;
pub use self::{create::create_form, limits::image_id};
use super::{
    compute::Compute,
    observe::{Observed, only},
    state::BOOT,
    steps::{Step, Write},
};
use crate::common::Stop;

pub fn plan(request: &Request<'_, Step>, observed: &Observed, groups: &[u64]) -> Result<Plan<Step>, Failure> {
    let job = request.job;
    if let Some(group) = limits::block(job.vm_spec()).rg_id.filter(|group| !groups.contains(group)) {
        return Err(Failure::invalid(
            "dynamix.rg_id",
            format_args!("{group} is not among the target's groups, {groups:?}"),
        ));
    }
    let Some(compute) = &observed.compute else {
        return match request.action {
            Action::Restore => restore(request, observed),
            _ => create::plan(request, observed, groups),
        };
    };
    let mut draft = Draft::new(request, compute);
    let (power, status) = (compute.summary.power(), compute.summary.status.as_str());
    let cannot = |state: &dyn std::fmt::Display| {
        Err(Failure::new(
            Code::InvalidState,
            format_args!("cannot {} {}: it is {state}", request.action, job.subject()),
        ))
    };
    match (request.action, power) {
        (Action::Delete, _) => {
            // Disks that go to the bin come back with a restore. Those of a compute that skips it would not.
            let permanently = job.params.permanently;
            let write =
                Write::Delete { permanently, detach_disks: job.params.detach_disks.unwrap_or(permanently) };
            draft.push(write, if permanently { "destroy" } else { "move to the recycle bin" }).interrupts =
                power != Power::Stopped;
        }
        _ if matches!(status, "MODELED" | "ERROR") => return cannot(&status),
        (Action::Update, _) => update::plan(&mut draft)?,
        (Action::Restore, _) | (Action::Stop, Power::Stopped) => {}
        _ if status == "DISABLED" => return cannot(&"disabled; set `dynamix.enabled: true` first"),
        (Action::Rebuild, _) => rebuild(&mut draft)?,
        (Action::Start | Action::Resume, Power::Running) | (Action::Pause, Power::Paused) => {}
        (Action::Start, _) | (Action::Resume, Power::Paused) => draft.start(),
        (Action::Stop, _) => draft.stop(Stop::ForGood, job.params.force)?,
        (Action::Pause, Power::Running) => draft.push(Write::Pause, "pause").interrupts = true,
        // Unlike the platform's own reboot, a stop and a start can each be probed.
        (Action::Reboot, Power::Running) => draft.stop(Stop::UntilDone, job.params.force)?,
        (Action::Reset, Power::Running) => draft.push(Write::Reset, "reset").interrupts = true,
        (Action::Snapshot | Action::DeleteSnapshot, _) => snapshots(&mut draft, compute)?,
        (Action::Rollback, _) => {
            let label = request.snapshot_name();
            require_snapshot(compute, &label)?;
            draft.stop(Stop::UntilDone, true)?;
            draft.push(Write::Rollback { label: label.clone() }, format!("roll back to {label}"));
        }
        _ => return cannot(&power),
    }
    Ok(draft.plan)
}

fn restore(request: &Request<'_, Step>, observed: &Observed) -> Result<Plan<Step>, Failure> {
    let (vm, expect) = (request.job.subject(), &request.job.expect);
    let missing = || Failure::new(Code::NotFound, format_args!("{vm} is not in the recycle bin"));
    let binned = only(vm, &observed.binned)?.ok_or_else(missing)?;
    // The engine checks `expect` only on a VM that exists.
    let labelled = expect.labels.iter().all(|(key, value)| binned.tags.get(key) == value.as_ref());
    if !labelled || expect.uid.as_ref().is_some_and(|uid| *uid != binned.uid()) {
        return Err(Failure::new(
            Code::PreconditionFailed,
            format_args!("expect: does not hold for the deleted {vm}"),
        ));
    }
    let step = |write, summary| Planned::new(Step { compute: binned.id, write }, summary);
    Ok(Plan::from_iter([step(Write::Restore, "restore"), step(Write::Enable { enabled: true }, "enable")]))
}

fn snapshots(draft: &mut Draft<'_>, compute: &Compute) -> Result<(), Failure> {
    let request = draft.request;
    if request.action == Action::Snapshot {
        let label = request.snapshot_name();
        if compute.has_snapshot(&label) {
            return Err(Failure::new(
                Code::AlreadyExists,
                format_args!("there is already a snapshot {label}"),
            ));
        }
        let made = change(format!("snapshots.{label}"), Value::Null, &label);
        draft.push(Write::Snapshot { label: label.clone() }, format!("snapshot {label}")).changes.push(made);
    }
    let mut oldest_first: Vec<_> = compute.snap_sets.iter().collect();
    oldest_first.sort_by_key(|snapshot| snapshot.timestamp);
    for label in request.snapshots_to_delete(oldest_first.iter().map(|snapshot| snapshot.label.as_str())) {
        let gone = change(format!("snapshots.{label}"), label, Value::Null);
        draft
            .push(Write::DeleteSnapshot { label: label.into() }, format!("delete snapshot {label}"))
            .changes
            .push(gone);
    }
    Ok(())
}

fn require_snapshot(compute: &Compute, label: &str) -> Result<(), Failure> {
    let missing =
        || Failure::new(Code::NotFound, format_args!("{} has no snapshot {label}", compute.summary.name));
    compute.has_snapshot(label).then_some(()).ok_or_else(missing)
}

fn rebuild(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let (request, spec) = (draft.request, draft.request.job.vm_spec());
    if request.done.iter().any(|step| matches!(step.write, Write::Redeploy { .. })) {
        return update::plan(draft);
    }
    let params = &request.job.params;
    let image = image_id(spec)?.ok_or_else(|| Failure::invalid("image", "a rebuild needs an image's id"))?;
    let old = draft.compute.boot_disk();
    let write = Write::Redeploy {
        image,
        size_gb: limits::disk_gb(spec, BOOT)?.or(old.map(|disk| disk.size_max)),
        data_disks: params.data_disks.unwrap_or(DataDisks::Keep),
        old_image: draft.compute.image_id,
        old_boot_disk: old.map(|disk| disk.id),
    };
    let stop = if update::wanted_power(request.job)? == Some(Power::Stopped) {
        Stop::ForGood
    } else {
        Stop::UntilDone
    };
    if params.force_stop {
        draft.power_off(stop)
    } else {
        draft.stop(stop, params.force)?
    }
    draft.push(write, format!("redeploy from image {image}"));
    // The rest is planned on the new disk, but whatever it would refuse is refused now.
    update::plan(&mut Draft::new(request, &draft.compute))?;
    draft.plan.then_replan = true;
    Ok(())
}
