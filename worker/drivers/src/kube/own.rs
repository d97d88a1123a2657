//! How the API server's answers are told from those of a proxy in front of it.

use http::HeaderMap;
use serde_json::Value;

use crate::common::is_html;

/// `parsed` is the body, if that is a JSON object.
pub(super) fn is_own(headers: &HeaderMap, body: &[u8], parsed: &Value) -> bool {
    let is_object = parsed["kind"].is_string() && parsed["apiVersion"].is_string();
    let is_ranchers_error = parsed["Code"].is_object() && parsed["Message"].is_string();
    // The server gives every reply an audit id. Nothing else tells its `404 page not found` from an ingress's, or
    // a subresource's empty success from anyone's.
    let is_signed = headers.contains_key("audit-id") && !is_html(headers, body);
    is_object || is_ranchers_error || is_signed || parsed["gitVersion"].is_string()
}
