//! The controls over HTTP, under `/_sim/`, for tests that are not written in Rust.

use std::time::Duration;

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, Query, State},
    http::StatusCode,
    routing::{delete, get, put},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Controls, Effect, Rule};

type Refusal = (StatusCode, String);

pub(crate) fn router(controls: Controls) -> Router {
    Router::new()
        .route("/_sim/effects", get(effects).delete(clear_effects))
        .route("/_sim/faults", get(faults).post(add_fault).delete(clear_faults))
        .route("/_sim/faults/{id}", delete(remove_fault))
        .route("/_sim/requests", get(requests))
        .route("/_sim/tasks", put(pace_tasks))
        .with_state(controls)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EffectFilter {
    vm: Option<String>,
    #[serde(default)]
    after: u64,
    #[serde(default)]
    failed: bool,
}

async fn effects(State(controls): State<Controls>, Query(filter): Query<EffectFilter>) -> Json<Vec<Effect>> {
    Json(controls.effects.matching(|effect| {
        effect.sequence > filter.after
            && (filter.failed || effect.error.is_none())
            && filter.vm.as_ref().is_none_or(|vm| effect.is_on(vm))
    }))
}

async fn clear_effects(State(controls): State<Controls>) -> StatusCode {
    controls.effects.clear();
    StatusCode::NO_CONTENT
}

async fn faults(State(controls): State<Controls>) -> Json<Value> {
    let rules = controls.faults.list().into_iter();
    Json(rules.map(|(id, rule, fired)| json!({"id": id, "rule": rule, "fired": fired})).collect())
}

async fn add_fault(State(controls): State<Controls>, body: Bytes) -> Result<Json<Value>, Refusal> {
    let rule: Rule = parse(&body)?;
    match rule.flaw() {
        Some(flaw) => Err((StatusCode::BAD_REQUEST, format!("{flaw}\n"))),
        None => Ok(Json(json!({"id": controls.faults.add(rule).id}))),
    }
}

async fn clear_faults(State(controls): State<Controls>) -> StatusCode {
    controls.faults.clear();
    StatusCode::NO_CONTENT
}

async fn remove_fault(State(controls): State<Controls>, Path(id): Path<u64>) -> StatusCode {
    if controls.faults.remove(id) { StatusCode::NO_CONTENT } else { StatusCode::NOT_FOUND }
}

async fn requests(State(controls): State<Controls>) -> Json<Value> {
    Json(json!({"total": controls.requests.total()}))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pace {
    duration_ms: u64,
}

async fn pace_tasks(State(controls): State<Controls>, body: Bytes) -> Result<StatusCode, Refusal> {
    controls.tasks.set_duration(Duration::from_millis(parse::<Pace>(&body)?.duration_ms));
    Ok(StatusCode::NO_CONTENT)
}

/// Ignores the content type, so that a bare `curl -d` works.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|error| (StatusCode::BAD_REQUEST, format!("{error}\n")))
}
