//! A job meets the VM that it was meant for, in its turn however it spells that, and with the snapshot that it
//! counted on.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_engine::{Identity, Lock};
use vmjobs_schemas::{Code, Outcome, Resource, Status};
use vmjobs_worker::store::{Checkpoint, Claim, Look, Operation, Release, Store};

use super::desk::{Desk, LONG, incoming, soon};

const LATER_VM: (Status, Option<Code>) = (Status::Failed, Some(Code::PreconditionFailed));
const UNSAVED: (Status, Option<Code>) = (Status::Cancelled, Some(Code::DependencyFailed));

/// `web-1`, with the id 101.
fn web(uid: &str) -> Resource {
    Resource { id: "101".into(), name: Some("web-1".into()), uid: Some(uid.into()), ..Resource::default() }
}

fn snapshot() -> Value {
    json!({"action": "snapshot", "params": {"snapshot": "before"}})
}

fn delete() -> Value {
    json!({"action": "delete"})
}

/// Asks for the VM as the engine does, and gives the job back unless it gets it.
async fn gets(desk: &Desk, claim: &Claim, vm: &Resource) -> bool {
    let lock = Store::lock(desk, &claim.lease_id, &Identity::of(vm), 1).await.unwrap().unwrap();
    let is_held = matches!(lock, Lock::Held | Lock::HeldAfterAnother);
    assert!(is_held || desk.release(&claim.lease_id, &Release::Blocked(vm.id.clone())).await.unwrap());
    is_held
}

/// Whether the store takes the job's success, with this VM in its result.
async fn succeeds(desk: &Desk, claim: &Claim, vm: Option<Resource>) -> bool {
    let outcome = Outcome { resource: vm, ..Outcome::default() };
    desk.finish(&claim.lease_id, Status::Succeeded, &outcome, 1).await.unwrap()
}

async fn makes(desk: &Desk, claim: &Claim, vm: Resource) {
    desk.send(&claim.lease_id, 1, "create").await;
    assert!(succeeds(desk, claim, Some(vm)).await);
}

async fn looks(desk: &Desk, worker: &str) -> Vec<Look> {
    desk.pin("lab", worker, &[], 16, LONG).await.unwrap()
}

async fn saw(desk: &Desk, looks: &[Look], vm: Option<Resource>) {
    let sightings: Vec<_> = looks.iter().map(|look| look.saw(vm.as_ref().map(Identity::of))).collect();
    assert!(!looks.is_empty() && desk.pin("lab", "tester", &sightings, 0, LONG).await.unwrap().is_empty());
}

async fn pause(desk: &Desk) {
    desk.order(Operation::PauseTarget { name: "lab" }).await;
}

async fn resume(desk: &Desk) {
    desk.order(Operation::ResumeTarget { name: "lab" }).await;
}

#[tokio::test]
async fn only_jobs_that_wait_and_may_do_harm_are_looked_for_and_by_one_worker_at_a_time() {
    let desk = Desk::new("").await;
    desk.add("at-once", "a", Value::Null).await;
    let [at_once] = desk.expect(["at-once"]).await;
    assert!(gets(&desk, &at_once, &web("old")).await);
    pause(&desk).await;
    for (key, job) in [
        ("delete", delete()),
        ("restart", json!({"action": "update", "spec": {"memory": "1GiB"}, "disruption": "restart"})),
        ("update", json!({"action": "update", "spec": {"memory": "1GiB"}})),
        ("snapshot", snapshot()),
        ("dry-run", json!({"dry_run": true})),
        ("sure", json!({"expect": {"uid": "old"}})),
    ] {
        desk.add(key, key, job).await;
    }
    let wanted = looks(&desk, "tester").await;
    assert_eq!(wanted.iter().map(|look| look.key.as_str()).collect::<Vec<_>>(), ["delete", "restart"]);
    assert!(looks(&desk, "rival").await.is_empty());

    saw(&desk, &wanted[..1], None).await;
    assert_eq!(looks(&desk, "rival").await[0].key.as_str(), "restart");
}

#[tokio::test]
async fn a_job_is_for_the_vm_that_was_first_seen_also_when_it_is_retried_after_expiring() {
    for (seen, may_run) in [(Some(web("new")), true), (Some(web("old")), false), (None, false)] {
        let desk = Desk::new("").await;
        desk.add("k", "web-1", json!({"action": "delete", "expires_at": "2020-01-01T00:00:00Z"})).await;
        assert_eq!(desk.status("k").await.0, Status::Expired);
        saw(&desk, &looks(&desk, "tester").await, seen).await;

        desk.order(Operation::Retry { key: "k" }).await;
        let [claim] = desk.expect(["k"]).await;
        assert_eq!(gets(&desk, &claim, &web("new")).await, may_run);
        assert_eq!(desk.status("k").await == LATER_VM, !may_run);
    }
}

