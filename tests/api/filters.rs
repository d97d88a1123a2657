//! Asking for some jobs' events, for steps, and for some jobs.

use lapin::BasicProperties;
use serde_json::{Value, json};

use super::rig::{CLIENTS, Lab, each, reset, with};

fn types(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["type"].as_str().unwrap().trim_start_matches("vmjobs.job.")).collect()
}

#[tokio::test]
async fn steps_are_numbered_and_named_and_come_only_to_those_who_ask() {
    let (lab, _worker, api) = Lab::start("").await;
    let (plain, mut usual, mut asked) =
        tokio::join!(lab.site.plain(), api.events("?key=resize"), api.events("?key=resize&steps=true"));
    let (queue, channel) = (plain.reply_queue().await, plain.channel().await);
    let steps = format!("{}.steps", lab.site.namespace);
    channel
        .queue_bind(
            queue.as_str().into(),
            steps.into(),
            "job.step.lab".into(),
            Default::default(),
            Default::default(),
        )
        .await
        .unwrap();

    let resize = json!({"action": "update", "spec": {"cpu": {"cores": 4}}, "disruption": "restart"});
    api.run(with(reset("resize", "web-1"), resize)).await;
    let events = asked.until_result("resize").await;
    assert_eq!(types(&events), ["queued", "running", "step", "step", "step", "succeeded"]);
    for (place, name) in ["configure", "shutdown", "start"].into_iter().enumerate() {
        let (event, summary) = (&events[2 + place], &events[5]["data"]["steps"][place]);
        assert_eq!(
            event["data"]["step"],
            json!({"number": place + 1, "of": 3, "name": name, "summary": summary})
        );
        assert_eq!(event["data"]["status"], "running");
        assert_eq!(*event, serde_json::from_slice::<Value>(&plain.take(&queue).await.data).unwrap());
    }
    assert_eq!(types(&usual.until_result("resize").await), ["queued", "running", "succeeded"]);
    plain.result("resize").await;
    assert!(!types(&plain.events()).contains(&"step"));
}

#[tokio::test]
async fn events_and_jobs_are_filtered_by_vm_key_client_and_time_of_submission() {
    let (lab, _worker, api) = Lab::start(CLIENTS).await;
    let (admin, plain) = (api.by("admin"), lab.site.plain().await);
    let mut streams = Vec::new();
    for query in ["vm=web-2", "key=last&key=first", "client=admin", "client=portal&vm=web-2"] {
        streams.push(admin.events(&format!("?status=succeeded&{query}")).await);
    }
    let published = jiff::Timestamp::now().as_millisecond() - 60_000;
    let properties = BasicProperties::default().with_user_id("guest".into()).with_timestamp(published as u64);
    plain.publish(reset("first", "web-1").to_string(), properties).await;
    let first = plain.result("first").await;
    assert_eq!(first["submitted_at"], jiff::Timestamp::from_millisecond(published).unwrap().to_string());
    let second = admin.run(reset("second", "web-2")).await;
    api.by("portal").run(reset("last", "web-2")).await;

    for (stream, keys) in
        streams.iter_mut().zip([&["second", "last"][..], &["first", "last"], &["second"], &["last"]])
    {
        let events = stream.until_result(keys.last().unwrap()).await;
        assert_eq!(each(&each(&events.into(), "data").into(), "key"), keys);
    }
    let since = format!("since={}", second["submitted_at"].as_str().unwrap());
    for (query, keys) in [
        ("client=portal", &["last", "first"][..]),
        ("key=second", &["second"]),
        ("key=second&client=portal", &[]),
        (&since, &["last", "second"]),
        (&format!("{since}&client=portal"), &["last"]),
    ] {
        assert_eq!(
            each(&admin.get(&format!("/v1/jobs?{query}")).await.expect(200)["jobs"], "key"),
            keys,
            "{query}"
        );
    }
    assert_eq!(api.by("tenant").get("/v1/jobs?key=second").await.expect(200)["jobs"], json!([]));
    assert_eq!(admin.get("/v1/jobs/first").await.expect(200)["submitted_at"], first["submitted_at"]);
    admin.get("/v1/jobs?since=yesterday").await.refused(400, "invalid_request");
}
