//! What a result says, in JSON and in words.

use serde_json::{Value, json};
use vmjobs::render;
use vmjobs_schemas::{Outcome, Report, Thing, ThingKind};

fn report(more: Value) -> Report {
    let mut report = json!({"key": "k", "digest": "d", "target": "lab", "vm": "web-1", "action": "delete", "status": "succeeded"});
    report.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    serde_json::from_value(report).unwrap()
}

fn deletion(dry_run: bool) -> Value {
    json!({
        "dry_run": dry_run,
        "destroys": [{"kind": "vm", "name": "104"}, {"kind": "disk", "name": "local:vm-104-disk-0"}],
        "spared": [{"kind": "disk", "name": "nas:shared", "reason": "VM 105 uses it too"}],
    })
}

#[test]
fn a_result_that_names_no_loss_gains_no_claim_about_one() {
    let written = json!(Outcome::default());
    for field in ["destroys", "spared", "reverted", "first_error"] {
        assert_eq!(written.get(field), None, "{field}");
    }
}

#[test]
fn things_are_written_as_they_were_read() {
    let (given, written) = (deletion(false), json!(report(deletion(false))));
    assert_eq!((&written["destroys"], &written["spared"]), (&given["destroys"], &given["spared"]));
}

#[test]
fn a_kind_from_a_later_release_is_read() {
    let later = report(json!({"destroys": [{"kind": "replica", "name": "b"}]}));
    assert_eq!(later.outcome.destroys, [Thing::new(ThingKind::Other, "b")]);
}

#[test]
fn a_dry_run_says_what_it_would_destroy_and_spare() {
    let expected = "\
succeeded  delete lab/web-1  key k  (dry run)
  would destroy vm 104
  would destroy disk local:vm-104-disk-0
  would spare disk nas:shared: VM 105 uses it too";
    assert_eq!(render::result(&report(deletion(true))), expected);
}

#[test]
fn one_line_says_what_a_job_destroyed_and_spared() {
    assert_eq!(
        render::gist(&report(deletion(false))),
        "destroyed vm 104, disk local:vm-104-disk-0; spared disk nas:shared"
    );
}

#[test]
fn a_failure_says_that_it_was_reverted_and_how_the_first_run_ended() {
    let failed = report(json!({
        "action": "update",
        "status": "failed",
        "reverted": true,
        "error": {"code": "task_failed", "message": "no memory"},
        "first_error": {"code": "not_applied", "message": "memory"},
    }));
    let expected = "\
failed     update lab/web-1  key k
  reverted: the old values were put back
  task_failed: no memory
  first error: not_applied: memory";
    assert_eq!(render::result(&failed), expected);
    assert_eq!(render::gist(&failed), "task_failed: no memory; reverted");
}

#[test]
fn a_name_cannot_pass_for_a_line_of_its_own() {
    let shown = render::result(&report(json!({"destroys": [{"kind": "disk", "name": "a\nspared disk b"}]})));
    assert!(shown.ends_with("\n  destroyed disk a\\nspared disk b"), "{shown}");
}
