//! `changes` is what differs between before and after.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::portable::{
    raw::{Leaves, differences, leaves},
    trial::Run,
};

pub fn are_what_differs(run: &Run<'_>, state_before: Option<&Value>) {
    const RULE: &str = "`changes` is what differs between before and after";
    let outcome = &run.finished.outcome;
    let (Some(state_before), Some(state_after)) = (state_before, &outcome.state) else {
        return run.require(!run.succeeded() && run.writes == 0, RULE, "a result has no state");
    };
    let (mut before, mut after) = (leaves(state_before), leaves(state_after));
    for (leaves, raw) in [(&mut before, &run.before), (&mut after, &run.after)] {
        leaves.extend(raw.power.map(|power| ("power".into(), json!(power))));
        leaves.extend(raw.snapshots.iter().map(|name| (format!("snapshots.{name}"), true.into())));
    }
    let expected = differences(&before, &after);

    let mut listed = BTreeMap::new();
    for change in &outcome.changes {
        let side = |value| -> Leaves { leaves(&json!({&change.path: value})) };
        listed.extend(differences(&side(&change.from), &side(&change.to)));
    }
    // Some platforms give a VM a node only while it runs, so only a migration must list it.
    let moved = listed.remove("node").is_some();
    run.require(moved || !(run.action() == "migrate" && run.succeeded()), RULE, "it lacks node");
    // No state shows what a boot disk was made from, so a rebuild gives that on its own word.
    if run.action() == "rebuild" && !expected.contains_key("image") {
        listed.remove("image");
    }
    for (path, (from, to)) in &expected {
        let told = listed.get(path).map_or("nothing".into(), |(from, to)| format!("{from} to {to}"));
        run.require(
            listed.get(path) == expected.get(path),
            RULE,
            format!("{path} went from {from} to {to}; it says {told}"),
        );
    }
    for path in listed.keys().filter(|path| !expected.contains_key(*path)) {
        run.require(false, RULE, format!("it lists {path}, which is the same in both states"));
    }

    // The states are the driver's reading, so they must in turn move with the platform's record.
    let stored = differences(&run.before.facts, &run.after.facts);
    for path in stored.keys().filter(|path| before.contains_key(*path) || after.contains_key(*path)) {
        run.require(
            expected.contains_key(path),
            "a state shows what the platform holds",
            format!("{path} changed unseen"),
        );
    }
    let is_silent = !stored.is_empty() && outcome.changes.is_empty() && outcome.destroys.is_empty();
    let replaces_disks = ["rebuild", "rollback"].contains(&run.action());
    run.require(
        !is_silent || replaces_disks,
        RULE,
        format!("it is empty, but the platform shows {stored:?}"),
    );
}
