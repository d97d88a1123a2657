//! A write, from its acceptance to the end of its operation.

use serde_json::{Value, json};

use super::api::Platform;
use super::error::{Answer, Error, require};
use super::model::{Call, Project, Writes, last_segment, merged, now, reference, text, zonal};
use super::{PROJECT, ZONE};
use crate::{OpenEffect, lock};

impl Platform {
    /// Returns the call's operation, which says only that the call was accepted.
    pub async fn write(&self, call: Call, no_effect: bool) -> Answer {
        let (operation, effect) = {
            let mut project = lock(&self.project);
            if let Some(id) = call.query.get("requestId") {
                require(uuid::Uuid::try_parse(id).is_ok_and(|id| !id.is_nil()), "Invalid requestId")?;
                // The first operation comes back, also if it failed and whatever the body is now.
                if let Some(first) = project.request_ids.get(id) {
                    return Ok(project.operations[first].clone());
                }
            }
            let operation = project.accept(&call)?;
            if no_effect {
                project.end_passing_status(&call);
                project.end_operation(text(&operation["selfLink"]), None);
                return Ok(operation);
            }
            let (id, name) = project.instance_behind(&call);
            let detail = json!({"api": call.version.name(), "resource": last_segment(&call.path)});
            (operation, self.controls.effects.open(id, &name, &effect_kind(&call), detail))
        };
        let turn = self.controls.tasks.begin(&effect_kind(&call));
        let (platform, path) = (self.clone(), text(&operation["selfLink"]).to_owned());
        let instant = turn.is_instant();
        let run = async move {
            let verdict = turn.wait().await.map_err(|text| Error::from_verdict(&text));
            lock(&platform.project).finish(&call, &path, verdict, effect);
            platform.operation_ended.notify_waiters();
        };
        if instant {
            run.await
        } else {
            drop(tokio::spawn(run))
        }
        Ok(operation)
    }
}

impl Project {
    pub fn writes_of(&self, call: &Call) -> Answer<Writes> {
        if call.collection == "instances" { self.change_instance(call) } else { self.change_storage(call) }
    }

    fn accept(&mut self, call: &Call) -> Answer {
        if self.passing.contains_key(&call.path) {
            return Err(if call.method == "insert" {
                Error::exists(&call.path)
            } else {
                Error::not_ready(&call.path)
            });
        }
        let writes = self
            .writes_of(call)
            .or_else(|error| if error.is_late() { Ok(Writes::new()) } else { Err(error) })?;
        let future = writes.iter().find(|(path, _)| *path == call.path).map(|(_, resource)| resource);
        let target = self.resources.get(&call.path).or(future).cloned().unwrap_or_default();
        if let Some(status) = passing_status(call).filter(|_| target.is_object()) {
            self.passing.insert(call.path.clone(), merged(target.clone(), &json!({"status": status})));
        }
        let name = format!("operation-{}", uuid::Uuid::new_v4());
        let zone = call.path.contains("/zones/").then(|| format!("projects/{PROJECT}/zones/{ZONE}"));
        let path = match zone {
            Some(_) => zonal(&format!("operations/{name}")),
            None => format!("projects/{PROJECT}/global/operations/{name}"),
        };
        let operation = json!({
            "kind": "compute#operation", "id": fastrand::u64(..).to_string(), "name": name, "selfLink": path,
            "zone": zone, "operationType": call.method, "targetLink": call.path, "targetId": target["id"],
            "clientOperationId": call.query.get("requestId"), "status": "RUNNING", "progress": 0, "insertTime": now(),
        });
        self.request_ids.extend(call.query.get("requestId").map(|id| (id.clone(), path.clone())));
        self.operations.insert(path, operation.clone());
        Ok(operation)
    }

    /// The call is checked again, so a conflict that arose meanwhile shows inside the operation.
    fn finish(&mut self, call: &Call, operation: &str, verdict: Answer<()>, effect: OpenEffect) {
        self.end_passing_status(call);
        let outcome = verdict.and_then(|()| self.writes_of(call)).map(|writes| self.store(writes));
        self.end_operation(operation, outcome.as_ref().err());
        if let Err(error) = outcome {
            effect.fail(error.message);
        }
    }

    fn end_passing_status(&mut self, call: &Call) {
        if passing_status(call).is_some() {
            self.passing.remove(&call.path);
        }
    }

    fn end_operation(&mut self, operation: &str, error: Option<&Error>) {
        let mut end = json!({"status": "DONE", "progress": 100, "endTime": now()});
        if let Some(error) = error {
            end["error"] = error.in_operation();
            end["httpErrorStatusCode"] = error.status.into();
        }
        if let Some(operation) = self.operations.get_mut(operation) {
            *operation = merged(operation.take(), &end);
        }
    }

    /// The id and name under which the effect log files a call: its instance's, where it has one.
    fn instance_behind(&self, call: &Call) -> (String, String) {
        let resource = self.view(&call.path).unwrap_or(Value::Null);
        let disk = if call.collection == "snapshots" {
            reference(&resource["sourceDisk"])
        } else {
            call.path.clone()
        };
        let owner = self.users(&disk).first().map_or(&resource, |user| &self.resources[*user]);
        (text(&owner["id"]).into(), owner["name"].as_str().unwrap_or(last_segment(&call.path)).into())
    }
}

fn passing_status(call: &Call) -> Option<&'static str> {
    Some(match (call.collection.as_str(), call.method.as_str()) {
        ("instances", "insert") => "PROVISIONING",
        ("instances", "start" | "resume") => "STAGING",
        ("instances", "stop" | "delete") => "STOPPING",
        ("instances", "suspend") => "SUSPENDING",
        (_, "insert") => "CREATING",
        (_, "delete") => "DELETING",
        _ => return None,
    })
}

/// The name of a call in the effect log and among tasks: the usual word where platforms share one.
fn effect_kind(call: &Call) -> String {
    match (call.collection.as_str(), call.method.as_str()) {
        ("instances", "insert") => "create".into(),
        ("instances", "suspend") => "pause".into(),
        ("instances", method) => method.into(),
        ("snapshots", "insert") => "snapshot".into(),
        ("snapshots", "delete") => "delete_snapshot".into(),
        (collection, method) => format!("{collection}.{method}"),
    }
}