#[tokio::test]
async fn a_vm_that_a_job_makes_is_for_the_jobs_submitted_since_however_late_they_are_looked_for() {
    let desk = Desk::new("").await;
    desk.add("gate", "other", Value::Null).await;
    desk.add("before", "101", json!({"after": ["gate"]})).await;
    pause(&desk).await;
    desk.add("create", "web-1", json!({"action": "create"})).await;
    desk.add("since", "web-1", Value::Null).await;
    let late = looks(&desk, "tester").await;
    resume(&desk).await;

    let [gate, create] = desk.expect(["gate", "create"]).await;
    makes(&desk, &create, web("new")).await;
    saw(&desk, &late, None).await;
    desk.order(Operation::Cancel { key: "before" }).await;
    desk.end(&gate, Status::Succeeded).await;
    desk.order(Operation::Retry { key: "before" }).await;

    let [since, before] = desk.expect(["since", "before"]).await;
    assert!(gets(&desk, &since, &web("new")).await);
    desk.end(&since, Status::Succeeded).await;
    // Another job has had the VM since this claim, so its read proves nothing and it gets another.
    assert!(!gets(&desk, &before, &web("new")).await);
    while desk.status("before").await != LATER_VM {
        assert!(!gets(&desk, &desk.next_claim().await, &web("new")).await);
    }
}

#[tokio::test]
async fn a_job_leaves_its_vm_for_an_earlier_jobs_only_under_a_spelling_that_that_job_asked_for() {
    for (params, seen, may_run) in [
        (json!({}), Some(web("old")), false),
        (json!({"id": "101"}), Some(web("old")), true),
        (json!({}), None, true),
    ] {
        let desk = Desk::new("max_concurrent = 1").await;
        pause(&desk).await;
        desk.add("create", "web-1", json!({"action": "create", "params": params})).await;
        desk.add("k", "101", delete()).await;
        saw(&desk, &looks(&desk, "tester").await, seen).await;
        resume(&desk).await;
        makes(&desk, &desk.next_claim().await, web("new")).await;
        assert_eq!(gets(&desk, &desk.next_claim().await, &web("new")).await, may_run);
    }
}

#[tokio::test]
async fn a_read_whose_result_names_no_vm_keeps_its_turn_by_the_one_in_its_journal() {
    let desk = Desk::new("").await;
    desk.add("ahead", "web-1", Value::Null).await;
    desk.add("read", "101", json!({"action": "read"})).await;
    let [_, read] = desk.expect(["ahead", "read"]).await;
    let checkpoint = Checkpoint { seen: Some(Identity::of(&web("old"))), ..Checkpoint::default() };
    desk.save(&read.lease_id, LONG, 1, &checkpoint, None).await.unwrap();
    assert!(!desk.finish(&read.lease_id, Status::Failed, &Outcome::default(), 1).await.unwrap());
    assert_eq!(desk.waits_for("read").await, "job_ahead");
}

#[tokio::test]
async fn a_retried_job_that_owes_a_start_is_not_taken_for_its_vms_maker() {
    let desk = Desk::new("").await;
    desk.add("earlier", "web-1", json!({"expires_at": "2020-01-01T00:00:00Z"})).await;
    saw(&desk, &looks(&desk, "tester").await, Some(web("old"))).await;
    desk.add("k", "web-1", Value::Null).await;
    let [first] = desk.expect(["k"]).await;
    assert!(gets(&desk, &first, &web("old")).await);
    desk.end(&first, Status::Failed).await;
    for key in ["k", "earlier"] {
        desk.order(Operation::Retry { key }).await;
    }

    let [second] = desk.expect(["k"]).await;
    desk.send(&second.lease_id, 1, "start").await;
    assert!(succeeds(&desk, &second, Some(web("old"))).await);
    assert!(gets(&desk, &desk.next_claim().await, &web("old")).await);
}

#[tokio::test]
async fn a_job_waits_with_no_slot_for_all_that_are_ahead_under_another_spelling() {
    let desk = Desk::new("max_concurrent = 2").await;
    for (key, vm) in [("one", "web-1"), ("two", "web-1"), ("by-id", "101"), ("last", "web-1")] {
        desk.add(key, vm, Value::Null).await;
    }
    let [one, by_id] = desk.expect(["one", "by-id"]).await;
    assert!(!gets(&desk, &by_id, &web("old")).await);
    desk.add("other", "web-2", Value::Null).await;
    let [other] = desk.expect(["other"]).await;
    desk.end(&other, Status::Succeeded).await;

    desk.end(&one, Status::Succeeded).await;
    let waiting = desk.view("by-id").await.waiting.unwrap();
    assert_eq!((&*waiting.reason, waiting.job.as_deref()), ("job_ahead", Some("two")));
    let [two] = desk.expect(["two"]).await;
    desk.end(&two, Status::Succeeded).await;
    let [by_id, last] = desk.expect(["by-id", "last"]).await;
    assert!(!gets(&desk, &last, &web("old")).await);
    assert!(gets(&desk, &by_id, &web("old")).await);
}

#[tokio::test]
async fn a_normal_job_lends_its_priority_to_the_bulk_job_that_it_waits_for() {
    let desk = Desk::new("max_concurrent = 2\nreserved_slots = 1").await;
    for vm in ["web-2", "web-3", "web-1"] {
        desk.add(vm, vm, json!({"priority": "bulk"})).await;
    }
    desk.expect(["web-2"]).await;
    desk.add("urgent", "101", Value::Null).await;
    let [urgent] = desk.expect(["urgent"]).await;
    assert!(!gets(&desk, &urgent, &web("old")).await);
    desk.expect(["web-1"]).await;
}

