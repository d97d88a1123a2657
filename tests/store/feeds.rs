//! What Redis keeps for clients' feeds and for reply queues has a bound.

use std::time::Duration;

use serde_json::json;
use vmjobs_schemas::{Event, Key, Status, api::ResultPage};
use vmjobs_worker::store::{Cursor, Expired, Incoming, Origin, Settled};

use super::desk::{Desk, LONG, failure, incoming};

fn from_portal(key: &str, more: serde_json::Value) -> Incoming {
    Incoming::new(incoming(key, key, more).job, Origin { client: Some("portal".into()), ..Origin::default() })
}

fn rejection(key: &str) -> Event {
    let head = from_portal(key, json!({"metadata": {"padding": "x".repeat(16_000)}})).head;
    head.unrecorded_result(Status::Rejected, failure().into(), 0, None)
}

async fn run(desk: &Desk, key: &str) {
    desk.offer(from_portal(key, json!({}))).await;
    let [claim] = desk.expect([key]).await;
    desk.end(&claim, Status::Succeeded).await;
}

async fn page(desk: &Desk, after: &ResultPage) -> Result<ResultPage, Expired> {
    desk.feed(("portal", None), Some(&after.next.parse::<Cursor>().unwrap()), 1).await.unwrap()
}

async fn first_page(desk: &Desk) -> ResultPage {
    desk.feed(("portal", None), None, 1000).await.unwrap().unwrap()
}

fn keys(page: &ResultPage) -> Vec<&str> {
    page.results.iter().map(|result| result.result().unwrap().key.as_str()).collect()
}

#[tokio::test]
async fn a_flood_of_rejections_costs_no_other_result_and_its_reader_is_told() {
    let desk = Desk::new("").await;
    let start = first_page(&desk).await;
    run(&desk, "order").await;
    desk.add_to_feeds(&(0..300).map(|number| rejection(&number.to_string())).collect::<Vec<_>>())
        .await
        .unwrap();

    let mut last = page(&desk, &start).await.unwrap();
    assert_eq!((keys(&last), last.lost_rejections), (vec!["order"], true));
    let mut kept = Vec::new();
    while !last.results.is_empty() {
        last = page(&desk, &last).await.unwrap();
        kept.extend(keys(&last).iter().map(|key| key.parse::<usize>().unwrap()));
    }
    assert!((200..262).contains(&kept.len()) && kept.iter().copied().eq(300 - kept.len()..300), "{kept:?}");
    assert!(!last.lost_rejections);
}

#[tokio::test]
async fn a_cursor_expires_only_when_something_after_it_has_gone() {
    for is_rejected in [false, true] {
        let desk = Desk::new("").await;
        let before = first_page(&desk).await;
        match is_rejected {
            true => desk.add_to_feeds(&[rejection("order")]).await.unwrap(),
            false => run(&desk, "order").await,
        }
        let after = first_page(&desk).await;
        assert_eq!(keys(&after), ["order"]);
        desk.send_notices().await;
        desk.tick(Duration::ZERO).await.unwrap();

        assert_eq!(page(&desk, &before).await, Err(Expired::Retired));
        assert!(page(&desk, &after).await.unwrap().results.is_empty());
        let left = desk.redis_keys().await;
        assert!(!left.iter().any(|key| key.starts_with("feed:") || key.starts_with("reject")), "{left:?}");
    }
}

#[tokio::test]
async fn the_reply_queue_with_the_most_makes_room_and_nothing_is_left_in_the_end() {
    let desk = Desk::new("").await;
    run(&desk, "order").await;
    let (key, large): (Key, _) =
        ("order".parse().unwrap(), |number: u8| number.to_string() + &"x".repeat(1 << 20));
    assert_eq!(desk.postpone_replies([("good", None, &"first".to_owned())].into_iter()).await.unwrap(), 0);
    let mut given_up = 0;
    for number in 0..33 {
        given_up += desk
            .postpone_replies([("mistyped", Some(key.as_str()), &large(number))].into_iter())
            .await
            .unwrap();
    }
    assert_eq!(given_up, 2);
    assert_eq!(
        desk.timeline("order").await.pop().unwrap(),
        "reply_lost: mistyped: too many replies were waiting for it"
    );

    let mut taken = Vec::new();
    while let Some(late) = desk.take_replies::<String>(LONG).await.unwrap() {
        let [(number, reply)] = &late.replies[..] else { panic!("one job's replies go one at a time") };
        taken.push(reply.trim_end_matches('x').to_owned());
        desk.settle_replies(&late.queue, &[Settled { number: *number, failure: None }], Duration::ZERO)
            .await
            .unwrap();
    }
    assert_eq!(taken.remove(0), "first");
    assert_eq!(taken, (2..33).map(|number| number.to_string()).collect::<Vec<_>>());
    assert!(!desk.redis_keys().await.iter().any(|key| key.starts_with("late")));
}

#[tokio::test]
async fn a_cursor_from_writes_that_only_its_client_witnessed_is_not_skipped_past() {
    let desk = Desk::new("").await;
    run(&desk, "forgotten").await;
    let read = first_page(&desk).await;
    desk.wipe().await;
    let desk = Desk::on(desk.site, false).await;
    for key in ["first", "second"] {
        run(&desk, key).await;
    }
    assert_eq!(page(&desk, &read).await, Err(Expired::Lost));
}

#[test]
fn a_job_that_is_sent_again_and_rejected_again_gets_another_id() {
    let id = |second| {
        let published = jiff::Timestamp::from_second(second).unwrap().into();
        from_portal("k", json!({}))
            .head
            .unrecorded_result(Status::Rejected, failure().into(), 0, Some(published))
            .id
    };
    assert!(id(1) == id(1) && id(1) != id(2));
}
