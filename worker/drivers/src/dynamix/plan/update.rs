//! Taking a compute to a spec: what can be done live, then one stop at most, then the hardware.

use serde_json::Value;
use vmjobs_schemas::{Action, Code, Failure, Job, Power, spec::WantedPower};

use super::{draft::Draft, hardware, limits, settings};
use crate::common::Stop;
use crate::dynamix::{state::BOOT, steps::Write};

pub fn plan(draft: &mut Draft<'_>) -> Result<(), Failure> {
    refuse_what_is_fixed(draft)?;
    let (request, block) = (draft.request, limits::block(draft.spec));
    let wanted = wanted_power(request.job)?;
    let enabled = (!block.enabled.is_absent()).then(|| block.enabled.value() != Some(&false));
    let (was_disabled, was_stopped) =
        (draft.compute.summary.status == "DISABLED", draft.power() == Power::Stopped);
    if was_disabled && enabled == Some(true) {
        draft.push(Write::Enable { enabled: true }, "enable");
    }
    settings::plan(draft)?;
    // A compute is pinned to the host that it runs on: before it stops, or after it starts.
    if !was_stopped {
        settings::pin(draft);
    }

    let mut trial = Draft::new(request, &draft.compute);
    let needs = hardware::plan(&mut trial)?;
    let may_restart = request.may_restart() && draft.power() == Power::Running;
    let staged = needs.restart_to_show || request.reboot_required;
    if wanted == Some(Power::Stopped) {
        draft.stop(Stop::ForGood, request.job.params.force)?;
    } else if let Some(field) = needs.stop.filter(|_| !was_stopped) {
        refuse_to_interrupt(draft, field, wanted)?;
        draft.stop(Stop::UntilDone, request.job.params.force)?;
    } else if staged && may_restart {
        draft.stop(Stop::UntilDone, request.job.params.force)?;
    }
    let stays_up = draft.power() != Power::Stopped;
    draft.plan.reboot_required = stays_up && staged;
    // Only the reply says whether a disk grew online.
    draft.plan.then_replan = stays_up && may_restart && needs.grows_boot_disk;
    hardware::plan(draft)?;

    let restart_is_owed = request.stopped || draft.plan.steps.iter().any(|step| step.restart.is_some());
    if wanted == Some(Power::Running) && !restart_is_owed {
        draft.start();
    }
    if was_stopped {
        settings::pin(draft);
    }
    if was_disabled && enabled != Some(true) && !draft.plan.steps.is_empty() {
        let message =
            format!("{} is disabled; set `dynamix.enabled: true` to change it", request.job.subject());
        return Err(Failure::new(Code::InvalidState, message));
    }
    if enabled == Some(false) {
        draft.ensure(Write::Enable { enabled: false }, "disable");
    }
    Ok(())
}

/// The power state that the job asks for, in any of its three ways.
pub fn wanted_power(job: &Job) -> Result<Option<Power>, Failure> {
    let spec = job.vm_spec();
    let disabled = (limits::block(spec).enabled.value() == Some(&false)).then_some(false);
    let wishes = [spec.power.map(|power| power == WantedPower::Running), job.params.auto_start, disabled];
    match (wishes.contains(&Some(true)), wishes.contains(&Some(false))) {
        (true, true) => Err(Failure::invalid(
            "power",
            "`power`, `params.auto_start` and `dynamix.enabled` contradict each other",
        )),
        (true, false) => Ok(Some(Power::Running)),
        (false, stopped) => Ok(stopped.then_some(Power::Stopped)),
    }
}

fn refuse_to_interrupt(draft: &Draft<'_>, field: &str, wanted: Option<Power>) -> Result<(), Failure> {
    let (request, vm) = (draft.request, draft.request.job.subject());
    if !request.may_restart() && request.action != Action::Rebuild {
        let message = format!("{field}: this change needs {vm} stopped; set `disruption: restart`");
        return Err(Failure::new(Code::DisruptionNotAllowed, message));
    }
    if draft.power() != Power::Running && wanted.is_none() {
        let message = format!(
            "{field}: this change needs a stop, after which {vm} could not be left as it is; give `power`"
        );
        return Err(Failure::new(Code::InvalidState, message));
    }
    Ok(())
}

/// What only creation can set must already be as asked.
fn refuse_what_is_fixed(draft: &Draft<'_>) -> Result<(), Failure> {
    let (spec, compute, block) = (draft.spec, &draft.compute, limits::block(draft.spec));
    let boot = compute.boot_disk();
    let pool = spec.disks.get(BOOT).and_then(|disk| disk.value()?.storage.as_ref());
    if limits::image_id(spec)?.is_some_and(|image| image != compute.image_id) {
        return Err(Failure::invalid(
            "image",
            format_args!("the compute was made from image {}; only `rebuild` changes that", compute.image_id),
        ));
    }
    // These two cannot be read, so `ensure` takes them as describing a compute that it may have to create.
    let job = draft.request.job;
    let may_create =
        job.action == Action::Create || job.action == Action::Ensure && job.params.from.is_none();
    let differs = [
        ("dynamix.driver", block.compute_driver().is_some_and(|driver| driver.to_string() != compute.driver)),
        (
            "dynamix.without_boot_disk",
            block.without_boot_disk.is_some_and(|without| without != boot.is_none()),
        ),
        ("dynamix.sep_id", block.sep_id.is_some() && block.sep_id != boot.map(|disk| disk.sep_id)),
        ("disks.boot.storage", pool.is_some() && pool != boot.map(|disk| &disk.pool)),
        (
            "cloud_init",
            !spec.cloud_init.is_absent()
                && !same_userdata(&limits::userdata(spec).unwrap_or_default(), compute.userdata.expose()),
        ),
        ("dynamix.is", block.is.is_some() && !may_create),
        ("dynamix.ipa_type", block.ipa_type.is_some() && !may_create),
    ];
    // The platform may rewrite user data, and the job that has just sent it need not ask.
    let just_sent = |path: &str| path == "cloud_init" && may_create && draft.request.created;
    match differs.iter().find(|(path, differs)| *differs && !just_sent(path)) {
        Some((path, _)) => Err(Failure::unsupported(
            path,
            "is fixed when a compute is created, and this one has another value",
        )),
        None => Ok(()),
    }
}

fn same_userdata(wanted: &str, held: &str) -> bool {
    let parsed = |text| serde_json::from_str::<Value>(text).ok();
    wanted == held || parsed(wanted).is_some_and(|wanted| Some(wanted) == parsed(held))
}
