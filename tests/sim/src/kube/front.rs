//! The cluster's HTTP side.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State as Shared;
use axum::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use axum::http::{Method, StatusCode, request::Parts};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::api::{ANY, Call, JSON, Reply};
use super::memory::ACCESS_REVIEWS;
use super::state::State;
use crate::{Dialect, faults::NoEffect};

/// Where Rancher's proxy serves its own cluster. The API answers with and without it.
const RANCHER_PROXY: &str = "/k8s/clusters/local";
/// Where it serves a downstream cluster, which the API also answers as.
const DOWNSTREAM_PROXY: &str = "/k8s/clusters/c-m-simulated";

/// The API server gives each reply one.
const AUDIT_ID: [(&str, &str); 1] = [("audit-id", "00000000-0000-4000-8000-000000000000")];

pub struct Kubernetes;

impl Dialect for Kubernetes {
    fn is_write(&self, request: &Parts) -> bool {
        let dry_run = request.uri.query().is_some_and(|query| query.contains("dryRun="));
        request.method != Method::GET && !dry_run && !request.uri.path().ends_with(ACCESS_REVIEWS)
    }

    fn error(&self, status: StatusCode, message: &str) -> Response {
        if status == StatusCode::TOO_MANY_REQUESTS {
            return (status, AUDIT_ID, "Too many requests, please try again later.\n").into_response();
        }
        let reason = status.canonical_reason().unwrap_or_default().replace(' ', "");
        respond(Reply::failure(status.as_u16(), &reason, message))
    }
}

pub fn router(state: Arc<Mutex<State>>) -> Router {
    Router::new().fallback(handle).with_state(state)
}

async fn handle(Shared(state): Shared<Arc<Mutex<State>>>, head: Parts, body: Bytes) -> Response {
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    let body = match serde_json::from_slice(&body) {
        Ok(body @ Value::Object(_)) => body,
        _ if body.is_empty() => Value::Null,
        _ => return respond(Reply::failure(400, "BadRequest", "the body is not a JSON object")),
    };
    let token = header(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
    let Some(token) = token else { return respond(Reply::failure(401, "Unauthorized", "Unauthorized")) };
    let downstream = head.uri.path().strip_prefix(DOWNSTREAM_PROXY);
    let path = downstream.unwrap_or(head.uri.path().trim_start_matches(RANCHER_PROXY));
    if path.starts_with("/k8s/clusters/") {
        return respond(proxy_error(404, "NotFound", "No cluster available"));
    }
    let call = Call {
        method: head.method.clone(),
        path: path.to_owned(),
        query: serde_urlencoded::from_str(head.uri.query().unwrap_or_default()).unwrap_or_default(),
        content_type: header(CONTENT_TYPE).unwrap_or(JSON).to_owned(),
        accept: header(ACCEPT).unwrap_or(ANY).to_owned(),
        token: Some(token.to_owned()),
        body,
    };
    let mut state = state.lock().await;
    let reply = if NoEffect::struck(&head) { state.pretend(&call).await } else { state.serve(&call).await };
    if downstream.is_some() && reply.code == 401 {
        // The proxy takes a bad token for no user, who may not look the cluster up.
        let message = "clusters.management.cattle.io \"c-m-simulated\" is forbidden: User \
                       \"system:unauthenticated\" cannot get resource \"clusters\" at the cluster scope";
        return respond(proxy_error(403, "Forbidden", message));
    }
    respond(reply)
}

/// Rancher's own error, which is no `Status`: Go writes its fields as they are named.
fn proxy_error(code: u16, name: &str, message: &str) -> Reply {
    let body =
        json!({"Code": {"Code": name, "Status": code}, "Message": message, "Cause": null, "FieldName": ""});
    Reply { code, body }
}

fn respond(reply: Reply) -> Response {
    let status = StatusCode::from_u16(reply.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    match reply.body {
        Value::Null => (status, AUDIT_ID).into_response(),
        Value::String(text) => (status, AUDIT_ID, text).into_response(),
        json => (status, AUDIT_ID, Json(json)).into_response(),
    }
}
