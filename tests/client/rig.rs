//! A plain AMQP client that stands in for a worker, and jobs to send to it.

use futures::StreamExt;
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, Consumer, options::*};
use serde_json::{Value, json};
use vmjobs::{Builder, Client, Job, Namespace};
use vmjobs_plumbing::amqp::probe::is_probe;
use vmjobs_tests::{
    servers::random_namespace,
    wait::{PATIENCE, until, within},
};

pub fn namespace() -> Namespace {
    random_namespace().parse().unwrap()
}

pub fn client(url: &str, namespace: &Namespace) -> Builder {
    Client::builder([url]).namespace(namespace.clone()).patience(PATIENCE)
}

pub fn job(key: &str) -> Job {
    let spec = json!({"cpu": {"cores": 4}});
    Job::from_value(json!({"key": key, "target": "lab", "vm": "web-1", "action": "update", "spec": spec}))
        .unwrap()
}

pub fn numbered_jobs(count: usize) -> Vec<Job> {
    (0..count).map(|number| job(&number.to_string())).collect()
}

/// The event that a worker would send about `job`, with `more` fields in its data.
pub fn event(job: &Job, status: &str, more: Value) -> Value {
    let mut data = json!({
        "key": job.key, "digest": job.digest(), "target": job.target, "vm": job.vm,
        "action": job.action, "status": status,
    });
    data.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({
        "specversion": "1.0", "id": uuid::Uuid::new_v4(), "source": format!("/vmjobs/{}", job.target),
        "type": format!("vmjobs.job.{status}"), "time": "2030-01-02T03:04:05Z", "data": data,
    })
}

pub struct Received {
    pub job: Job,
    pub properties: BasicProperties,
}

/// Declares nothing, so that it finds only what the client declared.
pub struct StandIn {
    namespace: Namespace,
    channel: Channel,
    intake: Consumer,
}

impl StandIn {
    /// Waits for the intake queue to exist.
    pub async fn start(url: &str, namespace: &Namespace) -> Self {
        let connection = Connection::connect(url, ConnectionProperties::default()).await.unwrap();
        until("the intake queue", async || {
            let channel = connection.create_channel().await.unwrap();
            let options = BasicConsumeOptions::default();
            let intake =
                channel.basic_consume(namespace.intake().into(), "".into(), options, Default::default());
            Some(Self { intake: intake.await.ok()?, namespace: namespace.clone(), channel })
        })
        .await
    }

    pub async fn receive(&mut self) -> Received {
        let receiving = async {
            loop {
                let delivery = self.intake.next().await.unwrap().unwrap();
                delivery.ack(BasicAckOptions::default()).await.unwrap();
                if !is_probe(&delivery) {
                    return Received {
                        job: Job::from_json(&delivery.data).unwrap(),
                        properties: delivery.properties,
                    };
                }
            }
        };
        within("a job", receiving).await
    }

    pub async fn receive_key(&mut self) -> String {
        self.receive().await.job.key.to_string()
    }

    /// Checks that [`numbered_jobs`] all come, each for the first time in its turn. Duplicates may come too.
    pub async fn expect_numbered(&mut self, count: usize) {
        let mut next = 0;
        while next < count {
            let number: usize = self.receive_key().await.parse().unwrap();
            assert!(number <= next, "job {number} overtook job {next}");
            next = next.max(number + 1);
        }
    }

    pub async fn answer(&self, received: &Received, status: &str, more: Value) {
        self.reply(received, &event(&received.job, status, more)).await;
    }

    pub async fn reply(&self, to: &Received, event: &Value) {
        let reply_to = to.properties.reply_to().clone().expect("the client waits for a reply");
        let properties =
            BasicProperties::default().with_correlation_id(to.properties.correlation_id().clone().unwrap());
        self.publish("", reply_to.as_str(), event, properties).await;
    }

    pub async fn announce(&self, routing_key: &str, event: &Value) {
        self.publish(&self.namespace.events(), routing_key, event, BasicProperties::default()).await;
    }

    async fn publish(&self, exchange: &str, routing_key: &str, event: &Value, properties: BasicProperties) {
        let (options, body) = (BasicPublishOptions::default(), event.to_string());
        self.channel
            .basic_publish(exchange.into(), routing_key.into(), options, body.as_bytes(), properties)
            .await
            .unwrap();
    }
}
