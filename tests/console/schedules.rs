//! Schedules. Both changes of the clock are tested in `worker/src/config/schedule.rs`.

use std::collections::BTreeSet;

use jiff::{Timestamp, ToSpan};
use serde_json::Value;
use vmjobs_tests::{
    servers::Redis,
    site::program,
    wait::{until, until_true, within},
};

use super::desk::Desk;

fn schedule(desk: &mut Desk, cron: &str, each: &str) {
    desk.site.file("job.yaml", "action: reset\nbatch: {canary: none}");
    desk.site.set("lease", "3s");
    for (setting, value) in
        [("cron", cron), ("time_zone", "Europe/Berlin"), ("each", each), ("job_file", "job.yaml")]
    {
        desk.site.set(&format!("schedules.often.{setting}"), value);
    }
}

async fn shown(desk: &Desk) -> Value {
    until("the schedule", async || desk.run("schedules --json").await.exits(0).json().pop()).await
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn each_firing_is_one_batch_whichever_workers_live_and_waits_for_the_last() {
    let mut desk = Desk::new(3).await;
    schedule(&mut desk, "* * * * * *", "lab,name=web-*,label!=frozen");
    desk.run("set lab/web-3 labels.frozen=yes").await.exits(0);
    let (first, second) = tokio::join!(desk.site.worker(), desk.site.worker());
    until_true("two firings", async || desk.effects("web-2").len() >= 2).await;
    first.kill().await;

    let task = desk.sim.controls.tasks.hold_next();
    within("the next firing", task.started()).await;
    let last = shown(&desk).await["last"].take();
    until_true("several to be due", async || Timestamp::now() > time(&last["due_at"]) + 4.seconds()).await;
    assert_eq!(shown(&desk).await["last"]["batch"], last["batch"]);
    task.finish();
    let next = until("the one after", async || {
        Some(shown(&desk).await["last"].take()).filter(|it| it["batch"] != last["batch"])
    })
    .await;
    assert!(time(&next["due_at"]) >= time(&last["due_at"]) + 4.seconds(), "those that were missed ran too");

    // This worker does not have the schedule.
    second.terminate().await;
    until_true("the jobs to end", async || desk.worker.metric("vmjobs_backlog_jobs").await == 0.0).await;
    let jobs = desk.run("jobs --all --json --client (schedules) --vm web-1").await.exits(0).json();
    let batches: BTreeSet<_> = jobs.iter().map(|job| job["batch"].as_str().unwrap()).collect();
    assert_eq!((batches.len(), desk.effects("web-1").len()), (jobs.len(), jobs.len()));
    assert_eq!(desk.effects("web-3"), ["config"]);
    let overdue = desk.worker.metric("vmjobs_schedule_overdue_timestamp_seconds").await;
    assert_eq!(overdue as i64, time(&shown(&desk).await["succeeded_at"]).as_second() + 1 + 6 * 3600);
}

/// Every day, at the time of day that it was this many hours ago.
fn daily(desk: &mut Desk, hours_ago: i64) {
    let cron = (Timestamp::now() - hours_ago.hours()).strftime("%-M %-H * * *").to_string();
    schedule(desk, &cron, "lab");
    desk.site.set("schedules.often.time_zone", "UTC");
}

async fn desk_on(redis: &Redis, vms: u32) -> Desk {
    Desk::with(vms, &format!("redis_url = '{}'", redis.url())).await
}

/// Makes it as if the last worker with the schedule had stopped three days ago.
async fn age(desk: &Desk, redis: &Redis) {
    let key = format!("{}:schedules", desk.site.namespace);
    let mut state: Value = redis.query::<String>(&["HGET", &key, "often"]).await.unwrap().parse().unwrap();
    let then = (Timestamp::now() - 72.hours()).as_millisecond();
    (state["since"], state["fired"]) = (then.into(), then.into());
    redis.query::<()>(&["HSET", &key, "often", &state.to_string()]).await.unwrap();
}

#[tokio::test]
async fn a_new_timetable_begins_with_its_next_time() {
    let redis = Redis::start().await;
    let mut desk = desk_on(&redis, 1).await;
    daily(&mut desk, 12);
    let worker = desk.site.worker().await;
    let old = shown(&desk).await;
    worker.terminate().await;
    age(&desk, &redis).await;
    daily(&mut desk, 2);
    desk.site.set("schedules.often.catch_up", "3h");
    let _worker = desk.site.worker().await;
    let new =
        until("the change", async || Some(shown(&desk).await).filter(|it| it["cron"] != old["cron"])).await;
    assert!(
        time(&new["next_at"]) > Timestamp::now() && new["last"].is_null() && new["missed_at"].is_null(),
        "{new}"
    );
    assert!(time(&new["overdue_at"]) > time(&new["next_at"]));
}

#[tokio::test]
async fn a_wipe_neither_loses_a_firing_nor_lets_one_pass_a_paused_batch() {
    let redis = Redis::start().await;
    let mut desk = desk_on(&redis, 2).await;
    daily(&mut desk, 1);
    desk.site.set("schedules.often.catch_up", "2h").file("job.yaml", "action: reset");
    desk.spoil(101);
    let worker = desk.site.worker().await;
    shown(&desk).await;
    worker.terminate().await;
    // Only work gives the workers something to compare Redis with.
    desk.run("read lab/web-2").await.exits(0);
    redis.flush().await;
    let has_paused = async || shown(&desk).await["last"]["state"] == "paused";
    let worker = desk.site.worker().await;
    until_true("the firing that Redis may have lost", has_paused).await;
    let paused = shown(&desk).await["last"]["batch"].take();
    worker.terminate().await;

    redis.flush().await;
    schedule(&mut desk, "* * * * * *", "lab");
    let _worker = desk.site.worker().await;
    let later = Timestamp::now() + 3.seconds();
    until_true("several to be due", async || Timestamp::now() > later).await;
    assert!(shown(&desk).await["last"].is_null());
    desk.run(&format!("batch cancel {}", paused.as_str().unwrap())).await.exits(0);
    until_true("the next firing", async || !shown(&desk).await["last"].is_null()).await;
}

#[tokio::test]
async fn one_that_was_missed_runs_once_and_only_within_catch_up() {
    for (catch_up, resets) in [("3d", 1), ("1h", 0)] {
        let redis = Redis::start().await;
        let mut desk = desk_on(&redis, 1).await;
        daily(&mut desk, 12);
        desk.site.set("schedules.often.catch_up", catch_up).set("schedules.often.alert_after", "13h");
        let worker = desk.site.worker().await;
        shown(&desk).await;
        worker.terminate().await;
        age(&desk, &redis).await;
        let _workers = tokio::join!(desk.site.worker(), desk.site.worker());
        let is_settled = |it: &Value| it["last"]["state"] == "succeeded" || !it["missed_at"].is_null();
        until_true("the catching up", async || is_settled(&shown(&desk).await)).await;
        assert_eq!(desk.effects("web-1").len(), resets);
        let table = desk.run("schedules").await.exits(0);
        assert_eq!(
            table.out.contains("overdue since") && table.out.contains("missed"),
            resets == 0,
            "{}",
            table.out
        );
    }
}

#[tokio::test]
async fn a_firing_that_finds_no_vm_has_not_succeeded() {
    let mut desk = Desk::new(1).await;
    schedule(&mut desk, "* * * * * *", "lab,label=backup=nightly");
    let desk = desk.replace_worker().await;
    until_true("a firing", async || shown(&desk).await["last"]["state"] == "failed").await;
    assert!(shown(&desk).await["succeeded_at"].is_null());
    until_true("its error", async || desk.run("schedules").await.exits(0).out.contains("matches no VM"))
        .await;
}

#[tokio::test]
async fn a_schedule_that_cannot_work_stops_the_worker_from_starting() {
    let mut desk = Desk::new(1).await;
    desk.site.file("bad.yaml", "action: restore");
    for (setting, value, cause) in [
        ("cron", "0 25 * * *", "schedules.often.cron"),
        ("cron", "0 2 30 2 *", "it never fires"),
        ("time_zone", "Berlin", "such as Europe/Berlin"),
        ("each", "lab,label=backup!=nightly", "is mistyped"),
        ("each", "other", "no such target"),
        ("job_file", "missing.yaml", "missing.yaml"),
        ("job_file", "bad.yaml", "does not support"),
    ] {
        schedule(&mut desk, "0 2 * * *", "lab");
        let config = desk.site.set(&format!("schedules.often.{setting}"), value).config_file();
        let output =
            within("the refusal", program("vmjobs-worker").args(["run", "--config"]).arg(config).output())
                .await;
        let refusal = String::from_utf8(output.unwrap().stderr).unwrap();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
