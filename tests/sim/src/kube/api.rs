//! The Kubernetes API's calls and replies, as the simulator passes them around.

use std::collections::BTreeMap;

use axum::http::Method;
use serde_json::{Value, json};

/// A kind of object, and where the API serves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    pub name: &'static str,
    /// Whether `status` is written through a subresource, apart from the rest.
    pub has_status: bool,
}

pub const SECRET: Kind = Kind::new("", "v1", "secrets", "Secret").without_status();

impl Kind {
    pub const fn new(
        group: &'static str,
        version: &'static str,
        plural: &'static str,
        name: &'static str,
    ) -> Self {
        Self { group, version, plural, name, has_status: true }
    }

    pub const fn without_status(self) -> Self {
        Self { has_status: false, ..self }
    }

    pub fn api_version(self) -> String {
        match self.group {
            "" => self.version.to_owned(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// The path of this kind's collection in `namespace`.
    pub fn path(self, namespace: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        format!("/{root}/{}/namespaces/{namespace}/{}", self.api_version(), self.plural)
    }

    /// A new object of this kind, owned by `owner`.
    pub fn child_of(self, owner: &Value, name: &str) -> Value {
        let reference = json!({
            "apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": true,
            "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
        });
        json!({"metadata": {"name": name, "ownerReferences": [reference]}})
    }
}

/// One request. With no `token` it is the simulator's own, and may do anything.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub content_type: String,
    pub accept: String,
    pub token: Option<String>,
    pub body: Value,
}

pub const JSON: &str = "application/json";
pub const ANY: &str = "*/*";
pub const MERGE_PATCH: &str = "application/merge-patch+json";

impl Call {
    pub fn new(method: Method, path: String, body: Value) -> Self {
        let content_type = if method == Method::PATCH { MERGE_PATCH } else { JSON }.to_owned();
        let query = BTreeMap::from([("fieldValidation".to_owned(), "Strict".to_owned())]);
        Self { method, path, query, content_type, accept: format!("{JSON}, {ANY}"), token: None, body }
    }

    pub fn is_dry_run(&self) -> bool {
        self.query.contains_key("dryRun")
    }

    pub fn dry_run(&self) -> Self {
        let mut call = self.clone();
        call.query.insert("dryRun".to_owned(), "All".to_owned());
        call
    }

    /// What the path points at, if that is inside a namespace.
    pub fn route(&self) -> Option<Route<'_>> {
        let parts: Vec<&str> = self.path.trim_matches('/').split('/').collect();
        let (group, version, rest) = match parts.as_slice() {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let ["namespaces", namespace, plural, tail @ ..] = rest else { return None };
        let (name, subresource) = (tail.first().copied(), tail.get(1).copied());
        let verb = match (self.method.as_str(), name) {
            ("GET", Some(_)) => "get",
            ("GET", None) => "list",
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("PATCH", _) => "patch",
            ("DELETE", _) => "delete",
            _ => return None,
        };
        Some(Route { verb, group, version, namespace, plural, name, subresource })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    pub verb: &'static str,
    pub group: &'a str,
    pub version: &'a str,
    pub namespace: &'a str,
    pub plural: &'a str,
    pub name: Option<&'a str>,
    pub subresource: Option<&'a str>,
}

impl Route<'_> {
    pub fn kind_among(&self, kinds: &[Kind]) -> Option<Kind> {
        let wanted = (self.group, self.version, self.plural);
        kinds.iter().copied().find(|kind| (kind.group, kind.version, kind.plural) == wanted)
    }

    /// The resource as an RBAC rule names it, such as `virtualmachines/start`.
    pub fn resource(&self) -> String {
        match self.subresource {
            Some(subresource) => format!("{}/{subresource}", self.plural),
            None => self.plural.to_owned(),
        }
    }

    pub fn forbidden(&self) -> Reply {
        let Self { verb, group, namespace, plural, .. } = self;
        let message = format!(
            "{plural}.{group} is forbidden: User \"worker\" cannot {verb} resource \"{}\" in API group \
             \"{group}\" in the namespace \"{namespace}\"",
            self.resource()
        );
        Reply::failure(403, "Forbidden", &message)
    }
}

/// A reply. A body that is a string is sent as plain text.
#[derive(Clone, Debug)]
pub struct Reply {
    pub code: u16,
    pub body: Value,
}

impl Reply {
    pub fn ok(body: Value) -> Self {
        Self { code: 200, body }
    }

    pub fn is_ok(&self) -> bool {
        self.code < 300
    }

    pub fn failure(code: u16, reason: &str, message: &str) -> Self {
        let body = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": message, "reason": reason, "code": code,
        });
        Self { code, body }
    }

    /// The answer for a path that nothing serves, which says nothing of any object.
    pub fn no_such_page() -> Self {
        Self { code: 404, body: json!("404 page not found\n") }
    }

    pub fn not_found(kind: Kind, name: &str) -> Self {
        let mut reply = Self::failure(404, "NotFound", &format!("{} \"{name}\" not found", qualified(kind)));
        reply.body["details"] = json!({"name": name, "group": kind.group, "kind": kind.plural});
        reply
    }

    pub fn already_exists(kind: Kind, name: &str) -> Self {
        Self::failure(409, "AlreadyExists", &format!("{} \"{name}\" already exists", qualified(kind)))
    }

    pub fn conflict(kind: Kind, name: &str, text: &str) -> Self {
        let message = format!("Operation cannot be fulfilled on {} \"{name}\": {text}", qualified(kind));
        Self::failure(409, "Conflict", &message)
    }

    pub fn internal(text: &str) -> Self {
        Self::failure(500, "InternalError", &format!("Internal error occurred: {text}"))
    }

    /// A webhook's refusal.
    pub fn denied(code: u16, webhook: &str, text: &str) -> Self {
        let message = format!("admission webhook \"{webhook}\" denied the request: {text}");
        let mut reply = Self::failure(code, if code == 422 { "Invalid" } else { "" }, &message);
        if code == 422 {
            reply.body["details"] = json!({"causes": [{"reason": "FieldValueInvalid", "message": text}]});
        }
        reply
    }
}

fn qualified(kind: Kind) -> String {
    format!("{}.{}", kind.plural, kind.group).trim_end_matches('.').to_owned()
}
