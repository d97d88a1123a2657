//! From an HTTP request to a call, and the calls that only read.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    body::Bytes,
    extract::State,
    http::{
        Method, StatusCode,
        header::{AUTHORIZATION, HOST},
        request::Parts,
    },
    response::{IntoResponse, Json, Response},
};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{
    DEFAULT_ACCOUNT, Options, PROJECT, REGION, ZONE, catalog,
    error::{Answer, Error, require},
    model::{Call, Project, items, last_segment, text},
    tags::TAGS_PATH,
    versions::{BETA_METHODS, Version, remove},
};
use crate::{Controls, Dialect, faults::NoEffect, lock};

pub(super) const TOKEN_PATH: &str = "/token";
/// Google holds a `wait` for up to two minutes, and may give up at any time before.
const WAIT_HOLDS: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Platform {
    pub options: Arc<Options>,
    pub project: Arc<Mutex<Project>>,
    pub operation_ended: Arc<Notify>,
    pub controls: Controls,
}

pub(super) struct Google;

impl Dialect for Google {
    fn is_write(&self, request: &Parts) -> bool {
        let asks =
            [TOKEN_PATH, "/wait", "/testIamPermissions"].iter().any(|end| request.uri.path().ends_with(end));
        request.method != Method::GET && !asks
    }

    fn error(&self, status: StatusCode, message: &str) -> Response {
        let reason = match status.as_u16() {
            // No error at all: a way to give a client any reply.
            200..300 => return (status, message.to_owned()).into_response(),
            403 if message.contains("Rate Limit") => "rateLimitExceeded",
            429 => "rateLimitExceeded",
            401 => "authError",
            403 => "forbidden",
            404 => "notFound",
            412 => "conditionNotMet",
            500.. => "backendError",
            _ => "badRequest",
        };
        Error::new(status.as_u16(), reason, "", message).into_response()
    }
}

