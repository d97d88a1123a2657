//! Sending a write, and following its operation to the end.

use std::time::Duration;

use serde_json::Value;
use vmjobs_engine::{Call, Completion, Fault, Prepared, Probe, Progress, Sent};
use vmjobs_schemas::{Code, Failure, Power, Sensitive};

use super::{
    Gce, errors,
    instance::{JOB_LABEL, items, power, text},
    place::path_of,
    steps::{Collection, Edit, Step, Write},
    version::Version,
};
use crate::common::Kind;

/// Google keeps an operation, and presumably its request id, for at least an hour. This leaves a margin.
const REMEMBERED: Duration = Duration::from_secs(45 * 60);
/// A new operation may not be found at first.
const VISIBLE_WITHIN: Duration = Duration::from_secs(120);

impl Gce {
    pub(super) async fn prepare_step(&self, step: &mut Step, call: &Call<'_>) -> Result<Prepared, Fault> {
        // Never skipped, or the job would not know the instance for its own.
        if matches!(step.write, Write::Insert { collection: Collection::Instances, .. }) {
            return self.client.log_in().await.map(|()| Prepared::Needed);
        }
        if step.subject(&self.place).is_some() {
            return Ok(if self.shows(step, call).await? == Some(true) {
                Prepared::Skip
            } else {
                Prepared::Needed
            });
        }
        let fresh = self.own_instance(
            step,
            self.settled(step.api.version, &self.place.instance(&step.instance)).await?,
        )?;
        if step.write.shows_in(&fresh) == Some(true) {
            return Ok(Prepared::Skip);
        }
        if let Write::Edit { edit, body } = &mut step.write {
            // Were it running again, Google would restart it. Should it start after this, the fingerprint fails.
            if edit.needs_it_stopped() && power(&fresh) != Power::Stopped {
                return Err(Failure::new(
                    Code::InvalidState,
                    format_args!("{} was started while the job had it stopped", step.instance),
                )
                .into());
            }
            body.get_or_insert_with(|| edit.body(&fresh));
        }
        Ok(Prepared::Needed)
    }

    /// No write takes a precondition on the id, so it is checked just before.
    fn own_instance(&self, step: &Step, found: Option<Value>) -> Result<Value, Failure> {
        let name = &step.instance;
        match found {
            Some(raw) if step.id.as_ref().is_none_or(|id| raw["id"] == *id) => Ok(raw),
            Some(_) => Err(Failure::new(
                Code::PreconditionFailed,
                format_args!("{name} was replaced by another instance while the job was under way"),
            )),
            None => Err(Failure::new(
                Code::NotFound,
                format_args!("{name} was deleted while the job was under way"),
            )),
        }
    }

    pub(super) async fn send_step(&self, step: &Step, call: &Call<'_>) -> Result<Sent, Fault> {
        let request_id = call.token.to_string();
        let mut wire = step.request(&self.place);
        wire.query.push(("requestId", &request_id));
        let operation = match self.client.call(Kind::Write, step.api.version, &wire).await {
            Ok(operation) => operation,
            // The name may have been taken by this job's own earlier attempt.
            Err(Fault::Permanent(failure)) if failure.code == Code::AlreadyExists => {
                return if self.shows(step, call).await? == Some(true) {
                    Ok(Sent::DONE)
                } else {
                    Err(failure.into())
                };
            }
            Err(fault) => return Err(self.without_metadata(step, fault)),
        };
        match operation["name"].as_str() {
            Some(name) => Ok(Sent::Task(name.into())),
            None => {
                Err(Fault::Unanswered(Failure::new(Code::PlatformError, "the reply is not an operation")))
            }
        }
    }

    /// A failed poll says nothing about the operation, so it is an `Err`, and the engine asks again.
    pub(super) async fn poll_step(
        &self,
        step: &Step,
        name: &str,
        call: &Call<'_>,
    ) -> Result<Progress, Fault> {
        let path = format!("{}/{name}", step.operations(&self.place));
        let operation = match self.client.get(step.api.version, &path).await {
            Err(Fault::Permanent(failure)) if failure.code == Code::NotFound => None,
            other => other?,
        };
        let Some(operation) = operation else {
            if call.elapsed < VISIBLE_WITHIN {
                return Ok(Progress::Running);
            }
            let gone = |code| Failure::new(code, format_args!("Google no longer has the operation {name}"));
            return Ok(match self.shows(step, call).await? {
                Some(true) => Progress::DONE,
                Some(false) => Progress::Failed(Fault::Transient(gone(Code::TaskFailed))),
                None if step.write == Write::Reset => {
                    Progress::Failed(Fault::Unanswered(gone(Code::Unanswered)))
                }
                None => Progress::Failed(Fault::Stale(gone(Code::TaskFailed))),
            });
        };
        if operation["status"] != "DONE" {
            return Ok(Progress::Running);
        }
        let warnings: Vec<_> =
            items(&operation["warnings"]).iter().map(|warning| text(warning, "message")).collect();
        Ok(match errors::of_operation(&operation) {
            None => Progress::Done(Completion {
                warning: (!warnings.is_empty()).then(|| warnings.join("; ")),
                ..Completion::default()
            }),
            // Google does not say how far it got, and another try could be a second reset.
            Some(Fault::Transient(failure))
                if step.write == Write::Reset && failure.code == Code::TaskFailed =>
            {
                Progress::Failed(Fault::Unanswered(failure))
            }
            Some(fault) => Progress::Failed(self.without_metadata(step, fault)),
        })
    }

