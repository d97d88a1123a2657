//! Sending a write, and following its operation to the end.

mod body;
mod redact;
mod request;

use std::time::Duration;

use serde_json::Value;
use vmjobs_engine::{Call, Completion, Fault, Prepared, Probe, Progress, Sent};
use vmjobs_schemas::{Code, Failure, Power};

use self::redact::without_metadata;
use super::{
    client::{Client, of_operation, unless_refused},
    model::{Instance, JOB_LABEL, Operation, Resource, parse},
    step::{Collection, Step, Write},
    version::Version,
};
use crate::common::Kind;

/// Google keeps an operation, and presumably its request id, for at least an hour. This leaves a margin.
const REMEMBERED: Duration = Duration::from_secs(45 * 60);
/// A new operation may not be found at first.
const VISIBLE_WITHIN: Duration = Duration::from_secs(120);

pub async fn prepare(client: &Client, step: &mut Step, call: &Call<'_>) -> Result<Prepared, Fault> {
    // Never skipped, or the job would not know the instance for its own.
    if matches!(step.write, Write::Insert { collection: Collection::Instances, .. }) {
        return client.log_in().await.map(|()| Prepared::Needed);
    }
    if step.subject(&client.place).is_some() {
        let is_done = shows(client, step, call).await? == Some(true);
        return Ok(if is_done { Prepared::Skip } else { Prepared::Needed });
    }
    let reply = client.get(step.api.version, &client.place.instance(&step.instance)).await?;
    let fresh = own_instance(step, reply.as_ref())?;
    if step.write.shows_in(&fresh) == Some(true) {
        return Ok(Prepared::Skip);
    }
    if let Write::Edit { edit, body } = &mut step.write {
        // Were it running again, Google would restart it. Should it start after this, the fingerprint fails.
        if edit.needs_it_stopped() && fresh.power() != Power::Stopped {
            let message = format!("{} was started while the job had it stopped", step.instance);
            return Err(Failure::new(Code::InvalidState, message).into());
        }
        body.get_or_insert_with(|| body::body(edit, &reply.unwrap_or_default()));
    }
    Ok(Prepared::Needed)
}

pub async fn send(client: &Client, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
    let request_id = call.token.to_string();
    let mut wire = request::request(step, &client.place);
    wire.query.push(("requestId", &request_id));
    match client.call(Kind::Write, step.api.version, &wire).await.map(|reply| parse::<Operation>(&reply)) {
        Ok(operation) if operation.name.is_empty() => {
            Err(Fault::Unanswered(Failure::new(Code::PlatformError, "the reply is not an operation")))
        }
        Ok(operation) => Ok(Sent::Task(operation.name)),
        // The name may have been taken by this job's own earlier attempt.
        Err(Fault::Permanent(failure)) if failure.code == Code::AlreadyExists => {
            if shows(client, step, call).await? == Some(true) { Ok(Sent::DONE) } else { Err(failure.into()) }
        }
        Err(fault) => Err(without_metadata(&step.write, fault)),
    }
}

/// A failed poll says nothing about the operation, so it is an `Err`, and the engine asks again.
pub async fn poll(client: &Client, step: &Step, name: &str, call: &Call<'_>) -> Result<Progress, Fault> {
    let path = format!("{}/{name}", step.operations(&client.place));
    let operation = match client.get::<Operation>(step.api.version, &path).await {
        Err(Fault::Permanent(failure)) if failure.code == Code::NotFound => None,
        other => other?,
    };
    let Some(operation) = operation else {
        if call.elapsed < VISIBLE_WITHIN {
            return Ok(Progress::Running);
        }
        let gone = |code| Failure::new(code, format_args!("Google no longer has the operation {name}"));
        return Ok(match shows(client, step, call).await? {
            Some(true) => Progress::DONE,
            Some(false) => Progress::Failed(Fault::Transient(gone(Code::TaskFailed))),
            None if step.write == Write::Reset => Progress::Failed(Fault::Unanswered(gone(Code::Unanswered))),
            None => Progress::Failed(Fault::Stale(gone(Code::TaskFailed))),
        });
    };
    if operation.status != "DONE" {
        return Ok(Progress::Running);
    }
    let warnings: Vec<_> = operation.warnings.iter().map(|warning| warning.message.as_str()).collect();
    Ok(match of_operation(&operation) {
        None => Progress::Done(Completion {
            warning: (!warnings.is_empty()).then(|| warnings.join("; ")),
            ..Completion::default()
        }),
        // Google does not say how far it got, and another try could be a second reset.
        Some(Fault::Transient(failure)) if step.write == Write::Reset => {
            Progress::Failed(Fault::Unanswered(failure))
        }
        Some(fault) => Progress::Failed(without_metadata(&step.write, fault)),
    })
}

