//! What the API's answers mean for a job, and how much of them may be repeated.

use std::time::Duration;

use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use serde_json::Value;
use vmjobs_engine::Fault;
use vmjobs_plumbing::http::causes;
use vmjobs_schemas::{Code, Failure};

use super::object::text;
use super::own::is_own;
use crate::common::{Kind, screen};

/// Refusals that last as long as something else is done to the VM, though they come as 400, 409, 422 or 500.
const BUSY: [&str; 5] =
    ["until snapshot", "until restore", "snapshot is in progress", "in-flight migration", "already underway"];
/// Refusals that may pass, or may not: KubeVirt calls a restore that has failed "in progress" for ever.
const TRANSIENT: [&str; 2] = ["in progress", "failed calling webhook"];

pub(super) struct Reply {
    status: StatusCode,
    retry_after: Option<u64>,
    /// An object, or else the body as text.
    body: Value,
    to_write: bool,
}

impl Reply {
    /// Fails unless it is the API server's own.
    pub fn new(status: StatusCode, headers: &HeaderMap, bytes: &[u8], to_write: bool) -> Result<Self, Fault> {
        let object = serde_json::from_slice(bytes).ok().filter(Value::is_object);
        let body = object.unwrap_or_else(|| String::from_utf8_lossy(bytes).into());
        screen(
            if to_write { Kind::Write } else { Kind::Read },
            status,
            headers,
            is_own(headers, bytes, &body),
        )?;
        let retry_after = headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        Ok(Self { status, retry_after, body, to_write })
    }

    /// A 404 may also mean that the kind is not installed, or that the URL leads somewhere else.
    pub fn says_missing(&self, name: &str) -> bool {
        self.status == 404
            && self.body["details"]["name"] == name
            && self.body["details"]["kind"] != "namespaces"
    }

    pub fn says_taken(&self) -> bool {
        self.body["reason"] == "AlreadyExists"
    }

    /// Rancher's proxy to a downstream cluster spells its own errors in capitals.
    fn message(&self) -> &str {
        self.body.as_str().or(self.body["message"].as_str()).unwrap_or(text(&self.body["Message"])).trim()
    }

    /// A webhook's 401 is about the object, and Rancher's proxy takes a bad token for no user.
    pub fn refuses_credential(&self) -> bool {
        let message = self.message();
        let anonymous = ["User \"system:anonymous\"", "User \"system:unauthenticated\""];
        match self.status.as_u16() {
            401 => !message.contains("admission webhook"),
            403 => anonymous.iter().any(|user| message.contains(user)),
            _ => false,
        }
    }

    pub fn into_object(self) -> Result<Value, Fault> {
        match self.status.is_success() {
            true if self.body.is_object() => Ok(self.body),
            true => Err(self.unclear(Failure::new(Code::PlatformError, "the reply is not a JSON object"))),
            false => Err(self.fault()),
        }
    }

    /// The answer to a write on the object `name`, which may have gone since it was observed.
    pub fn into_success(self, name: &str) -> Result<Value, Fault> {
        match self.status.is_success() {
            true => Ok(self.body),
            false if self.says_missing(name) => Err(Fault::Stale(self.fault().failure().clone())),
            false => Err(self.fault()),
        }
    }

    fn fault(&self) -> Fault {
        let words = self.message();
        let message = if words.is_empty() { self.status.to_string() } else { without_objects(words) };
        let failure = |code| Failure::new(code, &message);
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        let pause = Duration::from_secs(self.retry_after.unwrap_or(1).min(3600));
        match self.status.as_u16() {
            _ if self.refuses_credential() => Fault::Down(failure(Code::Unauthorized)),
            429 => Fault::Throttled(failure(Code::RateLimited), pause),
            _ if says(&BUSY) => Fault::Busy(failure(Code::Busy), None),
            _ if says(&TRANSIENT) => Fault::Transient(failure(Code::Busy)),
            409 => Fault::Stale(failure(Code::Busy)),
            // The place in a long list has expired.
            410 => Fault::Transient(failure(Code::Busy)),
            401 => Fault::Permanent(failure(Code::PermissionDenied)),
            // Quotas and admission plugins say 403 too.
            403 if message.contains("cannot ") => Fault::Permanent(failure(Code::PermissionDenied)),
            404 if self.body["details"]["name"].is_string() => Fault::Permanent(failure(Code::NotFound)),
            // Rancher's proxy has no such cluster, which says nothing of what the cluster serves.
            404 if self.body["Code"].is_object() => Fault::Down(failure(Code::Unreachable)),
            404 => Fault::Permanent(Failure::new(
                Code::Unsupported,
                format_args!("the cluster does not serve this API ({message})"),
            )),
            400 | 422 => Fault::Permanent(failure(Code::InvalidSpec)),
            // KubeVirt's subresources wrap a webhook's refusal in a 500.
            500 if message.contains("denied the request") => Fault::Permanent(failure(Code::PlatformError)),
            502..=504 if !self.to_write => Fault::Down(failure(Code::Unreachable)),
            408 | 500.. => self.unclear(failure(Code::PlatformError)),
            _ => Fault::Permanent(failure(Code::PlatformError)),
        }
    }

    fn unclear(&self, failure: Failure) -> Fault {
        if self.to_write { Fault::Unanswered(failure) } else { Fault::Transient(failure) }
    }
}

/// Some refusals quote the whole object, cloud-init included. All from where one begins is left out,
/// but for a list of unknown fields at the very end.
fn without_objects(message: &str) -> String {
    const LONGEST: usize = 1000;
    let opening = ["{", "map["].iter().filter_map(|opening| message.find(opening)).min();
    let mut kept = match opening {
        None => message.to_owned(),
        Some(opening) => {
            let tail =
                message.rfind("strict decoding error").filter(|at| *at > opening).map(|at| &message[at..]);
            let tail = tail.filter(|tail| !tail.contains(['}', '\\']) && tail.ends_with('"'));
            format!(
                "{}(object left out) {}",
                message[..opening].trim_end_matches('"'),
                tail.unwrap_or_default()
            )
        }
    };
    kept.truncate(kept.floor_char_boundary(LONGEST));
    kept.trim_end().to_owned()
}

/// A request that got no whole reply.
pub(super) fn broken(error: &kube::Error, writes: bool) -> Fault {
    let mut chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    if let Some(auth) = chain.clone().find_map(|error| error.downcast_ref::<kube::client::AuthError>()) {
        // The output of a credential program may hold the credential.
        return Fault::Down(Failure::new(Code::Unauthorized, without_objects(&auth.to_string())));
    }
    let transport = chain.find_map(|error| error.downcast_ref::<hyper_util::client::legacy::Error>());
    let unsent = transport.is_some_and(hyper_util::client::legacy::Error::is_connect);
    lost(&transport.map_or_else(|| error.to_string(), |error| causes(error)), writes && !unsent)
}

pub(super) fn lost(cause: &str, may_have_written: bool) -> Fault {
    let message = format!("the API server: {cause}");
    match may_have_written {
        true => Fault::Unanswered(Failure::new(Code::Unanswered, message)),
        false => Fault::Down(Failure::new(Code::Unreachable, message)),
    }
}
