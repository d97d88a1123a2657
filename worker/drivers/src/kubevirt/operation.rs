//! How a migration, snapshot, restore or clone is going. Most of those that cannot succeed never say that they
//! have failed: they stall, and the reason is in a condition, or in an object that they have made.

use vmjobs_engine::Fault;

use super::api::{CLONE, MIGRATION, RESTORE, SNAPSHOT, if_available};
use super::model::{Condition, Operation, OperationStatus, Trouble, given};
use crate::kube::{Client, Kind};

/// An operation's object, and what that says.
#[derive(Clone)]
pub struct Followed {
    pub object: Operation,
    pub course: Course,
    /// The claims that its restore makes.
    pub claims: Vec<String>,
}

#[derive(Clone)]
pub enum Course {
    Running,
    Stalled(Trouble),
    Failed(String),
    Succeeded,
}

/// For the job's own operation.
pub async fn follow(client: &Client, kind: &Kind, name: &str) -> Result<Option<Followed>, Fault> {
    let Some(object) = client.get_as(kind, name).await? else { return Ok(None) };
    let mut found = Followed::own(kind, object);
    if *kind == CLONE && !matches!(found.course, Course::Succeeded) {
        follow_parts(client, &mut found).await?;
    }
    Ok(Some(found))
}

/// A clone makes a snapshot, and then a restore. If either is not admitted, its status only goes on lacking the name.
async fn follow_parts(client: &Client, clone: &mut Followed) -> Result<(), Fault> {
    let part = async |kind: &Kind, name: &str| {
        let found = if_available(client.get_as::<Operation>(kind, name).await)?;
        Ok::<_, Fault>(found.map(|it| Followed::own(kind, it)))
    };
    let unmade = |part: &str, since| {
        let why = format!(
            "KubeVirt has not created its {part}, which a webhook or a quota may refuse; see the log of virt-controller"
        );
        Course::Stalled(Trouble { why, since })
    };
    let status = &clone.object.status;
    let course = if !status.restore.is_empty() {
        let Some(restore) = part(&RESTORE, &status.restore).await? else { return Ok(()) };
        clone.claims = restore.claims;
        restore.course
    } else if !status.snapshot.is_empty() {
        let Some(snapshot) = part(&SNAPSHOT, &status.snapshot).await? else { return Ok(()) };
        let ready = snapshot.object.status.conditions.holding("Ready").and_then(Condition::since);
        match snapshot.course {
            Course::Succeeded => unmade("restore", ready),
            course => course,
        }
    } else {
        match status.phase.as_str() {
            "SnapshotInProgress" => unmade("snapshot", None),
            "RestoreInProgress" => unmade("restore", None),
            _ => Course::Running,
        }
    };
    if matches!((&clone.course, &course), (Course::Running, Course::Stalled(_) | Course::Failed(_))) {
        clone.course = course;
    }
    Ok(())
}

impl Followed {
    pub fn of(kind: &Kind, object: Operation) -> Self {
        let claims = object.status.restored.iter().map(|volume| volume.claim.clone()).collect();
        Self { course: course(kind, &object.status), object, claims }
    }

    /// A claim that will never be bound looks like one that is being filled. A job waits for those of its own restore
    /// only as long as for any trouble, and does not judge another's.
    pub fn own(kind: &Kind, object: Operation) -> Self {
        let mut own = Self::of(kind, object);
        let waiting =
            own.object.status.conditions.failing("Ready").filter(|it| it.reason == "Waiting for new PVCs");
        if let (Course::Running, Some(waiting)) = (&own.course, waiting) {
            let why = format!("a claim is still Pending, among {}; see its events", own.claims.join(", "));
            own.course = Course::Stalled(Trouble { why, since: waiting.since() });
        }
        own
    }

    /// Of a restore, or of the one that a clone goes by way of.
    pub fn restore_name(&self) -> &str {
        let part = &self.object.status.restore;
        if part.is_empty() { self.name() } else { part }
    }

    pub fn name(&self) -> &str {
        &self.object.metadata.name
    }

    /// Why a job gives it up.
    pub fn complaint(&self, kind: &Kind) -> String {
        let (kind, name) = (&kind.name, self.name());
        match &self.course {
            Course::Failed(why) => format!("{kind} {name} failed: {why}"),
            Course::Stalled(trouble) => format!("{kind} {name} cannot go on: {}", trouble.why),
            Course::Running | Course::Succeeded => format!("{kind} {name} has not ended"),
        }
    }
}

fn course(kind: &Kind, status: &OperationStatus) -> Course {
    if status.complete || (status.phase == "Succeeded" && status.ready_to_use != Some(false)) {
        return Course::Succeeded;
    }
    let (conditions, error) = (&status.conditions, given(&status.error.message));
    let (failure, unready) = (conditions.holding("Failure"), conditions.failing("Ready"));
    if status.phase == "Failed" || failure.is_some() {
        let reason = error
            .or_else(|| given(&status.migration.failure_reason))
            .or_else(|| failure.or(unready)?.explanation());
        // A migration that never began has its reason only in an event.
        let unsaid = if *kind == MIGRATION {
            "no node took the VM; see its events"
        } else {
            "KubeVirt gave no reason"
        };
        return Course::Failed(reason.unwrap_or_else(|| unsaid.to_owned()));
    }
    let trouble = if *kind == SNAPSHOT {
        error.map(|why| Trouble { why, since: status.error.time.parse().ok() })
    } else {
        let stalled = conditions.failing("Progressing").map(|progressing| unready.unwrap_or(progressing));
        stalled.or(conditions.holding("migrationRejectedByResourceQuota")).map(Trouble::from)
    };
    trouble.map_or(Course::Running, Course::Stalled)
}
