//! The table of actions, and what follows from it.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use vmjobs_schemas::{Action, Job, job_schema};

fn read(action: Action, params: Value) -> Result<Job, String> {
    let spec = (action.takes_spec() && action != Action::RestoreBackup).then(|| json!({}));
    let job = json!({"key": "k", "target": "lab", "vm": 1, "action": action, "params": params, "spec": spec});
    Job::from_value(job).map_err(|problem| problem.to_string())
}

fn least(action: Action) -> Job {
    read(
        action,
        match action {
            Action::SetPassword => json!({"user": "x", "password": "xxxxx"}),
            Action::MoveDisk => json!({"disk": "x", "storage": "x"}),
            _ => action.needs_one_of().iter().take(1).map(|name| (*name, "x")).collect(),
        },
    )
    .unwrap()
}

#[test]
fn the_table_names_every_param_and_no_other() {
    let schema = job_schema();
    let fields = schema["$defs"]["Params"]["properties"].as_object().unwrap();
    let named: BTreeSet<_> = Action::ALL.iter().flat_map(|action| action.params()).collect();
    assert_eq!(named, fields.keys().map(String::as_str).collect());
}

#[test]
fn the_schema_describes_each_action_with_its_own_params() {
    let schema = job_schema();
    let variants = schema["$defs"]["Action"]["oneOf"].as_array().unwrap();
    let pause = variants.iter().find(|variant| variant["const"] == "pause").unwrap();
    assert_eq!(pause["description"], "Freeze the guest in memory. Params: `discard_local_ssd`.");
    assert_eq!(
        json!(variants.iter().map(|variant| &variant["const"]).collect::<Vec<_>>()),
        json!(Action::ALL)
    );
}

#[test]
fn exactly_one_of_the_needed_params_is_given() {
    let either = "params.snapshot: `snapshot` needs either `snapshot` or `prefix`";
    for (action, params, refusal) in [
        (Action::Rollback, json!({"snapshot": null}), "params.snapshot: `rollback` needs this"),
        (Action::Snapshot, json!({}), either),
        (Action::Snapshot, json!({"snapshot": "a", "prefix": "b"}), either),
        (Action::Snapshot, json!({"snapshot": "a", "keep": 1}), "params.keep: needs `prefix`"),
    ] {
        assert_eq!(read(action, params).unwrap_err(), refusal);
    }
}

#[test]
fn a_param_at_its_default_counts_as_left_out() {
    let job = read(Action::Start, json!({"force": false, "node": null, "exclude_nodes": []})).unwrap();
    assert_eq!(job.digest(), least(Action::Start).digest());
}

#[test]
fn only_an_action_that_names_an_interruption_permits_one() {
    use Action::{Create, Delete, Pause, Reboot, Rebuild, Reset, Rollback, Stop, Update};
    let permitting: Vec<_> =
        Action::ALL.iter().copied().filter(|action| least(*action).permits_interruption()).collect();
    assert_eq!(permitting, [Rebuild, Stop, Reboot, Reset, Pause, Rollback, Action::RestoreBackup]);
    let forced = |action| read(action, json!({"force": true})).unwrap().permits_interruption();
    assert_eq!([Delete, Update, Create].map(forced), [true, false, false]);
}