pub(super) async fn handle(State(platform): State<Platform>, request: Parts, body: Bytes) -> Response {
    if request.uri.path() == TOKEN_PATH {
        let lifetime_s = platform.options.token_lifetime.as_secs() as i64;
        let host = request.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let own_url =
            format!("{}://{host}{TOKEN_PATH}", if platform.options.common.tls { "https" } else { "http" });
        return match lock(&platform.project).tokens.grant(&body, &own_url, lifetime_s) {
            Ok(token) => Json(token).into_response(),
            Err(why) => {
                (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant", "error_description": why})))
                    .into_response()
            }
        };
    }
    let authorization = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    if !lock(&platform.project).tokens.admit(authorization) {
        return Google.error(StatusCode::UNAUTHORIZED, "Request had invalid authentication credentials.");
    }
    if request.uri.path() == TAGS_PATH {
        let project = lock(&platform.project);
        if !project.tokens.reads_beyond_compute(authorization) {
            return Google.error(StatusCode::FORBIDDEN, "Request had insufficient authentication scopes.");
        }
        let query = request.uri.query().unwrap_or_default();
        return project.effective_tags(query, platform.options.page_size).map(Json).into_response();
    }
    let reply = async {
        let call =
            parse(&request.method, request.uri.path(), request.uri.query().unwrap_or_default(), &body)?;
        let version = call.version;
        platform.answer(call, NoEffect::struck(&request)).await.map(|reply| Json(version.show(reply)))
    };
    reply.await.into_response()
}

pub(super) fn parse(verb: &Method, path: &str, query: &str, body: &[u8]) -> Answer<Call> {
    let segments: Vec<_> = path.split('/').skip(1).collect();
    let (version, scope, rest) = match segments.as_slice() {
        ["compute", version, "projects", PROJECT] if verb == Method::GET => {
            (version, String::new(), &["projects", PROJECT][..])
        }
        // Any project's images can be read.
        ["compute", version, "projects", _, "global", "images", _, ..] if verb == Method::GET => {
            (version, String::new(), &["images", ""][..])
        }
        ["compute", version, "projects", PROJECT, "zones", ZONE, rest @ ..] => {
            (version, format!("zones/{ZONE}"), rest)
        }
        ["compute", version, "projects", PROJECT, "regions", REGION, rest @ ..] => {
            (version, format!("regions/{REGION}"), rest)
        }
        ["compute", version, "projects", PROJECT, "global", rest @ ..] => (version, "global".into(), rest),
        _ => return Err(Error::not_found(path)),
    };
    let version = [Version::V1, Version::Beta].into_iter().find(|known| known.name() == *version);
    let version = version.ok_or_else(|| Error::not_found(path))?;
    let mut body = if body.is_empty() { json!({}) } else { serde_json::from_slice(body).unwrap_or_default() };
    require(body.is_object(), "Invalid JSON payload received.")?;
    version.narrow(&mut body);
    let (collection, name, method) = match (verb.as_str(), rest) {
        ("GET", [collection]) => (collection, "", "list"),
        ("POST", [collection]) => (collection, text(&body["name"]), "insert"),
        ("GET", [collection, name]) => (collection, *name, "get"),
        ("GET", [collection, name, "getIamPolicy"]) => (collection, *name, "getIamPolicy"),
        ("PUT", [collection @ "instances", name]) | ("PATCH", [collection @ "disks", name]) => {
            (collection, *name, "update")
        }
        ("DELETE", [collection, name]) => (collection, *name, "delete"),
        ("POST" | "PATCH", [collection, name, method])
            if (verb == Method::PATCH) == method.starts_with("update")
                && (version == Version::Beta || !BETA_METHODS.contains(method)) =>
        {
            (collection, *name, *method)
        }
        _ => return Err(Error::not_found(path)),
    };
    Ok(Call {
        version,
        collection: (*collection).into(),
        path: match scope.as_str() {
            "" => segments[2..].join("/"),
            scope => format!("projects/{PROJECT}/{scope}/{collection}/{name}"),
        },
        method: method.into(),
        query: serde_urlencoded::from_str(query).unwrap_or_default(),
        new_id: fastrand::u64(1 << 62..),
        body,
    })
}

impl Platform {
    async fn answer(&self, mut call: Call, no_effect: bool) -> Answer {
        lock(&self.project).resolve_id(&mut call);
        let verb = if call.method == "insert" { "create" } else { &call.method };
        let permission = format!("compute.{}.{verb}", call.collection);
        if lock(&self.project).denied_permissions.contains(&permission) {
            let message = format!("Required '{permission}' permission for '{}'", call.path);
            return Err(Error::new(403, "forbidden", "", message));
        }
        match call.method.as_str() {
            "get" => lock(&self.project).read(&call),
            "getIamPolicy" => {
                let project = lock(&self.project);
                project.get(&call.path)?;
                Ok(json!({"etag": "ACAB", "bindings": project.bindings.get(&call.path)}))
            }
            "list" => lock(&self.project).list(&call, self.options.page_size),
            "wait" => {
                let ended = self.operation_ended.notified();
                if lock(&self.project).read(&call)?["status"] != "DONE" {
                    let _ = tokio::time::timeout(WAIT_HOLDS, ended).await;
                }
                lock(&self.project).read(&call)
            }
            "testIamPermissions" => {
                let project = lock(&self.project);
                project.get(&call.path)?;
                let held = |permission: &&Value| {
                    project.denied_permissions.iter().all(|denied| *permission != denied)
                };
                Ok(
                    json!({"permissions": items(&call.body["permissions"]).iter().filter(held).collect::<Vec<_>>()}),
                )
            }
            _ => self.write(call, no_effect).await,
        }
    }
}

impl Project {
    /// A resource's id serves in place of its name.
    fn resolve_id(&self, call: &mut Call) {
        let (collection, id) = call.path.rsplit_once('/').unwrap_or_default();
        if id.starts_with(|first: char| first.is_ascii_digit()) {
            let found = self
                .resources
                .iter()
                .find(|(path, resource)| resource["id"] == id && path.starts_with(collection));
            call.path = found.map_or(&call.path, |(path, _)| path).clone();
        }
    }

    pub fn read(&self, call: &Call) -> Answer {
        let missing = || Error::not_found(&call.path);
        match call.collection.as_str() {
            "operations" => self.operations.get(&call.path).cloned().ok_or_else(missing),
            "projects" => Ok(json!({
                "kind": "compute#project", "name": PROJECT, "defaultServiceAccount": DEFAULT_ACCOUNT,
                "commonInstanceMetadata": {"items": self.common_metadata},
            })),
            "images" => catalog::read_image(&call.path),
            "networks" | "subnetworks" if catalog::NETWORKS.contains(&last_segment(&call.path)) => {
                let kind = format!("compute#{}", call.collection.trim_end_matches('s'));
                Ok(json!({"kind": kind, "name": last_segment(&call.path), "selfLink": call.path}))
            }
            "machineTypes" => {
                let machine = catalog::machine_type(last_segment(&call.path)).ok_or_else(missing)?;
                Ok(
                    json!({"kind": "compute#machineType", "name": machine.name, "guestCpus": machine.cpus, "memoryMb": machine.memory_mb}),
                )
            }
            _ => {
                let mut resource = self.view(&call.path)?;
                if call.query.get("view").is_none_or(|view| view != "FULL") {
                    remove(&mut resource, "partnerMetadata");
                }
                Ok(resource)
            }
        }
    }

    /// Takes one filter of the form `field = "value"`, where the field may be `labels.key`.
    fn list(&self, call: &Call, page_size: usize) -> Answer {
        let filter = call
            .query
            .get("filter")
            .map(|filter| filter.split_once('=').ok_or_else(|| Error::invalid("Invalid list filter")));
        let filter = filter.transpose()?.map(|(field, value)| {
            (format!("/{}", field.trim().replace('.', "/")), value.trim().trim_matches('"'))
        });
        let after = call.query.get("pageToken").map_or("", String::as_str);
        let mut all: std::collections::BTreeMap<_, _> =
            self.resources.iter().chain(&self.passing).chain(&self.operations).collect();
        all.retain(|path, resource| {
            let fits = filter
                .as_ref()
                .is_none_or(|(pointer, value)| resource.pointer(pointer).is_some_and(|held| held == value));
            fits && path.starts_with(&call.path) && path.as_str() > after
        });
        let size = call
            .query
            .get("maxResults")
            .and_then(|size| size.parse().ok())
            .unwrap_or(500)
            .clamp(1, page_size.max(1));
        let show = |(path, resource): (&&String, &&Value)| {
            call.version.show(self.view(path).unwrap_or_else(|_| (*resource).clone()))
        };
        let next = all.keys().nth(size - 1).filter(|_| all.len() > size);
        let items: Vec<_> = all.iter().take(size).map(show).collect();
        let kind = format!("compute#{}List", last_segment(&call.path).trim_end_matches('s'));
        Ok(json!({"kind": kind, "items": items, "nextPageToken": next}))
    }
}
