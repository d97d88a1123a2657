//! Clients share a target's slots and its backlog.

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Status};
use vmjobs_worker::store::{Admission, Incoming, Operation, Origin};

use super::desk::{Desk, incoming};

pub fn from(client: &str, key: &str, more: Value) -> Incoming {
    Incoming::new(incoming(key, key, more).job, Origin { client: Some(client.into()), ..Origin::default() })
}

/// Submits jobs until one is refused, and says how many were not.
async fn fill(desk: &Desk, client: &str, name: &str, more: Value) -> u32 {
    let mut admitted = 0;
    loop {
        match desk.offer(from(client, &format!("{name}{admitted}"), more.clone())).await {
            Admission::Admitted => admitted += 1,
            Admission::Refused(failure) if failure.code == Code::BacklogFull => return admitted,
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test]
async fn clients_take_turns_within_each_priority() {
    for priority in ["normal", "bulk"] {
        let desk = Desk::new("max_concurrent = 1").await;
        for key in ["a1", "a2", "a3", "a4", "b1", "b2", "c1"] {
            desk.offer(from(&key[..1], key, json!({"priority": priority}))).await;
        }
        for key in ["a1", "b1", "c1", "a2", "b2", "a3", "a4"] {
            let [claim] = desk.expect([key]).await;
            desk.end(&claim, Status::Succeeded).await;
        }
    }
}

#[tokio::test]
async fn they_also_do_within_one_claim() {
    let desk = Desk::new("max_concurrent = 4").await;
    for key in ["a1", "a2", "a3", "a4", "b1", "b2", "b3"] {
        desk.offer(from(&key[..1], key, Value::Null)).await;
    }
    desk.expect(["a1", "b1", "a2", "b2"]).await;
}

#[tokio::test]
async fn a_client_leaves_room_in_the_backlog_for_the_next() {
    let desk = Desk::new("max_backlog = 50").await;
    assert_eq!(fill(&desk, "flood", "a", Value::Null).await, 45);
    assert_eq!(fill(&desk, "portal", "b", Value::Null).await, 4);
    assert_eq!(fill(&desk, "billing", "c", Value::Null).await, 1);

    let desk = Desk::new("max_backlog_size = '21KiB'").await;
    let large = json!({"metadata": {"note": "x".repeat(2000)}});
    assert_eq!(fill(&desk, "flood", "a", large.clone()).await, 9);
    assert_eq!(fill(&desk, "portal", "b", large).await, 1);
}

#[tokio::test]
async fn the_far_future_and_what_comes_after_it_get_half_of_the_backlog() {
    let (desk, far) = (Desk::new("max_backlog = 10").await, json!({"not_before": "2099-01-01T00:00:00Z"}));
    assert_eq!(fill(&desk, "local", "far", far).await, 5);
    assert_eq!(fill(&desk, "local", "then", json!({"after": ["far0"]})).await, 0);
    desk.order(Operation::Cancel { key: "far4" }).await;
    assert_eq!(fill(&desk, "local", "then", json!({"after": ["far0"]})).await, 1);
    assert_eq!(fill(&desk, "local", "now", Value::Null).await, 5);
}
