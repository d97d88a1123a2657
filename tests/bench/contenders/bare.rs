//! The ceiling: one Redis check, the worker's HTTP calls, one confirmed result and an ack. It keeps no
//! order, no journal and no limit, and a crash in between loses the job.

use std::{env, sync::Arc};

use anyhow::{Context as _, ensure};
use futures::{StreamExt, TryStreamExt};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, message::Delivery,
    types::FieldTable,
};
use redis::{AsyncConnectionConfig, aio::MultiplexedConnection};
use serde_json::{Map, Value, json};

use crate::trial::IN_FLIGHT;

struct Bare {
    namespace: String,
    platform: String,
    http: reqwest::Client,
    redis: MultiplexedConnection,
    results: Channel,
}

pub async fn serve() -> anyhow::Result<()> {
    vmjobs_plumbing::tls::install_crypto();
    let amqp_url = env::var("BENCH_AMQP_URL")?;
    let connect = || Connection::connect(&amqp_url, ConnectionProperties::default());
    let (consuming, publishing) = tokio::try_join!(connect(), connect())?;
    let patient = AsyncConnectionConfig::new().set_response_timeout(None);
    let redis = redis::Client::open(env::var("BENCH_REDIS_URL")?)?;
    let bare = Arc::new(Bare {
        namespace: env::var("BENCH_NAMESPACE")?,
        platform: env::var("BENCH_PLATFORM")?,
        http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?,
        redis: redis.get_multiplexed_async_connection_with_config(&patient).await?,
        results: publishing.create_channel().await?,
    });
    bare.results.confirm_select(Default::default()).await?;

    let channel = consuming.create_channel().await?;
    channel.basic_qos(IN_FLIGHT, Default::default()).await?;
    let queue = format!("{}.intake", bare.namespace);
    let jobs =
        channel.basic_consume(queue.into(), "".into(), Default::default(), FieldTable::default()).await?;
    let handle = |delivery: lapin::Result<Delivery>| {
        let bare = bare.clone();
        tokio::spawn(async move { bare.handle(delivery?).await })
    };
    jobs.map(handle).buffer_unordered(IN_FLIGHT.into()).map(|ended| ended?).try_collect().await
}

impl Bare {
    async fn handle(&self, delivery: Delivery) -> anyhow::Result<()> {
        let job: Value = serde_json::from_slice(&delivery.data)?;
        let text = |pointer| job.pointer(pointer).and_then(Value::as_str).context(pointer);
        let key = format!("{}:{}", self.namespace, text("/key")?);
        if redis::cmd("SETNX").arg(key).arg(1).query_async(&mut self.redis.clone()).await? {
            let vm = format!("{}/{}", self.platform, text("/vm")?.trim_start_matches("vm-"));
            let before = self.read(&vm).await?;
            let change = json!({"description": text("/spec/description")?, "digest": before["digest"]});
            self.call(self.http.put(format!("{vm}/config")).form(&change)).await?;
            let state = self.read(&vm).await?;
            self.publish(&json!({"data": {"key": job["key"], "status": "succeeded", "state": state}}))
                .await?;
        }
        delivery.acker.ack(Default::default()).await?;
        Ok(())
    }

    async fn read(&self, vm: &str) -> anyhow::Result<Map<String, Value>> {
        let get = |tail| self.call(self.http.get(format!("{vm}/{tail}")));
        let (mut rows, mut status) = tokio::try_join!(get("pending"), get("status/current"))?;
        let setting = |row: &mut Value| Some((row["key"].as_str()?.to_owned(), row["value"].take()));
        let settings = rows.as_array_mut().into_iter().flatten().filter_map(setting);
        Ok(settings.chain([("power".into(), status["status"].take())]).collect())
    }

    async fn call(&self, request: reqwest::RequestBuilder) -> anyhow::Result<Value> {
        let response = request.header("authorization", "PVEAPIToken=bench").send().await?;
        Ok(response.error_for_status()?.json::<Value>().await?["data"].take())
    }

    async fn publish(&self, result: &Value) -> anyhow::Result<()> {
        let (exchange, body) = (format!("{}.events", self.namespace), serde_json::to_vec(result)?);
        let persistent = BasicProperties::default().with_delivery_mode(vmjobs_plumbing::amqp::PERSISTENT);
        let key = "job.succeeded.lab".into();
        let sent = self.results.basic_publish(exchange.into(), key, Default::default(), &body, persistent);
        ensure!(matches!(sent.await?.await?, Confirmation::Ack(None)), "the broker refused a result");
        Ok(())
    }
}
