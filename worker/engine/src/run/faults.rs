//! What a fault means for a job, given that no write is unaccounted for.

use std::time::Duration;

use vmjobs_schemas::{Code, Failure, Status};

use super::{LONGEST_PAUSE, Next, Run, poll_interval};
use crate::driver::{Fault, OpKind};

const MOST_CONFLICTS: u32 = 20;
const SOONEST_PAST_A_PROXY: Duration = Duration::from_millis(500);
const SOONEST_WHEN_THROTTLED: Duration = Duration::from_secs(1);
/// How long a VM that the job has stopped stays off for a change that the platform keeps putting off.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

impl Run<'_> {
    pub(super) async fn absorb(&mut self, fault: Fault) -> Result<(), Next> {
        let (failure, throttle) = match fault {
            Fault::Permanent(failure) => {
                self.rule_out_own_credential(&failure).await?;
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
                if matches!(failure.code, Code::Intercepted | Code::Unauthorized) {
                    return self.wait_to_get_through(failure).await;
                }
                (failure, None)
            }
            Fault::Transient(failure) => (failure, None),
            Fault::Throttled(failure, length) if self.record.owes_start() => {
                return self.wait_with_vm_off(failure, length).await;
            }
            Fault::Throttled(failure, length) => {
                // A proxy's limit is kept to like the platform's, and does not count against `max_attempts`.
                self.record.attempts_before += u32::from(failure.code == Code::Intercepted);
                (failure, Some(length))
            }
        };
        if self.record.attempt() - self.record.attempts_before >= self.policy.max_attempts {
            self.end(Status::Failed, failure);
            return Ok(());
        }
        self.record.failed_attempts += 1;
        self.save().await?;
        Err(Next::Retry { failure, attempts: self.record.failed_attempts, throttle })
    }

    /// The platform is up, and has not had its say on the job. So only a deadline or an operator ends this wait.
    async fn wait_to_get_through(&mut self, failure: Failure) -> Result<(), Next> {
        self.save().await?;
        let delay = poll_interval(self.since(self.record.started)).max(SOONEST_PAST_A_PROXY);
        Err(Next::Wait { reason: failure.message, delay })
    }

    /// Asks again soon, whatever the platform wants, and uses no attempts. The change is given up long before the start.
    async fn wait_with_vm_off(&mut self, failure: Failure, wanted: Duration) -> Result<(), Next> {
        let is_only_start_left = self.is_starting_again() || self.record.ending().is_some();
        let limit = self.policy.task_timeout;
        let limit = if is_only_start_left { limit } else { limit.min(LONGEST_OUTAGE) };
        self.wait(failure, limit, Some(wanted.clamp(SOONEST_WHEN_THROTTLED, LONGEST_PAUSE))).await
    }

    /// The next read will plan anew. A start that is owed needs no plan.
    pub(super) fn discard_plan(&mut self) {
        self.record.token = uuid::Uuid::new_v4();
        self.record.todo.retain(|entry| entry.op == OpKind::StartAgain);
    }

    /// A credential that may not even ping is this worker's trouble, and another worker may finish the job.
    pub(super) async fn rule_out_own_credential(&mut self, failure: &Failure) -> Result<(), Next> {
        if failure.code == Code::PermissionDenied { self.confirm_target_is_up().await } else { Ok(()) }
    }

    /// One node that fails is the job's trouble. A failed ping is this worker's, or the target's.
    pub(super) async fn confirm_target_is_up(&mut self) -> Result<(), Next> {
        match self.platform.ping().await {
            Ok(()) | Err(Fault::Throttled(..)) => Ok(()),
            Err(fault) => {
                // That explains a write which never arrived, so sending it again uses no attempt.
                if let Some(intent) = &mut self.record.intent {
                    intent.unanswered = None;
                }
                self.save().await?;
                Err(Next::TargetDown(fault.failure().clone()))
            }
        }
    }
}
