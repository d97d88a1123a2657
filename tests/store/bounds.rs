//! What Redis keeps has a bound, and so has what it gives a worker at once.

use std::time::Duration;

use serde_json::{Value, json};
use vmjobs_schemas::{Code, Failure, Outcome, Status};
use vmjobs_tests::{
    servers::{self, Redis, RedisOptions},
    site::Site,
    wait::until_true,
};
use vmjobs_worker::store::{Admission, Handout, Incoming, JobFilter, Operated, Operation, Release};

use super::desk::{Desk, LONG, incoming};
use crate::worker_view::WorkerView;

fn large(kib: usize) -> Value {
    json!({"expect": {"labels": {"a": "x".repeat(kib << 10)}}})
}

fn large_outcome(kib: usize) -> Outcome {
    Outcome { changed: true, state: Some("x".repeat(kib << 10).into()), ..Outcome::default() }
}

async fn redis_with(setting: &str) -> Redis {
    let config = vec![setting.into(), "appendfsync no".into(), "repl-diskless-sync-delay 0".into()];
    Redis::start_with(RedisOptions { config, ..Default::default() }).await
}

fn site_on(redis: &Redis) -> Site {
    Site::on(&servers::shared().amqp_url, &redis.url(), "targets.lab.driver = 'proxmox'")
}

async fn length(desk: &Desk, list: &str) -> usize {
    desk.redis(redis::cmd("LLEN").arg(format!("{}:{list}", desk.site.namespace))).await
}

#[tokio::test]
async fn jobs_are_refused_short_of_maxmemory_unless_they_are_known_or_were_lost() {
    let redis = redis_with("maxmemory 20mb").await;
    let desk = Desk::on(site_on(&redis), false).await;
    let job = |number: usize| incoming(&format!("k{number}"), "vm", large(100));
    let mut admitted = 0;
    let refusal = loop {
        match desk.offer(job(admitted)).await {
            Admission::Admitted if admitted < 100 => admitted += 1,
            other => break other,
        }
    };

    assert!(matches!(refusal, Admission::Refused(Failure { code: Code::BacklogFull, .. })), "{refusal:?}");
    let usage = desk.usage().await.unwrap();
    assert!((15 << 20..17 << 20).contains(&usage.used), "{usage:?} after {admitted} jobs");
    assert!(matches!(desk.offer(job(0)).await, Admission::Duplicate));
    assert!(matches!(desk.offer(Incoming { lost: true, ..job(1000) }).await, Admission::Lost));
}

#[tokio::test]
async fn a_full_redis_still_waits_for_its_replica() {
    let primary = redis_with("maxmemory 100kb").await;
    let replica = redis_with(&primary.url().replace("redis://127.0.0.1:", "replicaof 127.0.0.1 ")).await;
    let mut site = site_on(&primary);
    let store = site.set("wait_replicas", 1).store();
    until_true("the replica to confirm", async || store.usage().await.is_ok()).await;

    // This script writes nothing, so without a fence the replica would count as up to date.
    replica.query::<()>(&["CLIENT", "PAUSE", "60000", "ALL"]).await.unwrap();
    assert!(store.usage().await.unwrap_err().to_string().contains("0 of 1 replicas"));
}

#[tokio::test]
async fn large_records_are_trimmed_those_that_succeeded_first_and_their_keys_stay_taken() {
    let redis = redis_with("maxmemory 28mb").await;
    let desk = Desk::on(site_on(&redis), false).await;
    let run = async |key: &str, status| {
        desk.add(key, key, large(900)).await;
        let [claim] = desk.expect([key]).await;
        assert!(desk.finish(&claim.lease_id, status, &large_outcome(200), 1).await.unwrap());
        desk.send_notices().await;
        desk.tick(LONG).await.unwrap();
    };
    let is_whole = async |key| desk.view(key).await.report.outcome.state.is_some();

    // A tenth of the memory holds two of these.
    run("old", Status::Failed).await;
    run("done", Status::Succeeded).await;
    assert!(is_whole("done").await);
    run("newer", Status::Failed).await;
    assert!(is_whole("old").await && !is_whole("done").await);
    run("newest", Status::Failed).await;
    assert!(!is_whole("old").await && is_whole("newer").await);

    let Admission::Replay(notice) = desk.offer(incoming("done", "done", large(900))).await else { panic!() };
    let result = notice.result().unwrap().report();
    assert!(result.status == Status::Succeeded && result.outcome.changed);
    assert!(result.outcome.warnings[0].contains("too large to keep whole"));
    assert!(matches!(desk.offer(incoming("done", "done", json!({}))).await, Admission::Conflict(_)));
    let refusal = desk.operate(Operation::Retry { key: "old" }, "operator").await.unwrap();
    assert!(matches!(refusal, Operated::Refused(why) if why.contains("under a new key")));

    desk.order(Operation::Retry { key: "newer" }).await;
    let [again] = desk.expect(["newer"]).await;
    desk.end(&again, Status::Succeeded).await;
    desk.send_notices().await;
    desk.tick(Duration::ZERO).await.unwrap();
    let left = desk.redis_keys().await;
    assert!(!left.iter().any(|key| key.starts_with("large") || key.starts_with("job:")), "{left:?}");
}