#[tokio::test]
async fn a_result_that_rests_on_a_read_alone_counts_only_in_its_turn_but_a_read_passes_a_doubt() {
    let desk = Desk::new("").await;
    desk.add("create", "web-1", json!({"action": "create", "params": {"id": "101"}})).await;
    desk.add("read", "101", json!({"action": "read"})).await;
    desk.add("delete", "101", delete()).await;
    let [create, read] = desk.expect(["create", "read"]).await;
    assert!(!succeeds(&desk, &read, None).await);
    assert_eq!(desk.waits_for("read").await, "job_ahead");

    desk.end(&create, Status::InDoubt).await;
    let [read] = desk.expect(["read"]).await;
    assert!(succeeds(&desk, &read, Some(web("new"))).await);
    let [delete] = desk.expect(["delete"]).await;
    assert!(!gets(&desk, &delete, &web("new")).await);
    assert_eq!(desk.waits_for("delete").await, "job_in_doubt");
    desk.order(Operation::Resolve { key: "create", succeeded: true }).await;
    desk.expect(["delete"]).await;
}

#[tokio::test]
async fn a_failed_snapshot_cancels_only_what_destroys_behind_it_and_retry_runs_that() {
    let desk = Desk::new("").await;
    desk.add("earlier", "web-1", json!({"action": "delete", "not_before": soon(600_000)})).await;
    desk.add("snapshot", "web-1", snapshot()).await;
    desk.add("by-name", "web-1", delete()).await;
    desk.add("scheduled", "web-1", json!({"action": "delete", "not_before": soon(600_000)})).await;
    desk.add("harmless", "web-1", json!({"action": "delete", "dry_run": true})).await;
    let [snapshot] = desk.expect(["snapshot"]).await;
    desk.add("by-id", "101", delete()).await;
    desk.end(&snapshot, Status::InDoubt).await;
    assert_eq!(desk.status("by-name").await.0, Status::Queued);
    desk.order(Operation::Resolve { key: "snapshot", succeeded: false }).await;

    let claims = desk.claim_for(LONG).await;
    let claim = |key: &str| claims.iter().find(|claim| claim.lease_id.key.as_str() == key).unwrap();
    desk.end(claim("harmless"), Status::Succeeded).await;
    assert!(!gets(&desk, claim("by-id"), &web("old")).await);
    for key in ["by-name", "scheduled", "by-id"] {
        assert_eq!(desk.status(key).await, UNSAVED, "{key}");
    }
    assert_eq!(desk.status("earlier").await.0, Status::Queued);

    desk.order(Operation::Retry { key: "by-id" }).await;
    desk.add("afterwards", "web-1", delete()).await;
    let [retried, _] = desk.expect(["by-id", "afterwards"]).await;
    assert!(gets(&desk, &retried, &web("old")).await);
}

#[tokio::test]
async fn a_snapshot_of_the_same_file_counts_though_it_had_already_failed_or_was_rejected() {
    let desk = Desk::new("").await;
    for (key, status) in
        [("failed", Status::Failed), ("good", Status::Succeeded), ("reused", Status::Succeeded)]
    {
        desk.add(key, "web-1", snapshot()).await;
        desk.end(&desk.next_claim().await, status).await;
    }
    desk.offer(incoming("reused", "web-1", json!({"action": "snapshot", "params": {"snapshot": "other"}})))
        .await;

    for (number, (snapshot, of, vm, may_run)) in [
        ("failed", "web-1", "web-1", false),
        ("failed", "web-1", "101", false),
        ("unknown", "web-1", "web-1", false),
        ("reused", "web-1", "web-1", false),
        ("unknown", "web-2", "101", true),
        ("good", "web-1", "web-1", true),
    ]
    .into_iter()
    .enumerate()
    {
        let key = &number.to_string();
        desk.add(key, vm, json!({"action": "delete", "guard": {"snapshots": [{"key": snapshot, "vm": of}]}}))
            .await;
        for claim in desk.claim_for(LONG).await {
            if gets(&desk, &claim, &web("old")).await {
                desk.end(&claim, Status::Succeeded).await;
            }
        }
        assert_eq!(
            desk.status(key).await,
            if may_run { (Status::Succeeded, None) } else { UNSAVED },
            "{key}"
        );
    }
    desk.order(Operation::Retry { key: "0" }).await;
    let [retried] = desk.expect(["0"]).await;
    assert!(gets(&desk, &retried, &web("old")).await);

    desk.end(&retried, Status::Failed).await;
    desk.send_notices().await;
    desk.tick(Duration::ZERO).await.unwrap();
    let is_ours = |key: &String| {
        ["unsaved", "destroyers", "pinned", "unpinned", "made"].iter().any(|set| key.starts_with(set))
    };
    assert!(!desk.redis_keys().await.iter().any(is_ours));
}
