//! One write: journaled before it is sent, and followed until its fate is known.

use std::time::Duration;

use uuid::Uuid;
use vmjobs_schemas::{Code, Failure, Status};

use super::{Halt, LONGEST_PAUSE, Run, between, poll_interval};
use crate::{
    decide,
    driver::{Call, Completion, Fault, Prepared, Probe, Progress, Sent},
    record::{Entry, Intent},
};

impl<'a> Run<'a> {
    /// Sends the first step of the plan.
    pub(super) async fn send(&mut self) -> Result<(), Halt> {
        let (call, mut step) = (self.call(), self.current().step.clone());
        let prepared = self.platform.prepare(&mut step, &call).await.map_err(|fault| self.blame(fault));
        if !matches!(prepared, Ok(Prepared::Needed)) && !self.lock().await? {
            return Ok(());
        }
        if prepared? == Prepared::Skip {
            // A VM that is off when its stop is to be sent again has obeyed the first one.
            let skipped = !(self.record.resending && self.current().op.stops());
            let entry = self.leave_step();
            self.record.complete(Entry { skipped, ..entry });
            self.view = None;
            return Ok(());
        }
        self.record.todo[0].step = step;

        self.journal.may_send()?;
        self.record.intent =
            Some(Intent { sent: self.journal.now(), task: None, settled: None, unanswered: None });
        if !self.lock_and_save_intent().await? {
            return Ok(());
        }

        // The save took time and may have brought an order. Only we know that nothing was sent.
        let intent = self.record.intent.take();
        if self.obey() {
            return Ok(self.save().await?);
        }
        tracing::info!(step = self.current().summary, "sending");
        if let Err(interrupted) = self.journal.may_send() {
            self.save().await?;
            return Err(interrupted.into());
        }
        self.record.intent = intent;
        self.view = None;
        match self.platform.send(&self.current().step, &call).await {
            Ok(sent) => self.accept(sent).await,
            Err(Fault::Unanswered(failure)) => {
                self.intent().unanswered = Some(failure);
                Ok(())
            }
            Err(refusal) => {
                if let Fault::Permanent(failure) = &refusal {
                    self.record.intent = None;
                    self.rule_out_own_credential(failure).await.map_err(Halt::Next)?;
                    self.record.touched = true;
                }
                self.close(refusal).await
            }
        }
    }

    /// Asks once about the write in flight, and acts on the answer.
    pub(super) async fn follow(&mut self) -> Result<(), Halt> {
        self.view = None;
        match self.intent().task.clone() {
            Some(task) => self.poll(&task).await,
            None => self.probe().await,
        }
    }

    async fn poll(&mut self, task: &str) -> Result<(), Halt> {
        let call = self.call();
        match self.platform.poll(&self.current().step, task, &call).await {
            Ok(Progress::Done(completion)) => self.complete(completion).await,
            Ok(Progress::Running) => self.keep_waiting(poll_interval(call.elapsed), "is still running").await,
            Ok(Progress::Failed(Fault::Unanswered(failure))) | Err(Fault::Permanent(failure)) => {
                self.rule_out_own_credential(&failure).await.map_err(Halt::Next)?;
                self.doubt(failure).await
            }
            Ok(Progress::Failed(fault)) => {
                let entry = self.note_unfinished_write();
                // What it has left behind is this job's to finish, should it be retried.
                if entry.creates && matches!(&fault, Fault::Permanent(why) if why.code != Code::AlreadyExists)
                {
                    self.record.claim_vm(&entry);
                }
                // It did not happen, and is kept only so that its remains are removed.
                if entry.undo.is_some() && matches!(fault, Fault::Permanent(_)) {
                    self.record.done.push(Entry { skipped: true, discredited: true, ..entry });
                }
                // A platform that knows the old token would answer with the same failed task.
                self.record.token = Uuid::new_v4();
                self.close(fault).await
            }
            Err(fault) => self.ask_again(fault).await,
        }
    }

