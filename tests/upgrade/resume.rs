//! Today's worker takes over what a killed worker of version 1 left in Redis and RabbitMQ.

use jiff::{SignedDuration, Timestamp};
use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use vmjobs_sim::proxmox::Power;
use vmjobs_tests::{
    site::{Plain, Site},
    wait::until_true,
};
use vmjobs_worker::store::{JobFilter, Operated, Operation};

use super::{
    lines,
    record::lab,
    snapshot::{self, Message},
};
use crate::worker_view::WorkerView;

/// A sample as if it were recent. Redis's times become an hour old, so that leases and delays have passed and
/// deadlines have not. A journal's become now, so that the platform would still remember its request.
pub fn freshened<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let recorded: Timestamp = lines::<Value>("events.jsonl")[0]["time"].as_str().unwrap().parse().unwrap();
    let now = Timestamp::now();
    let shift = (now - SignedDuration::from_hours(1)).duration_since(recorded).as_millis();
    let times = Regex::new(r"\b1\d{12}\b|\d{4}-\d\d-\d\dT[\d:]{8}\.\d+Z").unwrap();
    let moved = |time: &Captures<'_>| match time[0].parse::<i128>() {
        Ok(milliseconds) => (milliseconds + shift).to_string(),
        Err(_) => now.to_string(),
    };
    let read = |line: Value| serde_json::from_str(&times.replace_all(&line.to_string(), moved)).unwrap();
    lines(name).into_iter().map(read).collect()
}

pub async fn restore_the_broker(site: &Site) -> Plain {
    let plain = site.plain().await;
    let channel = plain.channel().await;
    snapshot::declare(site, &channel, lines("queues.jsonl")).await.unwrap();
    snapshot::write_messages(site, &channel, freshened("messages.jsonl")).await.unwrap();
    plain
}

fn held_jobs() -> Vec<Value> {
    let copies = lines::<Message>("messages.jsonl").into_iter().filter(|message| message.queue == "hold");
    copies.map(|copy| serde_json::from_str(&copy.body).unwrap()).collect()
}

#[tokio::test]
async fn every_job_is_finished_from_where_it_stood_and_nothing_is_repeated() {
    let (sim, mut site) = lab().await;
    site.set("audit_interval", "200ms");
    // What the killed worker had done.
    sim.set_config(108, "description", Some("new"));
    sim.set_power(109, Power::Stopped);
    snapshot::write_keys(&site, freshened("redis.jsonl")).unwrap();
    let plain = restore_the_broker(&site).await;
    let (_worker, store) = (site.worker().await, site.store());
    let succeeds = async |key| plain.result_where(key, |result| result["status"] == "succeeded").await;

    for key in
        ["never-arrived", "in-line", "dependant", "unanswered", "owes-a-start", "retrying", "has-a-task"]
    {
        assert_eq!(succeeds(key).await["changed"], true, "{key}");
    }
    succeeds("not-admitted").await;
    assert_eq!(succeeds("unsent").await["retried_by"], "oncall");
    assert_eq!(plain.result("unsent").await["status"], "cancelled");

    for (key, reason) in
        [("behind-doubt", "job_in_doubt"), ("in-paused-batch", "batch_paused"), ("scheduled", "not_before")]
    {
        assert_eq!(store.job(key).await.unwrap().unwrap().0.waiting.unwrap().reason, reason);
    }
    sim.set_config(102, "tags", Some("ready+yes"));
    for operation in [
        Operation::Resolve { key: "in-doubt", succeeded: true },
        Operation::ResumeBatch { id: "rollout" },
        Operation::Cancel { key: "scheduled" },
        Operation::Retry { key: "failed" },
    ] {
        assert_eq!(store.operate(operation, "oncall").await.unwrap(), Operated::Done);
    }
    for key in ["behind-doubt", "in-paused-batch", "failed"] {
        succeeds(key).await;
    }

    let mut first = lines::<Value>("events.jsonl")
        .into_iter()
        .find(|event| event["type"] == "vmjobs.job.succeeded")
        .unwrap();
    plain.run(held_jobs().remove(0)).await;
    let replay = plain.results("succeeded").remove(0);
    first["data"]["replayed"] = true.into();
    assert_eq!(replay["id"], first["id"]);
    super::documents::assert_holds(&replay["data"], &first["data"]);

    let effects: Vec<_> =
        (1..=13).map(|vm| sim.controls.effects.kinds(&format!("web-{vm}")).join(" ")).collect();
    let expected = [
        "reset",
        "reset",
        "snapshot",
        "",
        "reset",
        "",
        "reset snapshot",
        "",
        "start",
        "snapshot",
        "",
        "reset",
        "reset",
    ];
    assert_eq!(effects, expected);
    let timeline = store.job("never-arrived").await.unwrap().unwrap().0.timeline;
    assert_eq!(
        json!(timeline.iter().map(|moment| &moment.what).take(4).collect::<Vec<_>>()),
        json!(["queued", "running", "step", "abandoned"])
    );
    assert_eq!(store.jobs(&JobFilter::default(), 100).await.unwrap().jobs.len(), held_jobs().len() + 2);
    until_true("the audit", async || plain.depth("hold").await + plain.depth("audit").await == 0).await;
    assert_eq!((plain.depth("dead").await, store.targets().await.unwrap()[0].backlog), (1, 0));
}

#[tokio::test]
async fn the_held_copies_account_for_every_job_if_redis_is_empty() {
    let (_sim, site) = lab().await;
    let plain = restore_the_broker(&site).await;
    let _worker = site.worker().await;
    for job in held_jobs() {
        let result = plain.result(job["key"].as_str().unwrap()).await;
        assert_eq!((&result["error"]["code"], &result["vm"]), (&json!("state_lost"), &job["vm"]));
    }
}
