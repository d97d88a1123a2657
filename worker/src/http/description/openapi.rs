use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};
use vmjobs_schemas::{Event, api::ProblemDetails};

use super::{for_generators, info};
use crate::http::{guard::Need, problem::Kind, route::Route, schemas::generator, v1};

const DESCRIPTION: &str = "Submit VM change jobs, follow them, and operate on them. Any worker serves this.\n\n\
    In a job's `spec`, `null` resets a field that is marked `x-takes-null`. No such field is declared nullable \
    here, since some generated clients would send `null` for every one that their caller left out.";

/// A field that has a default is optional in a request, and always there in an answer.
struct Generators {
    requests: SchemaGenerator,
    answers: SchemaGenerator,
}

/// The OpenAPI 3.1 document.
pub fn openapi() -> Value {
    let settings = SchemaSettings::draft2020_12;
    let mut generators =
        Generators { requests: generator(settings()), answers: generator(settings().for_serialize()) };
    let mut paths = json!({});
    for route in v1::routes() {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(&route, &mut generators);
    }
    let webhook = webhook(&mut generators.answers);
    let mut schemas = generators.answers.take_definitions(true);
    schemas.extend(generators.requests.take_definitions(true));
    let mut info = info(DESCRIPTION);
    info["license"]["identifier"] = env!("CARGO_PKG_LICENSE").into();
    json!({
        "openapi": "3.1.0",
        "info": info,
        "security": [{"token": []}],
        "paths": paths,
        "webhooks": {"event": {"post": webhook}},
        "components": {
            "schemas": for_generators::adapt(schemas),
            "securitySchemes": {"token": {
                "type": "http",
                "scheme": "bearer",
                "description": "A client's `token`. A worker with no clients answers only its own user and root, who need none.",
            }},
        },
    })
}

fn operation(route: &Route, generators: &mut Generators) -> Value {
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
        "tags": [route.path.split('/').nth(2)],
        "summary": route.summary,
        "description": match route.need {
            Need::Client => "For any client, on its own targets.",
            Need::Operator => "For an operator, on its own targets.",
            Need::OperatorOfEveryTarget => "For an operator that has every target.",
        },
        "parameters": in_path.chain(others).collect::<Vec<_>>(),
        "responses": responses(route, &mut generators.answers),
    });
    if let Some(schema) = route.body {
        let content = json!({"application/json": {"schema": schema(&mut generators.requests)}});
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
        "tags": ["webhooks"],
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
