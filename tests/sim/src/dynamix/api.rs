//! From an HTTP request to a call, and from a call to its effect.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use axum::{
    body::Bytes,
    extract::State,
    http::{Method, StatusCode, header::AUTHORIZATION, request::Parts},
    response::{IntoResponse, Json, Response},
};
use serde_json::{Value, json};

use super::{
    form::{Answer, Form, refuse, require},
    model::Cloud,
};
use crate::{Controls, Dialect, faults::NoEffect, lock};

const API: &str = "/restmachine/cloudapi/";
const SSO_LOGIN: &str = "/v1/oauth/access_token";
const LEGACY_LOGIN: &str = "/restmachine/cloudapi/user/authenticate";
/// The one GET.
pub(super) const LIST_POLICIES: &str = "storage_policy/list";
const READS: [&str; 10] = [
    "compute/get",
    "compute/list",
    "compute/pfwList",
    "compute/snapshotList",
    "compute/getCustomFields",
    "compute/listPciDevice",
    "disks/get",
    "image/get",
    "rg/get",
    LIST_POLICIES,
];

#[derive(Clone)]
pub(super) struct Platform {
    pub cloud: Arc<Mutex<Cloud>>,
    pub controls: Controls,
}

/// Every call is a POST, so only its name tells a read from a write.
pub(super) struct EverythingByPost;

impl Dialect for EverythingByPost {
    fn is_write(&self, request: &Parts) -> bool {
        let path = request.uri.path();
        path != LEGACY_LOGIN && path.strip_prefix(API).is_some_and(|call| !READS.contains(&call))
    }
}

pub(super) async fn handle(State(platform): State<Platform>, request: Parts, body: Bytes) -> Response {
    let form = Form::parse(request.uri.query().unwrap_or_default(), &body);
    platform.answer(&request, &form).await.unwrap_or_else(|refusal| {
        (StatusCode::from_u16(refusal.status).unwrap_or(StatusCode::BAD_REQUEST), refusal.text)
            .into_response()
    })
}

impl Platform {
    async fn answer(&self, request: &Parts, form: &Form) -> Answer<Response> {
        if request.method
            != if request.uri.path().ends_with(LIST_POLICIES) { Method::GET } else { Method::POST }
        {
            return refuse(405, "Method not allowed");
        }
        let call = {
            let mut cloud = lock(&self.cloud);
            let lifetime_s = cloud.options.login_lifetime.as_secs() as i64;
            let call = match request.uri.path() {
                SSO_LOGIN => return cloud.logins.sso(form, lifetime_s).map(IntoResponse::into_response),
                LEGACY_LOGIN => {
                    return cloud.logins.legacy(form, lifetime_s).map(IntoResponse::into_response);
                }
                path => path.strip_prefix(API).unwrap_or(path),
            };
            cloud
                .logins
                .admit(request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()), form)?;
            if cloud.closed_calls.iter().any(|closed| closed == call) {
                return refuse(403, "Forbidden");
            }
            cloud.advance();
            if let Some(reply) = cloud.read(call, form)? {
                return Ok(Json(reply).into_response());
            }
            call
        };
        if NoEffect::struck(request) { self.pretend(call, form) } else { self.write(call, form).await }
    }

    /// Answers as the call would, and puts back what it changed.
    fn pretend(&self, call: &str, form: &Form) -> Answer<Response> {
        let mut cloud = lock(&self.cloud);
        let (id, _) = cloud.subject(call, form)?;
        let before = (cloud.computes.clone(), cloud.disks.clone());
        let outcome = cloud.apply(call, id, form);
        (cloud.computes, cloud.disks) = before;
        outcome.map(|(status, reply)| (status, Json(reply)).into_response())
    }

    /// Calls are synchronous: the reply waits for the task, whose effect shows only at its end.
    async fn write(&self, call: &str, form: &Form) -> Answer<Response> {
        let kind = effect_kind(call);
        let (id, name) = lock(&self.cloud).subject(call, form)?;
        let shown = ["cpu", "ram", "label", "key", "force", "diskId", "size", "imageId"];
        let detail = shown.iter().filter_map(|key| Some((*key, form.optional_text(key)?))).collect();
        let effect = self.controls.effects.open(id, &name, kind, detail);
        let outcome = match self.controls.tasks.begin(kind).wait().await {
            Ok(()) => lock(&self.cloud).apply(call, id, form),
            Err(message) => refuse(400, message),
        };
        match &outcome {
            Ok(_) => effect.end(),
            Err(refusal) => effect.fail(&refusal.text),
        }
        outcome.map(|(status, reply)| (status, Json(reply)).into_response())
    }
}

