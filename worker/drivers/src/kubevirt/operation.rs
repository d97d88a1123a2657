//! How a migration, snapshot, restore or clone is going. Most of those that cannot succeed never say that they
//! have failed: they stall, and the reason is in a condition, or in an object that they have made.

use vmjobs_engine::Fault;

use super::api::{CLONE, MIGRATION, RESTORE, SNAPSHOT};
use super::model::{Operation, OperationStatus, Trouble, given};
use super::read::if_available;
use crate::kube::{Client, Kind};

/// An operation's object, and what that says.
#[derive(Clone)]
pub struct Followed {
    pub object: Operation,
    pub course: Course,
}

#[derive(Clone)]
pub enum Course {
    Running,
    Stalled(Trouble),
    Failed(String),
    Succeeded,
}

pub async fn follow(client: &Client, kind: &Kind, name: &str) -> Result<Option<Followed>, Fault> {
    let Some(object) = client.get_as(kind, name).await? else { return Ok(None) };
    let mut found = Followed::of(kind, object);
    if *kind == CLONE && matches!(found.course, Course::Running) {
        let status = &found.object.status;
        let (kind, name) =
            if status.restore.is_empty() { (SNAPSHOT, &status.snapshot) } else { (RESTORE, &status.restore) };
        let part = if_available(client.get_as::<Operation>(&kind, name).await)?;
        if let Some(course @ (Course::Stalled(_) | Course::Failed(_))) =
            part.map(|it| course(&kind, &it.status))
        {
            found.course = course;
        }
    }
    Ok(Some(found))
}

impl Followed {
    pub fn of(kind: &Kind, object: Operation) -> Self {
        Self { course: course(kind, &object.status), object }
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
