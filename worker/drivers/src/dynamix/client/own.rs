//! How the controller's answers are told from those of a proxy in front of it.
//!
//! A success has a form. An error is any text, so one that passes here is still only believed if the controller
//! is then seen to answer.

use reqwest::StatusCode;
use serde_json::Value;

use crate::common::{Kind, Reply, is_html};

/// The one call that is a GET, though it has a body like the rest. Platforms before 4.6 do not have it.
pub const LIST_POLICIES: &str = "storage_policy/list";
/// Calls that older platforms lack, and may refuse in any way.
const OPTIONAL: [&str; 2] = [LIST_POLICIES, "compute/listPciDevice"];
/// Reads for which a refusal is a usual answer, however few its words.
const MAY_BE_REFUSED: [&str; 2] = ["rg/get", "image/get"];

pub fn may_be_own(reply: &Reply, kind: Kind, call: &str) -> bool {
    match reply.status.as_u16() {
        404 | 405 | 501 if OPTIONAL.contains(&call) => true,
        _ if is_html(&reply.headers, &reply.body) => false,
        // A resize that waits for a restart.
        202 => matches!(call, "disks/resize2" | "compute/diskResize"),
        200..=299 => serde_json::from_slice(&reply.body).is_ok_and(|body| has_own_form(&body, kind, call)),
        // These come before the call is run, whoever says them.
        401 | 419 | 429 => true,
        400..=499 if OPTIONAL.contains(&call) || MAY_BE_REFUSED.contains(&call) => true,
        _ => !only_names_the_status(reply),
    }
}

/// The reply to a login is the bare credential.
pub fn may_be_own_login(reply: &Reply) -> bool {
    let is_structured =
        is_html(&reply.headers, &reply.body) || reply.body.trim_ascii_start().starts_with(b"{");
    if reply.status == StatusCode::OK { !is_structured } else { reply.status.is_client_error() }
}

fn has_own_form(body: &Value, kind: Kind, call: &str) -> bool {
    match (kind, body) {
        (Kind::Write, Value::Object(nic)) => call == "compute/netAttach" && nic.contains_key("mac"),
        (Kind::Write, value) => !value.is_null(),
        (Kind::Read, Value::Object(record)) if call.ends_with("/get") => record.contains_key("id"),
        (Kind::Read, Value::Object(list)) => {
            list.contains_key("entryCount") || (call == LIST_POLICIES && body["data"].is_array())
        }
        (Kind::Read, value) => value.is_array(),
    }
}

/// What proxies say when they are not told what to: `Forbidden`, `404 page not found`, `{"message": "Not Found"}`.
fn only_names_the_status(reply: &Reply) -> bool {
    const FILLERS: [&str; 6] = ["page", "error", "message", "detail", "code", "status"];
    let name = reply.status.canonical_reason().unwrap_or_default().to_lowercase();
    let text = String::from_utf8_lossy(&reply.body).to_lowercase();
    text.split(|letter: char| !letter.is_alphabetic())
        .all(|word| name.contains(word) || FILLERS.contains(&word))
}