/// The name of a call in the effect log and among tasks: the usual word where platforms share one.
fn effect_kind(call: &str) -> &str {
    match call.rsplit('/').next().unwrap_or(call) {
        "snapshotCreate" => "snapshot",
        "snapshotRollback" => "rollback",
        "snapshotDelete" => "delete_snapshot",
        "redeploy" => "rebuild",
        action => action,
    }
}

impl Cloud {
    /// The id and name of the compute that a write is about. A new one gets its id here.
    pub fn subject(&mut self, call: &str, form: &Form) -> Answer<(i64, String)> {
        let id = match call {
            "kvmx86/create" | "compute/clone" => {
                let name = form.text("name")?.into();
                return Ok((self.next_id(), name));
            }
            "disks/resize2" | "disks/limitIO" => self.holder_of(form.number("diskId")?).unwrap_or_default(),
            _ => form.number("computeId")?,
        };
        Ok((id, self.compute(id)?.name.clone()))
    }

    /// Works on a copy of the compute, so that a refused call changes nothing.
    pub fn apply(&mut self, call: &str, id: i64, form: &Form) -> Answer<(StatusCode, Value)> {
        self.advance();
        let (mut compute, status, reply) = match call {
            "kvmx86/create" => (self.create(id, form)?, StatusCode::OK, json!(id)),
            "compute/clone" => (self.clone_compute(id, form)?, StatusCode::OK, json!(id)),
            "disks/limitIO" => {
                let mut limits = BTreeMap::new();
                for name in ["total_iops_sec", "total_bytes_sec"] {
                    limits.insert(name.into(), form.optional_number(name)?.unwrap_or(0));
                }
                self.disks.entry(form.number("diskId")?).and_modify(|disk| disk.limits = limits);
                (self.compute(id)?.clone(), StatusCode::OK, json!(true))
            }
            "disks/resize2" => {
                let mut compute = self.compute(id)?.clone();
                let later = self.options.no_online_resize && !compute.is_stopped();
                self.grow_disk(form, later && self.options.old_size_until_restart)?;
                compute.recent.need_reboot |= later;
                (compute, if later { StatusCode::ACCEPTED } else { StatusCode::OK }, json!(!later))
            }
            _ => {
                let mut compute = self.compute(id)?.clone();
                let action = call.strip_prefix("compute/").unwrap_or_default();
                let in_bin = compute.status == "DELETED" && matches!(action, "restore" | "delete");
                require(in_bin || !compute.is_gone(), "Compute is deleted")?;
                if compute.settles.is_some() {
                    return refuse(409, "Compute is locked");
                }
                let while_disabled = matches!(action, "enable" | "delete");
                require(while_disabled || compute.status != "DISABLED", "Compute is disabled")?;
                let mut reply = None;
                for group in [Self::lifecycle, Self::devices, Self::attributes] {
                    if reply.is_none() {
                        reply = group(self, action, &mut compute, form)?;
                    }
                }
                let Some(reply) = reply else { return refuse(404, format!("No such call: {call}")) };
                (compute, StatusCode::OK, reply)
            }
        };
        if !self.computes.contains_key(&id) {
            compute.status = self.next_failure.take().unwrap_or(compute.status);
        }
        self.computes.insert(id, compute);
        Ok((status, reply))
    }
}
