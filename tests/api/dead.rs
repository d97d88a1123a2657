//! Listing, replaying and deleting dead messages.

use lapin::{
    BasicProperties,
    options::BasicPublishOptions,
    types::{AMQPValue, FieldTable},
};
use serde_json::{Value, json};
use vmjobs_tests::wait::until;

use super::{
    access::{assert_forbidden, from_guest},
    rig::{Api, CLIENTS, Lab, each, reset},
};

async fn dead(api: &Api, count: usize) -> Value {
    let listed = async || {
        let list = api.get("/v1/dead").await.expect(200);
        (list["total"] == count && list["messages"].as_array().unwrap().len() == count).then_some(list)
    };
    until("the dead messages", listed).await["messages"].take()
}

fn claiming_to_be(user: &str) -> BasicProperties {
    let mut headers = FieldTable::default();
    headers.insert("vmjobs-user".into(), AMQPValue::LongString(user.into()));
    headers.insert("vmjobs-sender".into(), AMQPValue::LongString(format!("amqp:{user}").into()));
    BasicProperties::default().with_headers(headers)
}

#[tokio::test]
async fn listing_takes_nothing_and_shows_no_body_and_only_a_deletion_loses_anything() {
    let (lab, _worker, api) = Lab::start(CLIENTS).await;
    let (plain, admin) = (lab.site.plain().await, api.by("admin"));
    plain.publish("password=hunter2", from_guest()).await;
    plain.publish("[]", claiming_to_be("guest")).await;
    plain.publish("{", BasicProperties::default()).await;

    let messages = dead(&admin, 3).await;
    assert_eq!(each(&messages, "size"), [16, 2, 1]);
    assert_eq!(each(&messages, "user"), [json!("guest"), Value::Null, Value::Null]);
    assert!(!messages.to_string().contains("hunter2") && messages[0]["time"].is_string());
    assert_eq!(
        admin.get("/v1/dead?limit=1").await.expect(200),
        json!({"messages": [messages[0]], "total": 3})
    );
    assert_eq!(dead(&admin, 3).await, messages);

    for neither_or_both in [json!({}), json!({"all": true, "ids": ["x"]})] {
        admin.post("/v1/dead/replay", neither_or_both).await.refused(400, "invalid_request");
    }
    let one = json!({"ids": [messages[0]["id"], "no such id"]});
    assert_eq!(admin.post("/v1/dead/replay", one).await.expect(200)["replayed"], 1);
    let after = dead(&admin, 3).await;
    assert_eq!(
        (each(&after, "size"), &after[2]["user"]),
        (vec![json!(2), json!(1), json!(16)], &json!("guest"))
    );

    assert_eq!(admin.post("/v1/dead/replay", json!({"all": true})).await.expect(200)["replayed"], 3);
    assert_eq!(each(&dead(&admin, 3).await, "size"), [2, 1, 16]);

    admin.post("/v1/dead/delete", json!({})).await.refused(400, "invalid_request");
    let middle = json!({"ids": [dead(&admin, 3).await[1]["id"], "no such id"]});
    assert_eq!(admin.post("/v1/dead/delete", middle).await.expect(200)["deleted"], 1);
    assert_eq!(each(&dead(&admin, 2).await, "size"), [2, 16]);
    assert_eq!(admin.post("/v1/dead/delete", json!({"all": true})).await.expect(200)["deleted"], 2);
    dead(&admin, 0).await;
}

#[tokio::test]
async fn a_replayed_job_gets_no_rights_from_the_operator_or_from_its_own_headers() {
    let (lab, _worker, api) = Lab::start(CLIENTS).await;
    let (plain, admin) = (lab.site.plain().await, api.by("admin"));
    let (queue, job) = (format!("{}.dead", lab.site.namespace), reset("k", "web-1").to_string());
    let (channel, options) = (plain.channel().await, BasicPublishOptions::default());
    channel
        .basic_publish("".into(), queue.into(), options, job.as_bytes(), claiming_to_be("guest"))
        .await
        .unwrap();
    dead(&admin, 1).await;

    assert_eq!(admin.post("/v1/dead/replay", json!({"all": true})).await.expect(200)["replayed"], 1);
    assert_forbidden(&plain.result("k").await);
    dead(&admin, 0).await;
    assert!(lab.effects("web-1").is_empty());
}