    async fn probe(&mut self) -> Result<(), Halt> {
        let asked = self.journal.now();
        let settled = match self.intent().settled {
            Some(settled) => settled,
            None => {
                // Counted from now, since nobody knows how late a dead worker sent it.
                let settled = asked + self.policy.settle;
                self.intent().settled = Some(settled);
                tracing::warn!(step = self.current().summary, "no answer; finding out what happened");
                self.save().await?;
                settled
            }
        };
        // Only a question asked after the request could last have arrived gets a final "no".
        let is_final = asked >= settled;
        match self.platform.probe(&self.current().step, &self.call()).await {
            Ok(Probe::Happened(sent)) => self.accept(sent).await,
            Ok(Probe::Replan) => {
                self.record.touched = true;
                self.close(Fault::Stale(Failure::new(
                    Code::Busy,
                    "the VM changed while a write was unanswered",
                )))
                .await
            }
            Ok(Probe::NotSeen) if is_final => {
                tracing::info!(step = self.current().summary, "the request never arrived");
                (self.record.resending, self.verified) = (true, false);
                // A guest that is slow to shut down looks like one that was never asked to.
                let entry = self.current().clone();
                self.record.owe_restart(&entry);
                match self.intent().unanswered.take() {
                    Some(failure) if failure.code == Code::Intercepted => {
                        self.close(Fault::Down(failure)).await
                    }
                    Some(failure) => self.close(Fault::Transient(failure)).await,
                    None => {
                        self.record.intent = None;
                        Ok(())
                    }
                }
            }
            Ok(Probe::CannotTell(advice)) if is_final => {
                self.doubt(Failure::new(Code::Unanswered, advice)).await
            }
            Err(Fault::Permanent(failure)) if is_final => {
                self.rule_out_own_credential(&failure).await.map_err(Halt::Next)?;
                self.doubt(failure).await
            }
            Ok(Probe::NotSeen | Probe::CannotTell(_)) | Err(Fault::Permanent(_)) => {
                let left = between(self.journal.now(), settled);
                let waited = self.policy.settle.saturating_sub(left);
                Ok(self.journal.sleep((waited / 2).max(poll_interval(waited)).min(left)).await?)
            }
            Err(fault) => self.ask_again(fault).await,
        }
    }

    /// Failing to ask uses no attempt: the job cannot end while its write is unaccounted for.
    async fn ask_again(&mut self, fault: Fault) -> Result<(), Halt> {
        let mut pause = poll_interval(self.call().elapsed).max(Duration::from_millis(250));
        match fault {
            Fault::Down(_) | Fault::Unanswered(_) => self.confirm_target_is_up().await.map_err(Halt::Next)?,
            Fault::Throttled(_, length) => pause = pause.max(length.min(LONGEST_PAUSE)),
            _ => {}
        }
        self.keep_waiting(pause, &format!("could not be followed ({fault})")).await
    }

    async fn keep_waiting(&mut self, pause: Duration, state: &str) -> Result<(), Halt> {
        if self.call().elapsed < self.policy.task_timeout {
            return Ok(self.journal.sleep(pause).await?);
        }
        let limit = vmjobs_schemas::Period(self.policy.task_timeout);
        self.doubt(Failure::new(Code::Timeout, format!("after {limit}, the step {state}"))).await
    }

    async fn accept(&mut self, sent: Sent) -> Result<(), Halt> {
        match sent {
            Sent::Done(completion) => self.complete(completion).await,
            Sent::Task(task) => {
                self.intent().task = Some(task);
                Ok(self.save().await?)
            }
        }
    }

    async fn complete(&mut self, completion: Completion) -> Result<(), Halt> {
        let entry = self.leave_step();
        self.record.complete(entry);
        self.record.staged.extend(completion.staged);
        self.record.warnings.extend(completion.warning);
        self.conflicts = 0;
        // After the last step of a round comes a read, and the save goes beside it.
        self.unsaved = self.record.todo.is_empty();
        if self.unsaved { Ok(()) } else { Ok(self.save().await?) }
    }

    /// The write has ended badly, and can do nothing more.
    async fn close(&mut self, fault: Fault) -> Result<(), Halt> {
        let fault = self.blame(fault);
        self.record.intent = None;
        if let Fault::Permanent(failure) = &fault {
            self.end(Status::Failed, failure.clone());
        }
        self.save().await?;
        if matches!(fault, Fault::Permanent(_)) { Ok(()) } else { Err(fault.into()) }
    }

    async fn doubt(&mut self, failure: Failure) -> Result<(), Halt> {
        let failure = self.blame(Fault::Unanswered(failure)).failure().clone();
        let entry = self.note_unfinished_write();
        self.record.doubtful.get_or_insert(Box::new(entry));
        self.record.intent = None;
        self.end(Status::InDoubt, failure);
        Ok(self.save().await?)
    }

    fn leave_step(&mut self) -> Entry {
        let record = &mut self.record;
        (record.intent, record.resending, record.token) = (None, false, Uuid::new_v4());
        record.todo.pop_front().expect("a step is under way")
    }

    fn note_unfinished_write(&mut self) -> Entry {
        let entry = self.current().clone();
        self.record.note_unfinished_write(&entry);
        entry
    }

    fn blame(&self, mut fault: Fault) -> Fault {
        let failure = fault.failure_mut();
        failure.step = Some(self.current().summary.clone());
        failure.task = failure.task.take().or_else(|| self.record.intent.as_ref()?.task.clone());
        fault
    }

    fn current(&self) -> &Entry {
        self.record.todo.front().expect("a step is under way")
    }

    fn intent(&mut self) -> &mut Intent {
        self.record.intent.as_mut().expect("a write is in flight")
    }

    fn call(&self) -> Call<'a> {
        let elapsed = self.record.intent.as_ref().map(|intent| self.since(intent.sent));
        decide::call(self.job, &self.record, elapsed.unwrap_or_default())
    }
}
