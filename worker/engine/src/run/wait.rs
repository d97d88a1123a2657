//! Waiting with no slot and no attempt used: for `wait_for`, for a VM that is busy, or for a maintenance window.

use std::time::Duration;

use vmjobs_schemas::{Action, Code, Failure, Period, Power, Status, WaitFor};

use super::{Halt, Next, Run, poll_interval};
use crate::{
    driver::{Readiness, View},
    record::Setback,
};

const DEFAULT_WAIT_FOR: Duration = Duration::from_secs(15 * 60);
const DEFAULT_WAIT_FOR_AGENT: Duration = Duration::from_secs(60);
/// Long enough for a platform that retries to have had another try.
const LONGEST_SETBACK: Duration = Duration::from_secs(5 * 60);
/// Each look costs a claim as well as a read.
const SHORTEST_DELAY: Duration = Duration::from_millis(200);
/// The windows may be set anew at any time.
const WINDOW_DELAY: Duration = Duration::from_secs(60);

impl Run<'_> {
    /// The last phase of a job that succeeds.
    pub(super) async fn await_condition(&mut self) -> Result<(), Halt> {
        if self.view.is_none() {
            self.read(&[]).await?;
        }
        let view = self.view.as_ref().and_then(Option::as_deref);
        let Some((condition, reason)) = self.unmet_condition(view)? else {
            let is_well = self.record.check.is_none() || Box::pin(self.check_after()).await?;
            return if is_well { Err(self.finish().await?.into()) } else { Ok(()) };
        };
        if let Some(&Readiness::Failing { progress, .. }) = view.map(|view| &view.readiness) {
            let earlier = self.record.setback.filter(|setback| setback.progress == progress);
            let since = earlier.map_or(self.journal.now(), |setback| setback.since);
            self.record.setback = Some(Setback { since, progress });
            if self.since(since) >= LONGEST_SETBACK {
                let message =
                    format!("wait_for: {condition}: failing for {}: {reason}", Period(LONGEST_SETBACK));
                return Err(Failure::new(Code::TaskFailed, message).into());
            }
        }
        let limit = self.job.params.timeout.map_or(DEFAULT_WAIT_FOR, |timeout| timeout.0);
        let failure = Failure::new(Code::Timeout, format_args!("wait_for: {condition}: {reason}"));
        Ok(self.wait(failure, limit.min(self.policy.task_timeout), None).await?)
    }

    fn unmet_condition(&self, view: Option<&View>) -> Result<Option<(WaitFor, String)>, Failure> {
        let Some(condition) = self.job.params.wait_for else { return Ok(None) };
        let Some(view) = view else {
            let vanished = Failure::new(Code::NotFound, "it vanished while the job waited");
            return if self.job.action == Action::Delete { Ok(None) } else { Err(vanished) };
        };
        let reason = match (condition, &view.readiness) {
            // Some platforms keep the address of a VM that is off.
            (WaitFor::Address, _) if view.is_in_use() && !view.resource.addresses.is_empty() => {
                return Ok(None);
            }
            (_, Readiness::Failed(failure)) => return Err(failure.clone()),
            (_, Readiness::Pending(reason) | Readiness::Failing { reason, .. }) => reason,
            (WaitFor::Address, Readiness::Ready) => "the guest has reported none",
            (WaitFor::Ready, Readiness::Ready) => return Ok(None),
            (_, Readiness::Ready) => return Err(Failure::unsupported("params.wait_for", condition)),
        };
        Ok(Some((condition, reason.to_owned())))
    }

    /// Why a `set_password` waits. Its guest may have only just been started.
    pub(super) fn awaited_agent(&self, view: &View) -> Option<String> {
        let limit = self.job.params.timeout.map_or(DEFAULT_WAIT_FOR_AGENT, |timeout| timeout.0);
        let is_silent = view.agent == Some(false) && view.resource.power == Some(Power::Running);
        (self.job.action == Action::SetPassword && is_silent && self.since(self.record.started) < limit)
            .then(|| "the guest agent does not answer yet".into())
    }

    /// The next window may be a week away, so no timeout applies.
    pub(super) async fn await_window(&mut self) -> Result<(), Next> {
        if self.obey() {
            return Ok(());
        }
        // The VM is up, or nothing could interrupt it. A start that was still owed would keep the job's slot.
        (self.record.restart, self.record.waiting_since) = (None, None);
        self.save().await?;
        let reason = "its next step interrupts the VM, and waits for a maintenance window".into();
        Err(Next::Wait { reason, delay: WINDOW_DELAY })
    }

    /// Gives the job back to its host for a while, or ends it with `reason` once it has waited for `limit`.
    pub(super) async fn wait(
        &mut self,
        mut reason: Failure,
        limit: Duration,
        delay: Option<Duration>,
    ) -> Result<(), Next> {
        if self.obey() {
            return Ok(());
        }
        let since = *self.record.waiting_since.get_or_insert(self.journal.now());
        let waited = self.since(since);
        if waited >= limit {
            reason.message = format!("{}; gave up after {}", reason.message, Period(limit));
            self.end(Status::Failed, reason);
            return Ok(());
        }
        self.save().await?;
        let delay = delay.unwrap_or_else(|| poll_interval(waited)).max(SHORTEST_DELAY).min(limit - waited);
        Err(Next::Wait { reason: reason.message, delay })
    }
}
