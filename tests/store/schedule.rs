//! `not_before`, `expires_at`, `after` and maintenance windows.

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};
use vmjobs_engine::{Reopened, ReopenedBy};
use vmjobs_schemas::{Code, Status};
use vmjobs_worker::store::{Admission, Checkpoint, Incoming, Operation, Release};

use super::desk::{Desk, LONG, incoming, soon};

#[tokio::test]
async fn a_job_for_later_blocks_nothing_now_and_nor_do_its_dependants() {
    let desk = Desk::new("").await;
    desk.add("tomorrow", "a", json!({"not_before": "9999-01-01T00:00:00Z"})).await;
    desk.add("then", "a", json!({"after": ["tomorrow"]})).await;
    desk.add("now", "a", Value::Null).await;
    desk.expect(["now"]).await;
    assert_eq!(
        (desk.waits_for("tomorrow").await, desk.waits_for("then").await),
        ("not_before".into(), "after".into())
    );
}

#[tokio::test]
async fn jobs_for_the_same_moment_keep_their_order_and_do_not_start_early() {
    let desk = Desk::new("").await;
    let moment = soon(500);
    let jobs = ["z", "y", "x"].map(|key| incoming(key, "a", json!({"not_before": moment})));
    desk.admit(&desk.epoch, &jobs.each_ref()).await.unwrap();
    for key in ["z", "y", "x"] {
        let claim = desk.next_claim().await;
        assert_eq!(claim.lease_id.key.as_str(), key);
        assert!(Timestamp::now() + 1.millisecond() >= moment.parse::<Timestamp>().unwrap());
        desk.end(&claim, Status::Succeeded).await;
    }
}

#[tokio::test]
async fn a_job_past_its_deadline_is_never_handed_out_and_an_operator_can_run_it_anyway() {
    let desk = Desk::new("").await;
    desk.add("stale", "a", json!({"expires_at": "2001-01-01T00:00:00Z"})).await;
    desk.expect([]).await;
    assert_eq!(desk.status("stale").await, (Status::Expired, Some(Code::Expired)));
    desk.order(Operation::Retry { key: "stale" }).await;
    desk.expect(["stale"]).await;
}

#[tokio::test]
async fn max_age_counts_from_publication_or_from_the_end_of_a_wait_that_the_job_asked_for() {
    let desk = with_window(Desk::new("max_concurrent = 32").await, -1).await;
    desk.add("done", "done", Value::Null).await;
    let [done] = desk.expect(["done"]).await;
    desk.end(&done, Status::Succeeded).await;
    let ago = |hours: i64| Timestamp::now() - hours.hours();
    // The hours since publication, and those that are then left of the day's `max_age`.
    for (key, age, more, left) in [
        ("fresh", 10, Value::Null, Some(14)),
        ("stale", 25, Value::Null, None),
        ("clock-ahead", -100, Value::Null, Some(24)),
        ("scheduled", 50, json!({"not_before": ago(4)}), Some(20)),
        ("missed", 50, json!({"not_before": ago(25)}), None),
        ("dependant", 50, json!({"after": ["done"]}), Some(24)),
        ("windowed", 50, json!({"priority": "bulk"}), Some(23)),
        ("own-deadline", 50, json!({"expires_at": ago(-5)}), Some(5)),
        ("canary", 23, json!({"batch": {"id": "b"}}), Some(1)),
        ("behind-canary", 25, json!({"batch": {"id": "b"}}), None),
    ] {
        desk.offer(Incoming { published: Some(ago(age).into()), ..incoming(key, key, more) }).await;
        let deadline = desk.claim_for(LONG).await.pop().map(|claim| claim.deadline.timestamp());
        let hours = deadline.map(|time| (time.duration_since(Timestamp::now()).as_mins() + 30) / 60);
        assert_eq!(hours, left, "{key}");
        assert_eq!(desk.status(key).await.0 == Status::Expired, left.is_none(), "{key}");
    }
    desk.order(Operation::Retry { key: "stale" }).await;
    desk.expect(["stale"]).await;
}

#[tokio::test]
async fn a_dependant_does_not_age_while_it_waits_in_its_line() {
    let desk = Desk::new("").await;
    desk.add("slow", "a", Value::Null).await;
    desk.add("dependant", "a", json!({"after": ["slow"]})).await;
    let [slow] = desk.expect(["slow"]).await;
    desk.edit_state("dependant", |state| state["deadline"] = 1.into()).await;
    desk.end(&slow, Status::Succeeded).await;
    desk.expect(["dependant"]).await;
}

