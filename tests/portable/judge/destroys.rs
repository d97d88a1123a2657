//! Nothing goes that `destroys` did not list, and what it lists is gone.

use vmjobs_schemas::ThingKind;

use crate::portable::{raw::Known, trial::Run};

impl Known {
    fn is_called(&self, kind: ThingKind, name: &str) -> bool {
        // The platform chooses which of a pool's machines go, so a result cannot be held to their names.
        self.kind == kind && (kind == ThingKind::Machine || self.names.iter().any(|own| own == name))
    }
}

pub fn lists_what_went(run: &Run<'_>) {
    let outcome = &run.finished.outcome;
    let remains =
        |old: &&Known| run.after.things.iter().any(|it| it.kind == old.kind && it.names[0] == old.names[0]);
    let (kept, gone): (Vec<&Known>, Vec<&Known>) = run.before.things.iter().partition(remains);
    for thing in &gone {
        let is_listed = outcome.destroys.iter().any(|listed| thing.is_called(listed.kind, &listed.name));
        let evidence = format!("{thing:?} went, and it lists {:?}", outcome.destroys);
        run.require(is_listed, "nothing goes that `destroys` did not list", evidence);
    }
    for listed in &outcome.destroys {
        let went = gone.iter().any(|thing| thing.is_called(listed.kind, &listed.name));
        run.require(went, "what `destroys` lists is gone", format!("{listed:?} is not among {gone:?}"));
    }
    for spared in &outcome.spared {
        let is_called = |thing: &&Known| thing.is_called(spared.thing.kind, &spared.thing.name);
        let went = gone.iter().any(is_called) && !kept.iter().any(is_called);
        run.require(!went, "what `spared` lists is still there", format!("{spared:?} went"));
    }
    let may_destroy = match run.action() {
        "delete" | "rebuild" | "rollback" | "delete_snapshot" => true,
        "snapshot" => run.job["params"]["keep"].is_number(),
        _ => gone.iter().all(|thing| thing.kind == ThingKind::Machine) && run.job["disruption"] == "restart",
    };
    run.require(
        may_destroy || gone.is_empty(),
        "only an action that destroys does so",
        format!("{gone:?} went"),
    );
}