pub async fn probe(client: &Client, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
    let request_id = call.token.to_string();
    let filter = format!("clientOperationId = \"{request_id}\"");
    // The filter is unverified, and the list needs a permission of its own. A resend is safe without it.
    let operations = client.list::<Operation>(&step.operations(&client.place), Some(&filter)).await;
    let mut operations = unless_refused(operations)?.into_iter().flatten();
    if let Some(operation) = operations.find(|operation| operation.client_operation_id == request_id) {
        return Ok(Probe::Happened(Sent::Task(operation.name)));
    }
    Ok(match shows(client, step, call).await? {
        Some(true) => Probe::Happened(Sent::DONE),
        Some(false) => Probe::NotSeen,
        // It is resent under the same request id, which Google would ignore as a repeat.
        None if call.elapsed < REMEMBERED => Probe::NotSeen,
        None if step.write == Write::Reset => Probe::CannotTell(format!(
            "Google no longer remembers whether {} was reset; see its audit log",
            step.instance
        )),
        None => Probe::Replan,
    })
}

/// Whether the write's effect is there. `None` where only planning again could tell, or nothing can.
async fn shows(client: &Client, step: &Step, call: &Call<'_>) -> Result<Option<bool>, Fault> {
    let Some(path) = step.subject(&client.place) else {
        let reply = client.get(Version::V1, &client.place.instance(&step.instance)).await?;
        return match own_instance(step, reply.as_ref()) {
            Err(Fault::Permanent(_)) => Ok(Some(false)),
            fresh => Ok(step.write.shows_in(&fresh?)),
        };
    };
    let Some(found) = client.get::<Resource>(Version::V1, &path).await? else {
        return Ok(Some(!matches!(step.write, Write::Insert { .. })));
    };
    if matches!(step.write, Write::Discard { .. }) {
        return Ok(Some(!found.users.is_empty() || !found.last_attach_timestamp.is_empty()));
    }
    let is_ours = matches!(step.write, Write::Insert { .. })
        && found.labels.get(JOB_LABEL) == Some(&call.marker.to_string());
    match found.status.as_str() {
        // An insert that is going to fail shows for a while.
        status @ ("PENDING" | "PROVISIONING" | "STAGING" | "CREATING" | "UPLOADING" | "RESTORING")
            if is_ours =>
        {
            Err(busy(format!("{path} is {status}")))
        }
        status => Ok(Some(is_ours && !matches!(status, "FAILED" | "INVALID"))),
    }
}

/// The step's instance, if it is at rest. No write takes a precondition on the id, so it is checked here.
fn own_instance(step: &Step, reply: Option<&Value>) -> Result<Instance, Fault> {
    let lost = |code, how| {
        Err(Failure::new(code, format_args!("{} was {how} while the job was under way", step.instance))
            .into())
    };
    match reply.map(parse::<Instance>) {
        None => lost(Code::NotFound, "deleted"),
        Some(found) if step.id.as_ref().is_some_and(|id| found.id != *id) => {
            lost(Code::PreconditionFailed, "replaced by another instance")
        }
        Some(found) => found.in_transit().map_or(Ok(found), |reason| Err(busy(reason))),
    }
}

fn busy(reason: String) -> Fault {
    Fault::Busy(Failure::new(Code::Busy, reason), None)
}
