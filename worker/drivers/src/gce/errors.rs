//! Google's errors. Each has one spelling in an HTTP reply, and another inside an operation.

use std::time::Duration;

use serde_json::Value;
use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure};

use super::instance::{items, text};
use crate::common::Reply;

/// Google counts its rate limits by the minute.
const RATE_WINDOW: Duration = Duration::from_secs(60);

/// What an unsuccessful reply means.
pub fn of_reply(reply: &Reply) -> Fault {
    let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    let error = &body["error"];
    let message =
        error["message"].as_str().map_or_else(|| format!("Google answered {}", reply.status), String::from);
    let mut reasons =
        items(&error["errors"]).iter().chain(items(&error["details"])).map(|entry| text(entry, "reason"));
    // Whatever a 5xx gives as its reason, the request may have been carried out.
    let known =
        reasons.find_map(|reason| classify(reason, &message)).filter(|_| reply.status.is_client_error());
    match (known, reply.retry_after()) {
        (Some(Fault::Throttled(failure, _)), Some(length)) => Fault::Throttled(failure, length),
        (Some(fault), _) => fault,
        (None, _) => reply.fault(message),
    }
}

/// Why a finished operation failed, if it did.
pub fn of_operation(operation: &Value) -> Option<Fault> {
    let errors = items(&operation.get("error")?["errors"]);
    let words: Vec<_> =
        errors.iter().map(|error| format!("{}: {}", text(error, "code"), text(error, "message"))).collect();
    let message = words.join("; ");
    let known = errors.iter().find_map(|error| classify(text(error, "code"), &message));
    Some(known.unwrap_or_else(|| Failure::new(Code::TaskFailed, message).into()))
}

fn classify(reason: &str, message: &str) -> Option<Fault> {
    let failure = |code| Failure::new(code, message);
    Some(match reason {
        "rateLimitExceeded"
        | "userRateLimitExceeded"
        | "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"
        | "RESOURCE_OPERATION_RATE_EXCEEDED" => Fault::Throttled(failure(Code::RateLimited), RATE_WINDOW),
        "resourceNotReady" | "RESOURCE_NOT_READY" => Fault::Transient(failure(Code::Busy)),
        "conditionNotMet" | "CONDITION_NOT_MET" => Fault::Stale(failure(Code::Busy)),
        "ZONE_RESOURCE_POOL_EXHAUSTED" | "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS" | "INTERNAL_ERROR" => {
            Fault::Transient(failure(Code::TaskFailed))
        }
        "alreadyExists" | "RESOURCE_ALREADY_EXISTS" => failure(Code::AlreadyExists).into(),
        "RESOURCE_NOT_FOUND" => failure(Code::NotFound).into(),
        "quotaExceeded" => failure(Code::PlatformError).into(),
        "invalid" => failure(Code::InvalidSpec).into(),
        _ => return None,
    })
}
