use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};
use vmjobs_schemas::{Event, api::ProblemDetails};

use super::info;
use crate::http::{guard::Need, problem::Kind, route::Route, schemas::generator, v1};

/// The OpenAPI 3.1 document.
pub fn openapi() -> Value {
    let mut generator = generator(SchemaSettings::draft2020_12());
    let mut paths = json!({});
    for route in v1::routes() {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(&route, &mut generator);
    }
    let webhook = webhook(&mut generator);
    json!({
        "openapi": "3.1.0",
        "info": info("Submit VM change jobs, follow them, and operate on them. Any worker serves this."),
        "security": [{"token": []}],
        "paths": paths,
        "webhooks": {"event": {"post": webhook}},
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": {"token": {
                "type": "http",
                "scheme": "bearer",
                "description": "A client's `token`. A worker with no clients answers only its own user and root, who need none.",
            }},
        },
    })
}

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let variables = route.path.split(['{', '}']).skip(1).step_by(2);
    let in_path = variables.map(|name| {
        json!({"name": name, "in": "path", "required": true, "schema": {"type": "string", "minLength": 1}})
    });
    let others = route.parameters.iter().map(|parameter| {
        let (name, place, description) = (parameter.name, parameter.place, parameter.description);
        json!({"name": name, "in": place, "description": description, "schema": parameter.schema})
    });
    let mut operation = json!({
        "operationId": route.id,
        "summary": route.summary,
        "description": match route.need {
            Need::Client => "For any client, on its own targets.",
            Need::Operator => "For an operator, on its own targets.",
            Need::OperatorOfEveryTarget => "For an operator that has every target.",
        },
        "parameters": in_path.chain(others).collect::<Vec<_>>(),
        "responses": responses(route, generator),
    });
    if let Some(schema) = route.body {
        let content = json!({"application/json": {"schema": schema(generator)}});
        operation["requestBody"] = json!({"required": true, "content": content});
    }
    operation
}

fn responses(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let header = |kind: &str| json!({"required": true, "schema": {"type": kind}});
    let mut responses = json!({});
    for answer in &route.answers {
        let content = json!({answer.content_type: {"schema": (answer.schema)(generator)}});
        let response = &mut responses[answer.status.as_str()];
        *response = json!({"description": answer.description, "content": content});
        if answer.status == 202 {
            response["headers"] = json!({"Location": header("string")});
        }
    }

    let mut problems = vec![
        Kind::InvalidRequest,
        Kind::Unauthorized,
        Kind::Forbidden,
        Kind::TooManyRequests,
        Kind::Unavailable,
    ];
    problems.extend(route.path.contains('{').then_some(Kind::NotFound));
    problems.extend(route.body.iter().flat_map(|_| [Kind::RequestTimeout, Kind::TooLarge]));
    problems.extend(&route.problems);
    let content =
        json!({ProblemDetails::CONTENT_TYPE: {"schema": generator.subschema_for::<ProblemDetails>()}});
    for problem in &problems {
        let status = problem.meaning().0;
        let alike = problems.iter().filter(|other| other.meaning().0 == status);
        let codes: Vec<_> = alike.map(|kind| format!("`{kind}`: {}.", kind.meaning().1)).collect();
        let response = &mut responses[status.as_str()];
        *response = json!({"description": codes.join(" "), "content": content});
        if problem.retry_after().is_some() {
            response["headers"] = json!({"Retry-After": header("integer")});
        }
    }
    responses
}

fn webhook(generator: &mut SchemaGenerator) -> Value {
    let header = |name: &str, description: &str| json!({"name": name, "in": "header", "required": true, "description": description, "schema": {"type": "string"}});
    json!({
        "operationId": "receive_event",
        "summary": "An event, sent to an endpoint under `[webhooks]` as Standard Webhooks describes",
        "security": [],
        "parameters": [
            header("webhook-id", "The event's `id`, the same in every attempt."),
            header("webhook-timestamp", "The time of this attempt, in Unix seconds."),
            header("webhook-signature", "`v1,<base64>` for each secret: HMAC-SHA256 of `id.timestamp.body`."),
        ],
        "requestBody": {
            "required": true,
            "content": {Event::CONTENT_TYPE: {"schema": generator.subschema_for::<Event>()}},
        },
        "responses": {
            "2XX": {"description": "The event was taken."},
            "410": {"description": "The worker sends nothing more until it is restarted."},
            "default": {"description": "The event is sent again later."},
        },
    })
}
