//! One node cannot take all of a target's slots.

use serde_json::{Value, json};
use vmjobs_engine::Whereabouts;
use vmjobs_schemas::Status;
use vmjobs_tests::wait::until_true;
use vmjobs_worker::store::{Checkpoint, Claim, LeaseStatus, Saved};

use super::{
    clients::from,
    desk::{Desk, LONG, in_flight},
};

/// Jobs with the names of their VMs.
async fn with_jobs(limits: &str, keys: &[&str]) -> Desk {
    let desk = Desk::new(limits).await;
    for key in keys {
        desk.add(key, key, Value::Null).await;
    }
    desk
}

/// Whether the job may send a write to this node.
async fn writes_on(desk: &Desk, claim: &Claim, node: &str) -> bool {
    let checkpoint = Checkpoint { node: Some(node.into()), ..in_flight("reset") };
    desk.save(&claim.lease_id, LONG, 1, &checkpoint, None).await.unwrap() == Saved::Lease(LeaseStatus::Held)
}

/// Each VM is on the node that its first letter names.
async fn list(desk: &Desk, vms: &[&str], silent: Option<&str>) {
    let vms = vms.iter().map(|vm| (vm.to_string(), vm[..1].to_owned())).collect();
    desk.locate("lab", Some(&Whereabouts { nodes: 2, vms, silent: silent.map(String::from) })).await.unwrap();
}

async fn is_asked_to_list(desk: &Desk) -> bool {
    desk.claim("lab", "tester", 8, LONG).await.unwrap().0.locate
}

#[tokio::test]
async fn the_write_that_would_take_the_last_slot_waits_until_its_node_has_room() {
    let desk = with_jobs("max_concurrent = 3", &["a1", "a2", "a3", "b1"]).await;
    let [first, second, third] = desk.expect(["a1", "a2", "a3"]).await;
    assert!(writes_on(&desk, &first, "a").await && writes_on(&desk, &second, "a").await);
    assert!(!writes_on(&desk, &third, "a").await);
    let [healthy] = desk.expect(["b1"]).await;
    assert!(writes_on(&desk, &healthy, "b").await);
    desk.end(&healthy, Status::Succeeded).await;

    desk.expect([]).await;
    let view = desk.view("a3").await;
    assert_eq!((view.report.status, view.report.attempts), (Status::Queued, 0));
    assert_eq!(view.waiting.unwrap().message, "a has as many slots of lab as one node may");
    assert_eq!(desk.targets().await.unwrap()[0].full_nodes, ["a"]);
    desk.end(&first, Status::Succeeded).await;
    let [third] = desk.expect(["a3"]).await;
    assert!(third.journal.is_none() && writes_on(&desk, &third, "a").await);
}

#[tokio::test]
async fn a_target_that_turns_out_to_have_one_node_uses_all_its_slots() {
    let desk = with_jobs("max_concurrent = 2", &["a1", "a2"]).await;
    let [first, second] = desk.expect(["a1", "a2"]).await;
    assert!(writes_on(&desk, &first, "a").await && !writes_on(&desk, &second, "a").await);
    assert!(is_asked_to_list(&desk).await && !is_asked_to_list(&desk).await);
    desk.locate("lab", Some(&Whereabouts { nodes: 1, ..Whereabouts::default() })).await.unwrap();
    let [second] = desk.expect(["a2"]).await;
    assert!(writes_on(&desk, &second, "a").await);
}

#[tokio::test]
async fn a_listing_takes_a_slot_from_reads_that_hang_whether_or_not_their_node_answers_it() {
    for (listed, silent) in [(&["a1", "a2", "a3", "a4", "b1", "b2"][..], None), (&["b1", "b2"], Some("a"))] {
        let desk = with_jobs("max_concurrent = 2", &["a1", "a2", "a3", "b1"]).await;
        let [_, second] = desk.expect(["a1", "a2"]).await;
        if silent.is_none() {
            until_true("the stall to be noticed", async || is_asked_to_list(&desk).await).await;
        }
        list(&desk, listed, silent).await;
        assert_eq!(desk.renew(&second.lease_id, LONG).await.unwrap(), LeaseStatus::Lost);
        let [healthy] = desk.expect(["b1"]).await;
        desk.end(&healthy, Status::Succeeded).await;

        for key in ["a4", "b2"] {
            desk.add(key, key, Value::Null).await;
        }
        desk.expect(["b2"]).await;
    }
}

#[tokio::test]
async fn a_job_whose_vm_has_left_the_full_node_runs() {
    let desk = with_jobs("max_concurrent = 2", &["a1", "a2"]).await;
    list(&desk, &["a1", "a2"], None).await;
    desk.expect(["a1"]).await;
    let moved = Whereabouts { nodes: 2, vms: vec![("a2".into(), "b".into())], silent: None };
    desk.locate("lab", Some(&moved)).await.unwrap();
    desk.expect(["a2"]).await;
}

#[tokio::test]
async fn a_node_leaves_some_of_the_bulk_slots_too() {
    let desk = Desk::new("max_concurrent = 4\nreserved_slots = 2").await;
    list(&desk, &["a1", "a2", "a3", "b1"], None).await;
    for key in ["a1", "a2", "b1"] {
        desk.add(key, key, json!({"priority": "bulk"})).await;
    }
    desk.expect(["a1", "b1"]).await;
    desk.add("a3", "a3", Value::Null).await;
    desk.expect(["a3"]).await;
}

#[tokio::test]
async fn priorities_and_turns_hold_among_the_jobs_that_wait_for_one_node() {
    let desk = Desk::new("max_concurrent = 2").await;
    let jobs = [
        ("x", "a0", "bulk"),
        ("x", "a1", "normal"),
        ("x", "a2", "normal"),
        ("x", "a3", "normal"),
        ("y", "a4", "normal"),
        ("y", "a5", "normal"),
    ];
    list(&desk, &jobs.map(|(_, key, _)| key), None).await;
    for (client, key, priority) in jobs {
        desk.offer(from(client, key, json!({"priority": priority}))).await;
    }
    for key in ["a1", "a4", "a2", "a5", "a0", "a3"] {
        let [claim] = desk.expect([key]).await;
        desk.end(&claim, Status::Succeeded).await;
    }
}
