//! Each client has its own results, over HTTP and in a queue.

use lapin::{BasicProperties, options::QueueDeclareOptions};
use serde_json::{Value, json};
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::{site::Plain, wait::until_true};

use super::rig::{Api, CLIENTS, Lab, each, reset, with};

fn told(result: &Value) -> String {
    format!("{} {}", result["data"]["key"].as_str().unwrap(), result["data"]["status"].as_str().unwrap())
}

async fn page(api: &Api, query: &str, after: &Value) -> Value {
    api.get(&format!("/v1/results?cursor={}{query}", after["next"].as_str().unwrap())).await.expect(200)
}

async fn bind_feed(plain: &Plain, namespace: &str, client: &str) -> String {
    let (channel, exchange) = (plain.channel().await, format!("{namespace}.client.{client}"));
    let queue = format!("{exchange}.results");
    channel
        .queue_declare(queue.as_str().into(), QueueDeclareOptions::durable(), Default::default())
        .await
        .unwrap();
    channel
        .queue_bind(
            queue.as_str().into(),
            exchange.into(),
            "#".into(),
            Default::default(),
            Default::default(),
        )
        .await
        .unwrap();
    queue
}

#[tokio::test]
async fn both_feeds_have_every_result_of_their_client_in_order_and_no_others() {
    let (lab, _worker, api) = Lab::start(CLIENTS).await;
    let (portal, admin, plain) = (api.by("portal"), api.by("admin"), lab.site.plain().await);
    let (ours, theirs) = (
        bind_feed(&plain, &lab.site.namespace, "portal").await,
        bind_feed(&plain, &lab.site.namespace, "admin").await,
    );
    let mut last = portal.get("/v1/results").await.expect(200);
    let as_portal = || BasicProperties::default().with_user_id("guest".into());

    lab.sim.controls.faults.add(Rule::new(Fault::error(400, "refused")).writes().times(1));
    portal.run(reset("order", "web-1")).await;
    admin.run(reset("theirs", "web-2")).await;
    let into_their_feed = as_portal().with_reply_to(theirs.as_str().into());
    plain.publish(with(reset("bad", "web-1"), json!({"vm": ""})).to_string(), into_their_feed).await;
    plain.result("bad").await;
    portal.run(reset("theirs", "web-2")).await;
    admin.act("/v1/jobs/order/retry").await.expect(200);
    admin.get("/v1/jobs/order?wait=80s").await.expect(200);
    plain.publish(with(reset("look", "web-1"), json!({"action": "read"})).to_string(), as_portal()).await;

    for expected in ["order failed", "bad rejected", "order succeeded", "look succeeded"] {
        last = page(&portal, "&limit=1&wait=80s", &last).await;
        let queued: Value = serde_json::from_slice(&plain.take(&ours).await.data).unwrap();
        assert_eq!((told(&queued), &last["results"]), (expected.into(), &json!([queued])));
    }
    assert_eq!(page(&portal, "", &last).await["results"], json!([]));
    assert_eq!(told(&serde_json::from_slice(&plain.take(&theirs).await.data).unwrap()), "theirs succeeded");
    assert_eq!(
        (plain.depth("client.portal.results").await, plain.depth("client.admin.results").await),
        (0, 0)
    );
    assert_eq!(each(&admin.get("/v1/results").await.expect(200)["results"], "subject"), ["web-2"]);
    assert_eq!(api.by("viewer").get("/v1/results").await.expect(200)["results"], json!([]));
}

#[tokio::test]
async fn a_cursor_from_before_what_is_kept_is_told_so() {
    let (_lab, _worker, api) = Lab::start("retention = '1s'").await;
    let start = api.get("/v1/results").await.expect(200);
    let (waited, _) = tokio::join!(page(&api, "&wait=80s", &start), api.submit(reset("old", "web-1")));
    assert_eq!(told(&waited["results"][0]), "old succeeded");
    until_true("it to be retired", async || api.get("/v1/jobs/old").await.status == 404).await;

    api.get(&format!("/v1/results?cursor={}", start["next"].as_str().unwrap()))
        .await
        .refused(410, "cursor_expired");
    assert_eq!(page(&api, "", &waited).await["results"], json!([]));
    api.get("/v1/results?cursor=7").await.refused(400, "invalid_request");
}

#[tokio::test]
async fn after_redis_is_wiped_a_reader_is_told_and_finds_its_results_again() {
    let (lab, _worker, api) = Lab::start("").await;
    let plain = lab.site.plain().await;
    api.run(reset("order", "web-1")).await;
    plain.result("order").await;
    until_true("the ledger to have it", async || plain.depth("ledger").await > 0).await;
    let before = api.get("/v1/results").await.expect(200);

    let mut redis = redis::Client::open(lab.site.config["redis_url"].as_str().unwrap()).unwrap();
    let wipe = "for _, key in ipairs(redis.call('KEYS', ARGV[1] .. ':*')) do redis.call('DEL', key) end";
    redis::Script::new(wipe).arg(&lab.site.namespace).invoke::<()>(&mut redis).unwrap();
    let with_old_cursor = format!("/v1/results?cursor={}", before["next"].as_str().unwrap());
    until_true("the recovery", async || api.get(&with_old_cursor).await.status != 503).await;
    let problem = api.get(&with_old_cursor).await.refused(410, "cursor_expired");
    assert!(problem["detail"].as_str().unwrap().contains("lost writes"), "{problem}");
    assert_eq!(api.get("/v1/results").await.expect(200)["results"], before["results"]);
}