    pub(super) async fn probe_step(&self, step: &Step, call: &Call<'_>) -> Result<Probe, Fault> {
        let request_id = call.token.to_string();
        let filter = format!("clientOperationId = \"{request_id}\"");
        let operations =
            match self.client.list(Version::V1, &step.operations(&self.place), Some(&filter)).await {
                // The filter is unverified, and the list needs a permission of its own. A resend is safe without it.
                Err(Fault::Permanent(_)) => Vec::new(),
                other => other?,
            };
        if let Some(operation) =
            operations.iter().find(|operation| operation["clientOperationId"] == request_id)
        {
            return Ok(Probe::Happened(Sent::Task(text(operation, "name").into())));
        }
        Ok(match self.shows(step, call).await? {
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
    async fn shows(&self, step: &Step, call: &Call<'_>) -> Result<Option<bool>, Fault> {
        let Some(path) = step.subject(&self.place) else {
            let found = self.settled(Version::V1, &self.place.instance(&step.instance)).await?;
            return Ok(self
                .own_instance(step, found)
                .map_or(Some(false), |fresh| step.write.shows_in(&fresh)));
        };
        let Some(found) = self.client.get(Version::V1, &path).await? else {
            return Ok(Some(matches!(step.write, Write::Delete { .. })));
        };
        let ours = matches!(step.write, Write::Insert { .. })
            && found["labels"][JOB_LABEL] == call.marker.to_string();
        match text(&found, "status") {
            // An insert that is going to fail shows for a while.
            status @ ("PENDING" | "PROVISIONING" | "STAGING" | "CREATING" | "UPLOADING" | "RESTORING")
                if ours =>
            {
                Err(Fault::Transient(Failure::new(Code::Busy, format_args!("{path} is {status}"))))
            }
            status => Ok(Some(ours && !matches!(status, "FAILED" | "INVALID"))),
        }
    }

    /// Google's errors quote what they were sent.
    fn without_metadata(&self, step: &Step, mut fault: Fault) -> Fault {
        const LONGEST_MESSAGE: usize = 4096;
        let body = step.request(&self.place).body.unwrap_or_default();
        let own = matches!(step.write, Write::Edit { edit: Edit::Metadata(_), .. });
        let values = items(if own { &body["items"] } else { &body["metadata"]["items"] })
            .iter()
            .map(|item| text(item, "value"))
            .chain(texts_within(&body["partnerMetadata"]));
        // Shorter ones are words such as `true`, and hiding those would garble the message.
        let secrets: Vec<_> =
            values.flat_map(str::lines).map(str::trim).filter(|line| line.len() >= 6).collect();
        let message = &mut fault.failure_mut().message;
        // Cut first, to bound the work, but not inside a secret, whose start would then go unrecognised.
        if message.len() > LONGEST_MESSAGE {
            let cut = message.floor_char_boundary(LONGEST_MESSAGE);
            let straddles = |start: &usize| {
                message.get(*start..).is_some_and(|rest| {
                    secrets.iter().any(|secret| secret.len() > cut - start && rest.starts_with(secret))
                })
            };
            message.truncate((0..cut).find(straddles).unwrap_or(cut));
        }
        for secret in secrets {
            *message = message.replace(secret, Sensitive::HIDDEN);
        }
        fault
    }
}

fn texts_within(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(fields) => fields.values().flat_map(texts_within).collect(),
        Value::Array(items) => items.iter().flat_map(texts_within).collect(),
        other => other.as_str().into_iter().collect(),
    }
}

impl Write {
    fn shows_in(&self, instance: &Value) -> Option<bool> {
        let has_disk = |source: &str| {
            items(&instance["disks"]).iter().any(|disk| path_of(text(disk, "source")) == source)
        };
        Some(match self {
            Self::Start | Self::Resume => power(instance) == Power::Running,
            Self::Stop { .. } => power(instance) == Power::Stopped,
            Self::Suspend { .. } => power(instance) == Power::Paused,
            Self::AttachDisk { attachment } => has_disk(text(attachment, "source")),
            // By its source, since another disk may have taken the device's name.
            Self::DetachDisk { source, .. } => !has_disk(source),
            Self::Edit { edit: Edit::SwapDisks(disks), .. } => {
                disks.iter().all(|disk| has_disk(text(disk, "source")))
            }
            _ => return None,
        })
    }
}
