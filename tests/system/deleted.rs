//! Queues, exchanges and bindings that are deleted while a worker is connected.

use lapin::types::FieldTable;
use serde_json::Value;
use vmjobs_tests::{
    site::{Plain, Worker},
    wait::until_true,
};

use super::lab::{Lab, act, assert_succeeded};
use crate::api::rig::{Api, Receiver, reset};

struct Scene {
    lab: Lab,
    worker: Worker,
    plain: Plain,
    webhook: Receiver,
}

impl Scene {
    async fn new() -> Self {
        let (mut lab, webhook) = tokio::join!(Lab::new(), Receiver::start(|_, _| Some(204)));
        lab.site.set("webhooks.billing.url", &*webhook.url);
        lab.site.set("webhooks.billing.secret", "whsec_dGhlIG9sZCBzZWNyZXQgb2YgdGhpcyB0ZXN0");
        let (worker, plain) = lab.start().await;
        Self { lab, worker, plain, webhook }
    }

    fn name(&self, of: &str) -> String {
        format!("{}.{of}", self.lab.site.namespace)
    }

    async fn delete_queue(&self, queue: &str) {
        self.plain.channel().await.queue_delete(self.name(queue).into(), Default::default()).await.unwrap();
    }

    async fn delete_exchange(&self, exchange: &str) {
        self.plain
            .channel()
            .await
            .exchange_delete(self.name(exchange).into(), Default::default())
            .await
            .unwrap();
    }

    /// Waits until the worker says that it has declared this again, and is ready.
    async fn declared_again(&self, name: &str) {
        let quoted = format!("{}\"", self.name(name));
        let says_so = |line: &Value| line["names"].as_str().is_some_and(|names| names.contains(&quoted));
        until_true(&format!("{name} to be declared"), async || self.worker.log_lines().iter().any(says_so))
            .await;
        self.worker.ready().await;
    }

    /// Waits until the result of `key` has reached both the results queue and the webhook.
    async fn result_arrives(&self, key: &str) {
        let is_it = |body: &[u8]| serde_json::from_slice::<Value>(body).unwrap()["data"]["key"] == key;
        while !is_it(&self.plain.take(&self.name("results")).await.data) {}
        until_true("the webhook", async || self.webhook.received().iter().any(|(_, body)| is_it(body))).await;
    }
}

#[tokio::test]
async fn a_result_that_comes_right_after_a_deletion_is_not_lost() {
    let scene = Scene::new().await;
    for name in ["results", "webhook.billing", "events"] {
        let task = scene.lab.sim.controls.tasks.hold_next();
        scene.plain.submit(act(name, "web-1", "reset")).await;
        task.started().await;
        if name == "events" {
            scene.delete_exchange(name).await;
        } else {
            scene.delete_queue(name).await;
        }
        task.finish();
        scene.result_arrives(name).await;
        scene.declared_again(name).await;
    }
    assert_eq!(scene.lab.effects("web-1"), ["reset"; 3]);
    assert_eq!(scene.worker.metric("vmjobs_redeclared_total").await, 3.0);
}

#[tokio::test]
async fn an_idle_worker_declares_again_one_thing_or_all_of_them() {
    let scene = Scene::new().await;
    // Nothing that the worker does by itself touches these two.
    scene.delete_queue("hold").await;
    scene.declared_again("hold").await;
    scene.delete_exchange("jobs").await;
    scene.declared_again("jobs").await;

    let queues = [
        "intake",
        "audit",
        "dead",
        "results",
        "epoch",
        "heartbeat",
        "webhook.billing",
        "webhook.billing.delay",
        "webhook.billing.again",
    ];
    scene.worker.freeze();
    for queue in queues.iter().chain(&["hold"]) {
        scene.delete_queue(queue).await;
    }
    for exchange in ["jobs", "events", "results", "dropped"] {
        scene.delete_exchange(exchange).await;
    }
    scene.worker.thaw();
    for name in queues.iter().chain(&["events"]) {
        scene.declared_again(name).await;
    }
    Api::of(&scene.worker).post("/v1/jobs?wait=80s", reset("k", "web-1")).await.expect(200);
    scene.result_arrives("k").await;
}

#[tokio::test]
async fn bindings_come_back() {
    let scene = Scene::new().await;
    let channel = scene.plain.channel().await;
    for (queue, exchange, pattern) in
        [("webhook.billing", "events", "job.succeeded.#"), ("intake", "jobs", "")]
    {
        let (queue, exchange) = (scene.name(queue).into(), scene.name(exchange).into());
        channel.queue_unbind(queue, exchange, pattern.into(), FieldTable::default()).await.unwrap();
    }
    let mut keys = (0..).map(|number| format!("k{number}"));
    until_true("a result to reach the webhook", async || {
        assert_succeeded(&scene.plain.run(act(&keys.next().unwrap(), "web-1", "reset")).await);
        !scene.webhook.received().is_empty()
    })
    .await;
}
