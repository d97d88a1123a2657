//! How Proxmox's answers are told from those of a proxy in front of it.

use std::collections::BTreeMap;

use reqwest::header::SERVER;
use serde::de::IgnoredAny;

use crate::common::Reply;

/// All that the API's formatter puts beside `data` in the calls that we make.
const ENVELOPE: [&str; 5] = ["data", "message", "errors", "total", "changes"];

pub fn is_own(reply: &Reply) -> bool {
    // It names itself in every reply, but a proxy may put its own name there.
    let is_signed =
        reply.headers.get(SERVER).is_some_and(|name| name.as_bytes().starts_with(b"pve-api-daemon"));
    let fields: BTreeMap<String, IgnoredAny> = serde_json::from_slice(&reply.body).unwrap_or_default();
    if fields.contains_key("data") {
        return is_signed || fields.keys().all(|name| ENVELOPE.contains(&name.as_str()));
    }
    // The errors of its HTTP layer have no envelope, and their words are in the status line.
    match reply.status.as_u16() {
        401 => is_signed || (reply.reason.is_some() && reply.body.is_empty()),
        500 | 501 => is_signed,
        status => matches!(status, 595..=597),
    }
}
