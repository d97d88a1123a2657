//! Google's errors. Each has one spelling in an HTTP reply, and another inside an operation.

use std::time::Duration;

use serde_json::Value;
use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure};

use crate::{
    common::Reply,
    gce::model::{Errors, Operation, parse},
};

/// Google counts its rate limits by the minute.
const RATE_WINDOW: Duration = Duration::from_secs(60);
/// It allows six snapshots of a disk in an hour, and six disks from a snapshot.
const RESOURCE_RATE_WINDOW: Duration = Duration::from_secs(10 * 60);

/// What an unsuccessful reply means.
pub fn of_reply(reply: &Reply) -> Fault {
    let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    let Errors { mut message, errors, details, .. } = parse(&body["error"]);
    if message.is_empty() {
        message = format!("Google answered {}", reply.status);
    }
    let mut reasons = errors.iter().chain(&details).map(|entry| &entry.reason);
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
pub fn of_operation(operation: &Operation) -> Option<Fault> {
    let errors = parse::<Errors>(operation.error.as_ref()?).errors;
    let words: Vec<_> = errors.iter().map(|error| format!("{}: {}", error.code, error.message)).collect();
    let message = words.join("; ");
    let known = errors.iter().find_map(|error| classify(&error.code, &message));
    Some(known.unwrap_or_else(|| Failure::new(Code::TaskFailed, message).into()))
}

fn classify(reason: &str, message: &str) -> Option<Fault> {
    let failure = |code| Failure::new(code, message);
    Some(match reason {
        "rateLimitExceeded" | "userRateLimitExceeded" | "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED" => {
            Fault::Throttled(failure(Code::RateLimited), RATE_WINDOW)
        }
        // This limit is on one disk or snapshot, so the target's other jobs go on.
        "RESOURCE_OPERATION_RATE_EXCEEDED" => {
            Fault::Busy(failure(Code::RateLimited), Some(RESOURCE_RATE_WINDOW))
        }
        "resourceNotReady" | "RESOURCE_NOT_READY" => Fault::Busy(failure(Code::Busy), None),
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
