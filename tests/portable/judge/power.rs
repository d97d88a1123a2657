//! A VM ends in the power state that the action calls for, and is interrupted only with permission.

use vmjobs_schemas::Power::{self, Paused, Running, Stopped};

use crate::portable::trial::Run;

pub fn ends_as_the_action_says(run: &Run<'_>) {
    let (Some(before), Some(after)) = (run.before.power, run.after.power) else { return };
    let evidence = format!("it is {after}, and the job {}", run.ending());
    if run.succeeded() {
        run.require(after == expected(run, before), "a VM ends as the table of power states says", evidence);
    } else {
        run.require(
            after == unless_restarted(run, before),
            "a failed job leaves the power as it was",
            evidence,
        );
    }
    let told = run.finished.outcome.resource.as_ref().and_then(|resource| resource.power);
    run.require(
        told.is_none_or(|told| told == after),
        "a result gives the true power state",
        format!("{told:?}"),
    );
}

fn expected(run: &Run<'_>, before: Power) -> Power {
    match (run.action(), run.job["spec"]["power"].as_str()) {
        ("stop", _) | (_, Some("stopped")) => Stopped,
        ("start" | "reboot" | "reset" | "resume", _) | (_, Some("running")) => Running,
        ("pause", _) => Paused,
        ("rollback" | "rebuild", _) if before == Paused => Running,
        _ => unless_restarted(run, before),
    }
}

/// A restart treats a paused VM as one that runs.
fn unless_restarted(run: &Run<'_>, before: Power) -> Power {
    if before == Paused && run.interruptions > 0 { Running } else { before }
}

pub fn interruptions_are_allowed_and_reported(run: &Run<'_>) {
    let outcome = &run.finished.outcome;
    let may_restart = run.job["disruption"] == "restart";
    let names_one = ["stop", "reboot", "reset", "rollback", "rebuild"].contains(&run.action())
        || run.job["spec"]["power"] == "stopped";
    let count = format!("it was interrupted {} times", run.interruptions);
    let allowed = usize::from(may_restart || names_one);
    run.require(
        run.interruptions <= allowed,
        "a VM is interrupted once at most, and with permission",
        &count,
    );
    run.require(
        outcome.disruptive || run.interruptions == 0,
        "`disruptive` tells of an interruption",
        &count,
    );
    if run.succeeded() && run.after.staged && !run.before.staged {
        run.require(outcome.reboot_required, "`reboot_required` tells of a staged change", "it is false");
        run.require(
            !may_restart,
            "`disruption: restart` leaves nothing staged",
            "a change waits for a restart",
        );
    }
}
