use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};
use vmjobs_plumbing::amqp::PERSISTENT;
use vmjobs_schemas::{Event, Job, Namespace, job_schema};

use super::info;
use crate::http::schemas::{SCHEMAS, generator};

/// The AsyncAPI 3 document: the broker as a worker sees it.
pub fn asyncapi() -> Value {
    // AsyncAPI's own schemas are a superset of this draft.
    let mut generator = generator(SchemaSettings::draft07());
    let job = whole_job(&mut generator);
    generator.definitions_mut().insert("Job".into(), job.into());
    let event = generator.subschema_for::<Event>();
    let traced = json!({"type": "object", "properties": {"traceparent": {"type": "string"}}});
    json!({
        "asyncapi": "3.0.0",
        "info": info("A worker receives jobs and sends events. `vmjobs` in each name is the configured `namespace`."),
        "servers": {"rabbitmq": {"host": "localhost:5672", "protocol": "amqp", "protocolVersion": "0-9-1"}},
        "channels": channels(&Namespace::default()),
        "operations": operations(),
        "components": {
            "messages": {
                "job": {
                    "contentType": "application/json",
                    "description": "Where workers have `[clients]`, set `user_id` to the RabbitMQ user.",
                    "headers": traced,
                    "payload": reference("components/schemas/Job"),
                },
                "event": {"contentType": Event::CONTENT_TYPE, "headers": traced, "payload": event},
                "dead": {
                    "description": "The message as it came.",
                    "headers": {"type": "object", "properties": {"vmjobs-reason": {"type": "string"}}},
                },
            },
            "schemas": generator.take_definitions(true),
        },
    })
}

/// A job's schema, with the rule that ties `spec` to `vm` or `pool`.
fn whole_job(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = Job::json_schema(generator);
    let rule = job_schema()["oneOf"].to_string().replace("#/$defs", &format!("#{SCHEMAS}"));
    schema.insert("oneOf".into(), serde_json::from_str(&rule).expect("it is still JSON"));
    schema
}

fn channels(namespace: &Namespace) -> Value {
    let carrying = |message: &str| json!({message: reference(&format!("components/messages/{message}"))});
    let exchange = |name: String, kind: &str| json!({"amqp": {"is": "routingKey", "exchange": {"name": name, "type": kind, "durable": true}}});
    let queue = |name: String, message: &str, description: &str| {
        let bindings = json!({"amqp": {"is": "queue", "queue": {"name": name, "durable": true}}});
        json!({"address": name, "description": description, "messages": carrying(message), "bindings": bindings})
    };
    json!({
        "jobs": {
            "address": namespace.jobs(),
            "description": "Publish jobs to this exchange, persistent, with any routing key.",
            "messages": carrying("job"),
            "bindings": exchange(namespace.jobs(), "fanout"),
        },
        "replies": {
            "address": null,
            "description": "The queue in a job's `reply_to`. It gets each result, with the job's `correlation_id`.",
            "messages": carrying("event"),
        },
        "events": {
            "address": namespace.events(),
            "description": "Routing keys are `job.<status>.<target>`, `target.<up or down>.<target>`, \
                            `batch.<state>` and `worker.metrics.<id>`.",
            "messages": carrying("event"),
            "bindings": exchange(namespace.events(), "topic"),
        },
        "steps": {
            "address": namespace.steps(),
            "description": "Each write that a job is about to send. The routing key is `job.step.<target>`.",
            "messages": carrying("event"),
            "bindings": exchange(namespace.steps(), "topic"),
        },
        "feed": {
            "address": namespace.client("{client}"),
            "parameters": {"client": {"description": "The client's name."}},
            "description": "The results of one client's jobs, under the same routing keys as among the events.",
            "messages": carrying("event"),
            "bindings": exchange(namespace.client("{client}"), "topic"),
        },
        "results": queue(namespace.results(), "event", "Every result, except those of reads and dry runs. The oldest are dropped past `results_length`."),
        "dead": queue(namespace.dead(), "dead", "Messages that could not be read as jobs."),
    })
}

fn operations() -> Value {
    let on = |channel: &str, action: &str| {
        let bindings = json!({"amqp": {"deliveryMode": PERSISTENT}});
        json!({"action": action, "channel": reference(&format!("channels/{channel}")), "bindings": bindings})
    };
    let mut receive = on("jobs", "receive");
    receive["reply"] = json!({"channel": reference("channels/replies")});
    json!({
        "receiveJob": receive,
        "sendEvent": on("events", "send"),
        "sendStep": on("steps", "send"),
        "feedResult": on("feed", "send"),
        "keepResult": on("results", "send"),
        "setAside": on("dead", "send"),
    })
}

fn reference(path: &str) -> Value {
    json!({"$ref": format!("#/{path}")})
}
