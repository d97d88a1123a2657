//! What to publish once Redis has ruled on a job: an earlier result, or a rejection.

use serde::{Deserialize, Serialize};
use vmjobs_schemas::{Code, EventData, Failure, Job, Party, Status};

use crate::{
    publish::{Outgoing, Turn, as_replay},
    store::{Admission, Head, Incoming, Millis, Origin},
    telemetry::{Ending, Metrics},
};

/// What the admitting worker tells the worker that relayed a job. The two may be of different releases, so this
/// is a wire format.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    Admitted,
    /// The same job had been submitted before.
    Known,
    Refused {
        failure: Failure,
        /// For a key conflict, the dotted paths in which the jobs differ.
        #[serde(default)]
        differences: Vec<String>,
    },
}

pub fn receipt(job: &Job, admission: &Admission) -> Receipt {
    match admission {
        Admission::Admitted | Admission::Lost => Receipt::Admitted,
        Admission::Duplicate | Admission::Replay(_) => Receipt::Known,
        Admission::Conflict(first) => {
            let differences = differences(job, first);
            Receipt::Refused { failure: key_conflict(&differences), differences }
        }
        Admission::Refused(failure) => Receipt::Refused { failure: failure.clone(), differences: Vec::new() },
    }
}

/// Adds to `outgoing` whatever, beside the held copies, must be confirmed before the job's message is acknowledged.
pub fn answer(metrics: &Metrics, incoming: Incoming, admission: Admission, outgoing: &mut Outgoing<'_>) {
    let Incoming { job, head, origin, published, lost, .. } = incoming;
    if !lost && matches!(admission, Admission::Duplicate | Admission::Replay(_)) {
        metrics.duplicate(&head.target);
    }
    let (status, failure) = match admission {
        Admission::Admitted | Admission::Duplicate | Admission::Lost => return,
        Admission::Replay(notice) => {
            let Some((result, job)) = notice.event().map(as_replay).zip(notice.result()) else { return };
            outgoing.event(&result);
            return origin.reply.iter().for_each(|reply| outgoing.reply(&result, reply, Turn::of(job)));
        }
        // Its key has gone to another job since Redis forgot it, and that job's record stays.
        Admission::Conflict(_) if lost => (Status::InDoubt, Incoming::state_lost()),
        Admission::Conflict(first) => (Status::Rejected, key_conflict(&differences(&job, &first))),
        Admission::Refused(failure) => (Status::Rejected, failure),
    };
    let lacks_rights = failure.code == Code::Forbidden;
    end_unrecorded(metrics, head, (&origin, published), (status, failure), lacks_rights, outgoing);
}

fn differences(job: &Job, first: &str) -> Vec<String> {
    if first.is_empty() {
        return Vec::new();
    }
    // A client is told nothing about a job on another target.
    let Some(first) = Job::from_json(first.as_bytes()).ok().filter(|first| first.target == job.target) else {
        return vec!["target".into()];
    };
    // The first job's secrets may be gone, so secrets are named only if nothing else differs.
    let shown = |job: &Job| job.redacted().unwrap_or_else(|| job.clone());
    let mut paths = shown(job).differences(&shown(&first));
    if paths.is_empty() {
        paths = job.differences(&first);
    }
    paths.truncate(20);
    paths
}

fn key_conflict(differences: &[String]) -> Failure {
    if differences.is_empty() {
        return Failure::new(Code::KeyConflict, "the key belongs to another job");
    }
    let named = differences.join(", ");
    Failure::new(Code::KeyConflict, format_args!("the key belongs to another job, which differs in: {named}"))
}

/// A backlog fills because its clients send more than it may hold. Redis fills because it is too small.
fn fault(failure: &Failure) -> Option<Party> {
    match failure.code {
        Code::BacklogFull if *failure != Incoming::redis_full() => Some(Party::Caller),
        code => code.fault(),
    }
}

/// Gives a result to a job that has no record in Redis, and so will get none through the outbox.
///
/// Subscribers act on `metadata`, as billing does on an order's number. So that of a sender who lacks the rights
/// goes back to the sender alone.
pub fn end_unrecorded(
    metrics: &Metrics,
    head: Head,
    (origin, published): (&Origin, Option<Millis>),
    (status, failure): (Status, Failure),
    lacks_rights: bool,
    outgoing: &mut Outgoing<'_>,
) {
    tracing::warn!(key = %head.key, %status, code = %failure.code, error = failure.message, "not admitted");
    metrics.ended(&Ending {
        target: metrics.known_target(&head.target),
        action: &head.action,
        client: head.client.as_deref(),
        dry_run: head.dry_run,
        status,
        code: Some(failure.code),
        fault: fault(&failure),
        is_verdict: false,
        times: None,
    });
    let mut result = head.unrecorded_result(status, failure.into(), 0, published);
    origin.reply.iter().for_each(|reply| outgoing.unrecorded_reply(&result, reply));
    if lacks_rights && let EventData::Job(report) = &mut result.data {
        report.metadata.clear();
        report.actor = None;
    }
    outgoing.unrecorded_result(result);
}
