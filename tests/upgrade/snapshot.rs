//! A namespace's keys and messages as JSON, and back.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use lapin::{
    BasicProperties, Channel,
    options::{BasicConsumeOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};
use redis::{Commands, Connection};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use vmjobs_tests::site::{Plain, Site};

/// Its name is without the namespace.
#[derive(Serialize, Deserialize)]
pub struct Key {
    key: String,
    #[serde(flatten)]
    contents: Contents,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Contents {
    String(String),
    Hash(BTreeMap<String, String>),
    List(Vec<String>),
    Set(Vec<String>),
    Zset(Vec<(String, i64)>),
}

#[derive(Serialize, Deserialize)]
pub struct Message {
    pub queue: String,
    headers: BTreeMap<String, String>,
    pub body: String,
}

/// A queue as it was declared. `{}` in an argument stands for the namespace.
#[derive(Deserialize)]
pub struct Queue {
    queue: String,
    arguments: BTreeMap<String, Value>,
}

pub fn redis(site: &Site) -> Connection {
    redis::Client::open(site.config["redis_url"].as_str().unwrap()).unwrap().get_connection().unwrap()
}

/// Leaves out the keys that expire by themselves.
pub fn read_keys(site: &Site) -> redis::RedisResult<Vec<Key>> {
    let (mut redis, prefix) = (redis(site), format!("{}:", site.namespace));
    let mut names: Vec<String> = redis.keys(format!("{prefix}*"))?;
    names.sort();
    let mut keys = Vec::new();
    for name in &names {
        let contents = match redis::cmd("TYPE").arg(name).query::<String>(&mut redis)?.as_str() {
            _ if redis.ttl::<_, i64>(name)? != -1 => continue,
            "string" => Contents::String(redis.get(name)?),
            "hash" => Contents::Hash(redis.hgetall(name)?),
            "list" => Contents::List(redis.lrange(name, 0, -1)?),
            "set" => Contents::Set(redis.smembers(name)?),
            _ => Contents::Zset(redis.zrange_withscores(name, 0, -1)?),
        };
        keys.push(Key { key: name[prefix.len()..].to_owned(), contents });
    }
    Ok(keys)
}

pub fn write_keys(site: &Site, keys: Vec<Key>) -> redis::RedisResult<()> {
    let mut writes = redis::pipe();
    for Key { key, contents } in keys {
        let name = format!("{}:{key}", site.namespace);
        match contents {
            Contents::String(text) => writes.set(name, text),
            Contents::Hash(fields) => writes.cmd("HSET").arg(name).arg(fields),
            Contents::List(items) => writes.rpush(name, items),
            Contents::Set(members) => writes.sadd(name, members),
            Contents::Zset(members) => {
                members.iter().fold(&mut writes, |writes, (member, score)| writes.zadd(&name, member, score))
            }
        };
    }
    writes.exec(&mut redis(site))
}

/// Takes every message out of a queue.
pub async fn read_messages(site: &Site, plain: &Plain, queue: &str) -> lapin::Result<Vec<Message>> {
    let (name, count) = (format!("{}.{queue}", site.namespace), plain.depth(queue).await);
    let (channel, options) =
        (plain.channel().await, BasicConsumeOptions { no_ack: true, ..Default::default() });
    let consumer = channel.basic_consume(name.into(), "".into(), options, FieldTable::default()).await?;
    let mut messages = Vec::new();
    for got in consumer.take(count as usize).try_collect::<Vec<_>>().await? {
        let text = |(name, value): (&lapin::types::ShortString, &AMQPValue)| {
            Some((name.to_string(), value.as_long_string()?.to_string()))
        };
        let headers = got.properties.headers().iter().flatten().filter_map(text).collect();
        messages.push(Message {
            queue: queue.into(),
            headers,
            body: String::from_utf8_lossy(&got.data).into(),
        });
    }
    Ok(messages)
}

pub async fn declare(site: &Site, channel: &Channel, queues: Vec<Queue>) -> lapin::Result<()> {
    for Queue { queue, arguments } in queues {
        let mut table = FieldTable::default();
        for (name, value) in arguments {
            let value = match value {
                Value::String(text) => AMQPValue::LongString(text.replace("{}", &site.namespace).into()),
                Value::Bool(flag) => AMQPValue::Boolean(flag),
                number => AMQPValue::LongLongInt(number.as_i64().unwrap()),
            };
            table.insert(name.into(), value);
        }
        let name = format!("{}.{queue}", site.namespace);
        channel.queue_declare(name.into(), QueueDeclareOptions::durable(), table).await?;
    }
    Ok(())
}

pub async fn write_messages(site: &Site, channel: &Channel, messages: Vec<Message>) -> lapin::Result<()> {
    for Message { queue, headers, body } in messages {
        let mut table = FieldTable::default();
        for (name, value) in headers {
            table.insert(name.into(), AMQPValue::LongString(value.into()));
        }
        let properties = BasicProperties::default().with_delivery_mode(2).with_headers(table);
        // A held copy's delay has long passed.
        let name = format!("{}.{}", site.namespace, if queue == "hold" { "audit" } else { &queue });
        channel
            .basic_publish("".into(), name.into(), Default::default(), body.as_bytes(), properties)
            .await?
            .await?;
    }
    Ok(())
}
