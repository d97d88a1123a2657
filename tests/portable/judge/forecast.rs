//! A dry run equals its run, but for what only the platform can choose.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use serde_json::{Value, json};
use vmjobs_schemas::ThingKind;
use vmjobs_tests::conformance::Finished;

use super::fields::{asked, is_in_new_device};
use crate::portable::{
    Profile,
    raw::{Leaves, differences},
    trial::Run,
};

pub fn dry_run(run: &Run<'_>, forecast: &Finished, profile: &Profile) {
    let (foretold, happened) = (summary(forecast, profile), summary(&run.finished, profile));
    let ends_alike = forecast.status == run.finished.status;
    for (what, (dry, real)) in differences(&foretold, &happened) {
        let may_omit =
            what.strip_prefix("the change of ").is_some_and(|path| is_unknowable(run, path, profile));
        // Where one fails and the other does not, all the rest differs too.
        if !(may_omit && dry.is_null()) && (ends_alike || what == "status") {
            let evidence = format!("{what} is {dry} when dry and {real} in the run, which {}", run.ending());
            run.require(false, "a dry run equals its run", evidence);
        }
    }
}

fn is_unknowable(run: &Run<'_>, path: &str, profile: &Profile) -> bool {
    if run.action() == "rollback" {
        return !profile.open_snapshots && path != "power";
    }
    // The platform fills in what the spec leaves out of a new VM or device.
    asked(&run.job["spec"], path).is_none() && (!run.before.exists || is_in_new_device(run, path))
}

fn summary(finished: &Finished, profile: &Profile) -> Leaves {
    /// How the name of a snapshot with a `prefix` ends.
    static TIME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\d{8}-\d{6}-[0-9a-f]{4}$").unwrap());
    let outcome = &finished.outcome;
    let destroys: BTreeSet<String> = (outcome.destroys.iter())
        .map(|thing| match thing.kind {
            ThingKind::Machine => "machines".into(),
            kind => format!("{kind:?} {}", thing.name),
        })
        .collect();
    let mut summary = Leaves::from([
        ("status".into(), json!(finished.status)),
        ("the error".into(), json!(outcome.error.as_ref().map(|error| error.code))),
        ("`destroys`".into(), json!(destroys)),
        ("`disruptive`".into(), outcome.disruptive.into()),
        ("`reboot_required`".into(), outcome.reboot_required.into()),
    ]);
    let is_chosen = |path: &str| path == "node" || profile.chosen.iter().any(|end| path.ends_with(end));
    for change in outcome.changes.iter().filter(|change| !is_chosen(&change.path)) {
        let path =
            if change.from.is_null() { TIME.replace(&change.path, "<time>") } else { (&change.path).into() };
        summary
            .insert(format!("the change of {path}"), Value::from([change.from.clone(), change.to.clone()]));
    }
    summary
}
