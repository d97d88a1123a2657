//! Proxmox's HTTP layer: credentials in, and answers and errors out.

pub mod schema;

use std::sync::Arc;

use axum::{
    Json,
    body::Bytes,
    extract::State,
    http::{HeaderValue, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{
    Release, Sim, api,
    error::{ApiError, Result},
    model::access::Caller,
    params::Params,
};
use crate::{Dialect, faults::NoEffect, with_reason};

const MAX_BODY_BYTES: usize = 512 << 10;
const LOGIN: &str = "/api2/json/access/ticket";

pub struct ProxmoxDialect(pub Release);

impl Dialect for ProxmoxDialect {
    fn is_write(&self, request: &Parts) -> bool {
        let path = request.uri.path();
        request.method != Method::GET && path != LOGIN && !path.ends_with("/agent/ping")
    }

    fn error(&self, status: StatusCode, message: &str) -> Response {
        refusal(self.0, &ApiError::new(status.as_u16(), message))
    }

    fn refuse_credential(&self) -> Response {
        self.error(StatusCode::UNAUTHORIZED, "Authentication failed!")
    }
}

pub(super) async fn serve(State(sim): State<Arc<Sim>>, head: Parts, body: Bytes) -> Response {
    let mut response = match answer(&sim, &head, &body).await {
        Ok(body) => Json(body).into_response(),
        Err(error) => {
            if error.status == 401 && !sim.options.auth_delay.is_zero() {
                tokio::time::sleep(sim.options.auth_delay).await;
            }
            refusal(sim.options.release, &error)
        }
    };
    response.headers_mut().extend(date(sim.cluster().now()).map(|date| (header::DATE, date)));
    response
}

async fn answer(sim: &Arc<Sim>, head: &Parts, body: &[u8]) -> Result<Value> {
    check_framing(head, body)?;
    let full_path = head.uri.path();
    let Some(path) = full_path.strip_prefix("/api2/json") else {
        return Err(ApiError::failure(format_args!("no such file '{full_path}'")));
    };
    let decoded: Vec<_> =
        path.split('/').map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
    let segments: Vec<&str> =
        decoded.iter().map(AsRef::as_ref).filter(|segment: &&str| !segment.is_empty()).collect();
    let params = Params::decode(head, body)?;
    if let Some(schema) = &sim.schema {
        schema.check(head.method.as_str(), &segments, &params);
    }
    if head.method == Method::POST && full_path == LOGIN {
        return api::log_in(sim, &params);
    }
    let call = api::Call { sim: sim.clone(), caller: authenticate(sim, head)?, params };
    if NoEffect::struck(head) {
        return api::pretend(&call, head.method.as_str(), &segments);
    }
    api::route(call, head.method.as_str(), &segments).await
}

fn check_framing(head: &Parts, body: &[u8]) -> Result {
    let problem = if head.headers.contains_key(header::TRANSFER_ENCODING) {
        "chunked transfer encoding not supported".to_owned()
    } else if !body.is_empty() && !matches!(head.method, Method::POST | Method::PUT) {
        format!("Unexpected content for method '{}'", head.method)
    } else if body.len() > MAX_BODY_BYTES {
        "for data too large".to_owned()
    } else {
        return Ok(());
    };
    Err(ApiError::new(501, problem))
}

/// A cookie wins over a token.
fn authenticate(sim: &Sim, head: &Parts) -> Result<Caller> {
    let text = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let cluster = sim.cluster();
    if let Some(ticket) =
        text("cookie").split(';').find_map(|cookie| cookie.trim().strip_prefix("PVEAuthCookie="))
    {
        let csrf = (head.method != Method::GET).then(|| text("csrfpreventiontoken"));
        return cluster.access.by_ticket(
            &percent_decode_str(ticket).decode_utf8_lossy(),
            csrf,
            cluster.now(),
        );
    }
    match text("authorization").strip_prefix("PVEAPIToken").and_then(|rest| rest.strip_prefix(['=', ' '])) {
        Some(token) => cluster.access.by_token(&percent_decode_str(token).decode_utf8_lossy()),
        None => Err(ApiError::new(401, "No ticket")),
    }
}

fn refusal(release: Release, error: &ApiError) -> Response {
    let status = StatusCode::from_u16(error.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut body = json!({"data": null});
    if release >= Release::V8 {
        body["message"] = json!(error.message);
    }
    if !error.errors.is_empty() {
        body["errors"] = json!(error.errors);
    }
    let head = (status, [(header::CONNECTION, "close")]);
    // The proxy's own errors never pass through the JSON formatter.
    let from_proxy =
        error.status >= 595 || (error.status == 401 && error.message != "authentication failure\n");
    let response =
        if from_proxy { head.into_response() } else { (head.0, head.1, Json(body)).into_response() };
    with_reason(response, &error.message)
}

fn date(unix_s: i64) -> Option<HeaderValue> {
    let time = jiff::Timestamp::from_second(unix_s).ok()?;
    jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&time).ok()?.try_into().ok()
}
