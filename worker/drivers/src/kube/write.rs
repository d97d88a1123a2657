//! The three writes to an object, each of which can be recognized afterwards.
//!
//! Kubernetes has no idempotency key. So a create or a patch leaves a receipt in an annotation, which
//! is stored together with the change or not at all, and a patch or a delete names the version or uid
//! that it was planned from, so that a copy that arrives late does nothing.

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vmjobs_engine::{Call, Fault, Probe, Sent};

use super::client::{Client, Exchange, Kind};
use super::object::{get, is_deleting, name, set, text, uid};
use crate::common::merge_patch;

const RECEIPTS: [&str; 3] = ["metadata", "annotations", "receipts.vmjobs.io/recent"];
/// Enough for every pool of a large cluster to have a write in flight.
const MOST_RECEIPTS: usize = 64;
const OPTIONS: &str = "?fieldManager=vmjobs&fieldValidation=Strict";

/// One write. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum Write {
    Create { kind: Kind, object: Value },
    Patch { kind: Kind, name: String, patch: Value, subject: String },
    Delete { kind: Kind, name: String, uid: String, version: Option<String> },
}

impl Write {
    pub fn create(kind: Kind, object: &impl Serialize) -> Self {
        let mut object = json!(object);
        set(&mut object, &["apiVersion"], &*kind.api_version);
        set(&mut object, &["kind"], &*kind.name);
        Self::Create { kind, object }
    }

    /// Turns `old` into `new`, unless anything has written to the object since. Its receipt takes the
    /// place of the last one for `subject`, and leaves those of other subjects.
    pub fn patch<T: Serialize>(kind: Kind, old: &T, new: &T, subject: &str) -> Self {
        let old = &json!(old);
        let mut patch = merge_patch(old, &json!(new));
        let others =
            text(get(old, &RECEIPTS)).lines().filter(|line| !line.starts_with(&format!("{subject} ")));
        set(&mut patch, &RECEIPTS, Vec::from_iter(others.take(MOST_RECEIPTS - 1)).join("\n"));
        set(&mut patch, &["metadata", "resourceVersion"], text(&old["metadata"]["resourceVersion"]));
        Self::Patch { kind, name: name(old).to_owned(), patch, subject: subject.to_owned() }
    }

    /// Deletes this very object, and no later one of its name.
    pub fn delete(kind: Kind, object: &impl Serialize) -> Self {
        let object = &json!(object);
        Self::Delete { kind, name: name(object).to_owned(), uid: uid(object).to_owned(), version: None }
    }

    /// Like [`delete`](Self::delete), unless anything has written to the object since.
    pub fn delete_unchanged(kind: Kind, object: &impl Serialize) -> Self {
        let object = &json!(object);
        let version = Some(text(&object["metadata"]["resourceVersion"]).to_owned());
        Self::Delete { kind, name: name(object).to_owned(), uid: uid(object).to_owned(), version }
    }

    /// The object that it writes to.
    pub fn target(&self) -> (&Kind, &str) {
        match self {
            Self::Create { kind, object } => (kind, name(object)),
            Self::Patch { kind, name, .. } | Self::Delete { kind, name, .. } => (kind, name),
        }
    }

    /// What it makes of its object.
    pub fn applied_to<T: Serialize + From<Value>>(&self, old: Option<&T>) -> Option<T> {
        match self {
            Self::Create { object, .. } => Some(object.clone().into()),
            Self::Patch { patch, .. } => Some(merged(json!(old?), patch).into()),
            Self::Delete { .. } => None,
        }
    }

    pub async fn send(&self, client: &Client, call: &Call<'_>) -> Result<(), Fault> {
        let (kind, name) = self.target();
        let object_path = client.path(kind, &[name]);
        let (operation, method, path, body) = match self {
            Self::Create { object, .. } => {
                ("create", Method::POST, client.path(kind, &[]) + OPTIONS, signed(object, "created", call))
            }
            Self::Patch { patch, subject, .. } => {
                ("patch", Method::PATCH, object_path + OPTIONS, signed(patch, subject, call))
            }
            Self::Delete { uid, version, .. } => {
                let mut options =
                    json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid}});
                set(&mut options, &["preconditions", "resourceVersion"], version.clone());
                ("delete", Method::DELETE, object_path, options)
            }
        };
        let reply = client.exchange(Exchange::write(operation, method, path, &body)).await?;
        // What took the name may be an earlier copy of this very request.
        if reply.says_taken() && client.get(kind, name).await?.is_some_and(|found| has_receipt(&found, call))
        {
            return Ok(());
        }
        reply.into_success(name).map(drop)
    }

    /// Says what became of the write. `sent` is what a reply would have meant.
    pub async fn probe(&self, client: &Client, call: &Call<'_>, sent: Sent) -> Result<Probe, Fault> {
        let (kind, name) = self.target();
        let found = client.get(kind, name).await?;
        let version = |object: &Value| text(&object["metadata"]["resourceVersion"]).to_owned();
        Ok(match (self, &found) {
            (Self::Delete { uid: ours, version: planned, .. }, Some(found))
                if uid(found) == ours && !is_deleting(found) =>
            {
                if planned.as_ref().is_none_or(|planned| *planned == version(found)) {
                    Probe::NotSeen
                } else {
                    Probe::Replan
                }
            }
            (Self::Delete { .. }, _) => Probe::Happened(sent),
            (_, Some(found)) if has_receipt(found, call) => Probe::Happened(sent),
            (Self::Create { .. }, None) => Probe::NotSeen,
            (Self::Patch { patch, .. }, Some(found)) if version(patch) == version(found) => Probe::NotSeen,
            _ => Probe::Replan,
        })
    }
}

/// Applies a merge patch (RFC 7386).
fn merged(mut object: Value, patch: &Value) -> Value {
    let Some(fields) = patch.as_object() else { return patch.clone() };
    if !object.is_object() {
        object = json!({});
    }
    for (key, field) in fields {
        let field = merged(object[key].take(), field);
        set(&mut object, &[key], field);
    }
    object
}

/// The job's marker, and which of its steps this is.
fn receipt(call: &Call<'_>) -> String {
    format!("{} {:08x}", call.marker, call.token.as_fields().0)
}

fn has_receipt(object: &Value, call: &Call<'_>) -> bool {
    text(get(object, &RECEIPTS)).contains(&receipt(call))
}

fn signed(body: &Value, subject: &str, call: &Call<'_>) -> Value {
    let receipts = format!("{subject} {}\n{}", receipt(call), text(get(body, &RECEIPTS)));
    let mut body = body.clone();
    set(&mut body, &RECEIPTS, receipts.trim_end());
    body
}
