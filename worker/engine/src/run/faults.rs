//! What a fault means for a job, given that no write is unaccounted for.

use std::time::Duration;

use vmjobs_schemas::Status;

use super::{Next, Run};
use crate::driver::{Fault, OpKind};

const MOST_CONFLICTS: u32 = 20;

impl Run<'_> {
    pub(super) async fn absorb(&mut self, fault: Fault) -> Result<(), Next> {
        let (failure, throttle) = match fault {
            Fault::Permanent(failure) => {
                self.end(Status::Failed, failure);
                return Ok(());
            }
            _ if self.obey() => return Ok(()),
            Fault::Busy(failure, delay) => return self.wait(failure, self.policy.task_timeout, delay).await,
            Fault::Stale(_) if self.conflicts < MOST_CONFLICTS => {
                self.conflicts += 1;
                self.discard_plan();
                // Random, or jobs that share an object would collide again in step.
                let pause = fastrand::u64(..20 * u64::from(self.conflicts));
                return Ok(self.journal.sleep(Duration::from_millis(pause)).await?);
            }
            Fault::Stale(failure) => {
                self.discard_plan();
                (failure, None)
            }
            Fault::Down(failure) | Fault::Unanswered(failure) => {
                self.confirm_target_is_up().await?;
                (failure, None)
            }
            Fault::Transient(failure) => (failure, None),
            Fault::Throttled(failure, length) => (failure, Some(length)),
        };
        if self.record.attempt() - self.record.attempts_before >= self.policy.max_attempts {
            self.end(Status::Failed, failure);
            return Ok(());
        }
        self.record.failed_attempts += 1;
        self.save().await?;
        Err(Next::Retry { failure, attempts: self.record.failed_attempts, throttle })
    }

    /// The next read will plan anew. A start that is owed needs no plan.
    pub(super) fn discard_plan(&mut self) {
        self.record.token = uuid::Uuid::new_v4();
        self.record.todo.retain(|entry| entry.op == OpKind::StartAgain);
    }

    /// One node or one route that fails is the job's trouble. Only a failed ping is the target's.
    pub(super) async fn confirm_target_is_up(&mut self) -> Result<(), Next> {
        match self.platform.ping().await {
            Ok(()) | Err(Fault::Throttled(..)) => Ok(()),
            Err(fault) => {
                self.save().await?;
                Err(Next::TargetDown(fault.failure().clone()))
            }
        }
    }
}