#[tokio::test]
async fn a_job_that_was_trimmed_before_it_was_pinned_keeps_no_other_from_being_pinned() {
    let redis = redis_with("maxmemory 26mb").await;
    let desk = Desk::on(site_on(&redis), false).await;
    desk.order(Operation::PauseTarget { name: "lab" }).await;
    for key in ["trimmed", "kept", "latest"] {
        desk.add(key, key, large(900)).await;
        desk.order(Operation::Cancel { key }).await;
        desk.send_notices().await;
    }
    desk.add("waiting", "vm", json!({})).await;
    desk.catch_up().await;
    let looks = desk.pin("lab", "tester", &[], 8, LONG).await.unwrap();
    assert_eq!(looks.iter().map(|look| look.key.as_str()).collect::<Vec<_>>(), ["kept", "latest", "waiting"]);
}

#[tokio::test]
async fn a_platforms_words_and_a_huge_result_are_cut_short() {
    let desk = Desk::new("").await;
    desk.add("k", "vm", json!({})).await;
    let [claim] = desk.expect(["k"]).await;
    let failure = Failure::new(Code::PlatformError, "€".repeat(100_000));
    let retry = Release::Retry { failure, attempts: 1, delay: Duration::ZERO, throttle: None };
    assert!(desk.release(&claim.lease_id, &retry).await.unwrap());
    assert!(serde_json::to_string(&desk.view("k").await).unwrap().len() < 8 << 10);

    let claim = desk.next_claim().await;
    assert!(desk.finish(&claim.lease_id, Status::Succeeded, &large_outcome(3 << 10), 2).await.unwrap());
    let outcome = desk.view("k").await.report.outcome;
    assert!(outcome.changed && outcome.state.is_none() && outcome.warnings.len() == 1);
}

#[tokio::test]
async fn only_the_latest_refusals_are_remembered() {
    let desk = Desk::new("").await;
    let job = |number: usize| incoming(&format!("k{number}"), "vm", json!({"after": ["first"]}));
    let jobs: Vec<_> = (0..1100).map(job).collect();
    desk.admit(&desk.epoch, &jobs.iter().collect::<Vec<_>>()).await.unwrap();
    assert_eq!(length(&desk, "refusals").await, 1024);
    assert!(desk.redis_keys().await.len() < 10);

    desk.add("first", "vm", json!({})).await;
    assert!(matches!(desk.offer(Incoming { redelivered: true, ..job(1099) }).await, Admission::Refused(_)));
}

#[tokio::test]
async fn an_outbox_that_nobody_empties_takes_only_results() {
    let desk = Desk::new("").await;
    let outbox = format!("{}:outbox", desk.site.namespace);
    desk.redis::<()>(redis::cmd("RPUSH").arg(&outbox).arg(vec!["{}"; 49_999])).await;
    desk.add("k", "vm", json!({})).await;
    let [claim] = desk.expect(["k"]).await;
    desk.end(&claim, Status::Succeeded).await;

    assert_eq!(desk.usage().await.unwrap().unsent_events, 50_001);
    desk.redis::<()>(redis::cmd("LTRIM").arg(&outbox).arg(49_999).arg(-1)).await;
    let told: Vec<_> = desk.send_events().await.iter().map(|event| event.report().unwrap().status).collect();
    assert_eq!(told, [Status::Queued, Status::Succeeded]);
}

#[tokio::test]
async fn a_worker_claims_large_jobs_only_while_it_has_room_and_small_ones_pass_them() {
    let desk = Desk::new("max_concurrent = 32").await;
    for number in 0..10 {
        desk.add(&format!("large-{number}"), &format!("vm-{number}"), large(1050)).await;
    }
    desk.add("small", "other", json!({})).await;
    let mut running = Vec::new();
    for number in 0..8 {
        running.push(desk.expect([&format!("large-{number}")]).await);
    }
    desk.expect(["small"]).await;
    desk.expect([]).await;

    running.pop();
    desk.expect(["large-8"]).await;
}

#[tokio::test]
async fn large_results_come_a_few_to_a_page_and_to_a_handout_and_none_is_missed() {
    let desk = Desk::new("").await;
    for key in ["a", "b", "c", "d", "e", "f", "g", "h"] {
        desk.add(key, key, json!({})).await;
        let [claim] = desk.expect([key]).await;
        assert!(desk.finish(&claim.lease_id, Status::Succeeded, &large_outcome(1 << 10), 1).await.unwrap());
    }

    let mut filter = JobFilter::default();
    for jobs in [3, 3, 2] {
        let page = desk.jobs(&filter, 1000).await.unwrap();
        assert_eq!(page.jobs.len(), jobs);
        filter.cursor = page.next.map(|next| next.parse().unwrap());
    }
    assert_eq!(filter.cursor, None);

    let mut handout = Handout::default();
    // A result's notice also has its copy for the ledger.
    for results in [2, 2, 2, 2, 0] {
        handout = desk.exchange_notices(&handout, 256, LONG).await.unwrap();
        assert_eq!(handout.notices.iter().filter(|notice| notice.result().is_some()).count(), results);
    }
}
