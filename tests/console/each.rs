//! `submit --each` and `--dry-run`, at their edges.

use serde_json::json;

use super::desk::{Desk, act, with};

#[tokio::test]
async fn an_impossible_request_is_refused_with_its_cause_and_submits_nothing() {
    let desk = Desk::new(2).await;
    let reset = json!({"action": "reset", "batch": {"id": "b"}});
    let changed = |more| with(reset.clone(), more);
    for (selector, file, cause) in [
        ("lab,node=pve9", reset.clone(), "the selector `lab,node=pve9` matches no VM"),
        ("lab,label=team=web", reset.clone(), "matches no VM"),
        ("lab,nod=pve1", reset.clone(), "`nod=pve1` is not known"),
        ("lab,node=", reset.clone(), "`node` has no value"),
        ("lab,", reset.clone(), "is not known"),
        ("lab,node=pve1,node=pve2", reset.clone(), "given twice"),
        ("node=pve1", reset.clone(), "must start with a target's name"),
        ("lba", reset.clone(), "lba: no worker has served"),
        ("lab", json!({"action": "reset"}), "name the batch"),
        ("lab", changed(json!({"vm": "web-1"})), "leave `vm` and `pool` out"),
        ("lab", changed(json!({"target": "other"})), "`target` is not the selector's"),
        ("lab", changed(json!({"acton": "stop"})), "did you mean `action`?"),
        ("lab", changed(json!({"batch": {"id": "b", "canary": 3, "max_parallel": 2}})), "batch.canary"),
        ("lab", json!([reset, changed(json!({"batch": {"id": "c"}}))]), "job 2: `batch` differs"),
    ] {
        desk.feed(&format!("submit --each {selector} -"), file).await.exits(2).notes(cause);
    }
    desk.run("jobs").await.exits(0).notes("no jobs");
}

#[tokio::test]
async fn running_a_batch_again_repeats_nothing_and_takes_in_new_vms() {
    let desk = Desk::new(2).await;
    let reset = json!({"action": "reset"});
    // Too long for a key to spell out.
    for id in ["short".into(), "long".repeat(63)] {
        let submit = format!("submit --each lab - --wait --batch {id}");
        desk.feed(&submit, &reset).await.exits(0);
        desk.feed(&submit, &reset).await.exits(0).says("(replayed)");
    }
    desk.sim.add_typical_vm("pve1", "newcomer");
    desk.feed("submit --each lab - --wait --batch short", &reset).await.exits(0).notes("3 of 3 succeeded");
    assert_eq!(["web-1", "web-2", "newcomer"].map(|vm| desk.effects(vm).len()), [2, 2, 1]);
    assert_eq!(desk.job("short:lab:web-1").await["batch"], "short");

    desk.feed("submit --each lab - --batch short", json!({"action": "stop"}))
        .await
        .exits(1)
        .says("key_conflict");
    desk.run("batch status").await.exits(0).says("short drained lab 3 of 3 succeeded");
}

#[tokio::test]
async fn a_dry_run_uses_up_no_key_however_it_is_asked_for() {
    let desk = Desk::new(2).await;
    let stop = json!({"action": "stop", "batch": {"id": "halt"}});
    let planned = desk.feed("submit --each lab -", with(stop.clone(), json!({"dry_run": true}))).await;
    planned.exits(0).says("dry run of 2 VMs: 2 would change, 0 would restart, 2 would stop");
    let delete = with(act("gone", "web-1", "delete"), json!({"params": {"force": true}}));
    let planned = desk.feed("submit - --dry-run", json!([delete, act("absent", "web-9", "delete")])).await;
    planned
        .exits(0)
        .says("lab/web-1 delete delete")
        .says("1 would change, 0 would restart, 1 would be deleted, 1 could not be wholly undone; would destroy 1 VM, ");
    let jobs =
        json!([act("one", "web-1", "reset"), act("two", "web-2", "start"), act("three", "web-9", "start")]);
    let planned = desk.feed("submit - --dry-run", &jobs).await.exits(1).says("lab/web-2 start stay");
    planned.says("dry run of 3 VMs: 1 would change, 1 would restart, 1 would fail");
    assert_eq!(desk.sim.controls.effects.all(), []);

    desk.feed("submit - --wait", &jobs[0]).await.exits(0);
    desk.feed("submit --each lab - --wait", stop).await.exits(0);
    assert_eq!(desk.effects("web-1"), ["reset", "shutdown"]);
}

#[tokio::test]
async fn a_replayed_success_counts_only_while_its_vm_has_what_was_asked() {
    let desk = Desk::new(1).await;
    let label = json!({"labels": {"tier": "gold"}, "cloud_init": {"password": "not-shown-again"}});
    let relabel = json!({"action": "update", "spec": {"labels": {"tier": "lead"}}});
    let back = json!({"action": "migrate", "params": {"node": "pve1"}});
    let snapshot = |action| json!({"action": action, "params": {"snapshot": "before"}});
    for (id, file, undoing, lack) in [
        ("label", json!({"action": "update", "spec": label}), relabel, "it differs in labels.tier"),
        (
            "leave",
            json!({"action": "migrate", "params": {"exclude_nodes": ["pve1"]}}),
            back.clone(),
            "is on pve1",
        ),
        ("move", json!({"action": "migrate"}), back, "is on pve1"),
        ("keep", snapshot("snapshot"), snapshot("delete_snapshot"), "snapshots.before"),
        (
            "cycle",
            json!([{"action": "stop"}, {"action": "start"}]),
            json!({"action": "stop"}),
            "differs in power",
        ),
    ] {
        let submit = format!("submit --each lab - --wait --batch {id}");
        desk.feed(&submit, &file).await.exits(0);
        desk.feed(&submit, &file).await.exits(0).says("(replayed)");
        desk.feed("submit - --wait", with(act(&format!("undo-{id}"), "web-1", "read"), undoing))
            .await
            .exits(0);
        let effects = desk.effects("web-1");
        desk.feed(&submit, &file).await.exits(1).notes("outdated").notes(lack);
        assert_eq!(desk.effects("web-1"), effects);
    }
}
