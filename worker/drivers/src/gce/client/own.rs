//! How Google's answers are told from those of a proxy in front of it.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::common::Reply;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Marks {
    kind: String,
    etag: Option<IgnoredAny>,
    access_token: Option<IgnoredAny>,
    error: Value,
}

/// For the API's method of this name.
pub fn is_own(reply: &Reply, method: &str) -> bool {
    if method == "listEffectiveTags" && reply.status.is_success() {
        let fields = serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(&reply.body);
        return fields
            .is_ok_and(|it| it.keys().all(|name| name == "effectiveTags" || name == "nextPageToken"));
    }
    let Some(Marks { kind, etag, error, .. }) = marks(reply) else { return false };
    if !reply.status.is_success() {
        return error["code"] == reply.status.as_u16()
            && (error["errors"].is_array() || error["status"].is_string());
    }
    // Every resource, list and operation has a kind. A policy has none, and a list of permissions may be `{}`.
    kind.starts_with("compute#") || etag.is_some() || method == "testIamPermissions"
}

/// For the endpoint that gives tokens, whose errors are OAuth's.
pub fn is_own_grant(reply: &Reply) -> bool {
    marks(reply).is_some_and(|marks| match reply.status.is_success() {
        true => marks.access_token.is_some(),
        false => reply.status.is_client_error() && marks.error.is_string(),
    })
}

fn marks(reply: &Reply) -> Option<Marks> {
    // Serde would take an array for a struct too.
    serde_json::from_slice(&reply.body).ok().filter(|_| reply.body.trim_ascii_start().starts_with(b"{"))
}