#[tokio::test]
async fn a_dependant_holds_up_no_job_while_another_vms_job_is_stuck() {
    let desk = Desk::new("").await;
    desk.add("first", "a", Value::Null).await;
    desk.add("second", "b", json!({"after": ["first"]})).await;
    desk.add("then", "b", json!({"after": ["second"]})).await;
    desk.add("last", "b", json!({"after": ["first"]})).await;
    desk.add("unrelated", "b", Value::Null).await;
    let [first, unrelated] = desk.expect(["first", "unrelated"]).await;
    assert_eq!(desk.view("second").await.waiting.unwrap().message, "first has to succeed first");
    desk.end(&unrelated, Status::Succeeded).await;
    desk.expect([]).await;
    desk.end(&first, Status::Succeeded).await;
    for key in ["second", "then", "last"] {
        let [claim] = desk.expect([key]).await;
        desk.end(&claim, Status::Succeeded).await;
    }

    let verdict = desk.offer(incoming("k", "c", json!({"after": ["typo"]}))).await;
    assert!(matches!(verdict, Admission::Refused(failure) if failure.code == Code::UnknownDependency));
}

#[tokio::test]
async fn a_long_chain_of_dependants_is_cancelled_whole() {
    let desk = Desk::new("").await;
    let link = |number: u32| incoming(&number.to_string(), "a", json!({"after": [(number - 1).to_string()]}));
    desk.add("0", "a", Value::Null).await;
    for chunk in (1..=1200).map(link).collect::<Vec<_>>().chunks(100) {
        desk.admit(&desk.epoch, &chunk.iter().collect::<Vec<_>>()).await.unwrap();
    }
    desk.add("unrelated", "a", Value::Null).await;
    desk.order(Operation::Cancel { key: "0" }).await;
    assert_eq!(desk.next_claim().await.lease_id.key.as_str(), "unrelated");
    assert_eq!(desk.status("1200").await, (Status::Cancelled, Some(Code::DependencyFailed)));
}

/// Registers a window that opens so many hours from now, for two hours.
async fn with_window(mut desk: Desk, opens_in_hours: i64) -> Desk {
    let time = |hours: i64| (Timestamp::now() + hours.hours()).strftime("%H:%M").to_string();
    let (from, to) = (time(opens_in_hours), time(opens_in_hours + 2));
    desk.site.set("targets.lab.windows", vec![toml::toml! { from = from to = to time_zone = "UTC" }]);
    Desk::on(desk.site, true).await
}

#[tokio::test]
async fn a_window_holds_only_bulk_jobs_that_would_interrupt_and_lets_them_go_in_order() {
    let desk = with_window(Desk::new("").await, 3).await;
    desk.add("z", "a", json!({"priority": "bulk"})).await;
    desk.add("y", "a", json!({"priority": "bulk"})).await;
    desk.add("customer", "a", Value::Null).await;
    desk.add("harmless", "b", json!({"priority": "bulk", "action": "start"})).await;
    let [customer, _] = desk.expect(["customer", "harmless"]).await;
    assert!(desk.view("z").await.waiting.is_some_and(|wait| wait.reason == "window" && wait.until.is_some()));
    desk.end(&customer, Status::Succeeded).await;

    let desk = with_window(desk, -1).await;
    assert_eq!(desk.next_claim().await.lease_id.key.as_str(), "z");
    assert_eq!(desk.waits_for("y").await, "job_ahead");
}

#[tokio::test]
async fn a_closing_window_takes_waiting_jobs_out_of_line_and_never_one_that_has_begun() {
    let desk = with_window(Desk::new("max_concurrent = 2").await, -1).await;
    desk.add("begun", "a", json!({"priority": "bulk"})).await;
    let [begun] = desk.expect(["begun"]).await;
    desk.send(&begun.lease_id, 1, "stop").await;
    desk.retry_in(&begun, std::time::Duration::ZERO).await;
    desk.add("waiting", "b", json!({"priority": "bulk"})).await;
    desk.add("dependant", "b", json!({"after": ["waiting"]})).await;
    desk.add("customer", "b", Value::Null).await;

    let desk = with_window(desk, 3).await;
    let [resumed] = desk.expect(["begun"]).await;
    assert!(resumed.outside_window && !begun.outside_window);
    desk.expect(["customer"]).await;
    assert_eq!(
        (desk.waits_for("waiting").await, desk.waits_for("dependant").await),
        ("window".into(), "after".into())
    );
}

#[tokio::test]
async fn a_retried_job_that_a_closing_window_takes_out_of_line_gets_a_fresh_run_and_keeps_its_journal() {
    let desk = with_window(Desk::new("").await, -1).await;
    desk.add("k", "a", json!({"priority": "bulk"})).await;
    let [first] = desk.expect(["k"]).await;
    desk.end(&first, Status::Failed).await;
    desk.order(Operation::Retry { key: "k" }).await;
    let [retried] = desk.expect(["k"]).await;
    let waiting = Checkpoint { journal: "waiting since tonight".into(), ..Default::default() };
    desk.save(&retried.lease_id, LONG, 1, &waiting, None).await.unwrap();

    let desk = with_window(desk, 3).await;
    desk.release(&retried.lease_id, &Release::Wait { reason: "a backup".into(), delay: LONG }).await.unwrap();
    assert_eq!(desk.waits_for("k").await, "window");
    let next_night = with_window(desk, -1).await.next_claim().await;
    assert_eq!(next_night.reopened, Some(Reopened { count: 2, by: ReopenedBy::Retry }));
    assert_eq!(next_night.journal, Some(waiting.journal));
}
