//! The end of a job: waiting for what it asked, reading back, and saying what happened.

use std::time::Duration;

use serde_json::Value;
use vmjobs_schemas::{Change, Code, Failure, Job, Outcome, Sensitive, Status, WaitFor};

use super::{Halt, Next, Run, poll_interval, step::between};
use crate::{Fault, Plan, Planned, Purpose, Readiness, Record, View, changes};

const DEFAULT_WAIT: Duration = Duration::from_secs(15 * 60);
const SECRET_FIELDS: [&str; 2] = ["password", "user_data"];

impl Run<'_> {
    pub(super) async fn conclude(&mut self) -> Result<Next, Halt> {
        if let Some(condition) = self.job.params.wait_for.filter(|_| self.record.ending.is_none()) {
            self.wait_for(condition).await?;
        }
        if self.view.is_none() && self.record.has_written() {
            self.read_back().await?;
        }
        Ok(finish(self.job, &self.record, self.view.take().flatten()))
    }

    async fn read_back(&mut self) -> Result<(), Halt> {
        let fault = match self.observe(Purpose::View, &[]).await {
            Err(Halt::Fault(fault)) => fault,
            observed => return observed.map(drop),
        };
        let worth_another_try = !matches!(fault, Fault::Permanent(_) | Fault::Stale(_));
        if worth_another_try && self.record.ending.is_none() && !self.is_last_attempt() {
            return Err(fault.into());
        }
        // The writes stand, whether or not they can be read.
        self.record.warnings.push(format!("the VM could not be read back: {fault}"));
        Ok(())
    }

    async fn wait_for(&mut self, condition: WaitFor) -> Result<(), Halt> {
        let limit = self.job.params.timeout.map_or(DEFAULT_WAIT, |timeout| timeout.0);
        let deadline = *self.record.wait_until.get_or_insert(self.journal.now() + limit);
        self.save().await?;
        loop {
            self.observe(Purpose::View, &[]).await?;
            let reason = match (condition, self.view.as_ref().and_then(Option::as_ref)) {
                (_, None) if self.job.action == vmjobs_schemas::Action::Delete => return Ok(()),
                (_, None) => {
                    return Err(Failure::new(Code::NotFound, "it vanished while the job waited").into());
                }
                (WaitFor::Address, Some(view)) if !view.resource.addresses.is_empty() => return Ok(()),
                (_, Some(View { readiness: Readiness::Failed(failure), .. })) => {
                    return Err(failure.clone().into());
                }
                (_, Some(View { readiness: Readiness::Pending(reason), .. })) => reason.clone(),
                (WaitFor::Address, Some(_)) => "the guest has reported none".to_owned(),
                (WaitFor::Ready, Some(_)) => return Ok(()),
                (_, Some(_)) => return Err(Failure::unsupported("params.wait_for", condition).into()),
            };
            let left = between(self.journal.now(), deadline);
            if left.is_zero() {
                let limit = vmjobs_schemas::Period(limit);
                let message = format!("wait_for: {condition} did not come within {limit}: {reason}");
                return Err(Failure::new(Code::Timeout, message).into());
            }
            if self.obey() {
                return Ok(());
            }
            self.journal.sleep(poll_interval(limit.saturating_sub(left)).min(left)).await?;
        }
    }

    /// The result of a dry run: the plan, as if it had been carried out.
    pub(super) fn forecast(&mut self, plan: Plan<Value>) -> Next {
        let view = self.view.take().flatten();
        let restart = plan.steps.iter().any(|planned| planned.restart.is_some());
        let disruptive = plan.interrupts() && view.is_some();
        let staged = view.as_ref().is_some_and(|view| view.reboot_required);
        let mut outcome = outcome(self.job, &plan.steps, &[], view);
        outcome.steps.extend(restart.then(|| "start again".to_owned()));
        outcome.disruptive = disruptive;
        outcome.reboot_required = plan.reboot_required || (staged && !disruptive);
        Next::Finish {
            status: Status::Succeeded,
            outcome: Box::new(outcome),
            attempts: self.record.attempt(),
        }
    }

    pub(super) fn without_secrets(&self, mut failure: Failure) -> Failure {
        scrub(self.job, &mut failure.message);
        failure
    }
}

/// Ends a job from its record alone, for when even asking the platform kills the worker.
pub fn give_up(job: &Job, record: Option<Record>, mut failure: Failure) -> Next {
    let mut record = record.unwrap_or_else(|| Record::new(jiff::Timestamp::now()));
    failure.step = record.step_in_flight().map(String::from);
    failure.task = record.intent.as_ref().and_then(|intent| intent.task.clone());
    let in_doubt = record.occupies_platform() || matches!(record.ending, Some((Status::InDoubt, _)));
    record.ending = Some((if in_doubt { Status::InDoubt } else { Status::Failed }, failure));
    finish(job, &record, None)
}

fn finish(job: &Job, record: &Record, view: Option<View>) -> Next {
    let attempts = record.attempt();
    let staged = view.as_ref().is_some_and(|view| view.reboot_required);
    let mut outcome = outcome(job, &record.done, &record.uncertain, view);
    outcome.reboot_required = staged || record.reboot_required;
    outcome.disruptive &= !record.created();
    outcome.resource = outcome.resource.or_else(|| record.resource.clone());
    outcome.warnings.clone_from(&record.warnings);
    let status = record.ending.as_ref().map_or(Status::Succeeded, |(status, _)| *status);
    outcome.error = record.ending.as_ref().map(|(_, failure)| failure.clone());
    let messages = outcome.error.iter_mut().map(|failure| &mut failure.message);
    messages.chain(&mut outcome.warnings).for_each(|message| scrub(job, message));
    Next::Finish { status, outcome: Box::new(outcome), attempts }
}

fn outcome(job: &Job, steps: &[Planned<Value>], uncertain: &[Change], view: Option<View>) -> Outcome {
    let mut state = view.as_ref().map(|view| view.state.to_value());
    if let Some(Value::Object(cloud_init)) = state.as_mut().and_then(|state| state.get_mut("cloud_init")) {
        cloud_init.retain(|field, _| !SECRET_FIELDS.contains(&field.as_str()));
    }
    let applied_in_part = state.as_ref().map_or(Vec::new(), |state| shown_by(state, uncertain));
    let certain = steps.iter().flat_map(|planned| &planned.changes);
    let mut changes = merged(applied_in_part.into_iter().chain(certain));
    changes.iter_mut().for_each(|change| hide_secret(job, change));
    Outcome {
        changed: !steps.is_empty() || !changes.is_empty(),
        disruptive: steps.iter().any(|planned| planned.interrupts),
        changes,
        steps: steps.iter().map(|planned| planned.summary.clone()).collect(),
        resource: view.map(|view| view.resource),
        state,
        ..Outcome::default()
    }
}

/// Those of `uncertain` whose new value is there in `state`.
fn shown_by<'a>(state: &Value, uncertain: &'a [Change]) -> Vec<&'a Change> {
    if uncertain.is_empty() {
        return Vec::new();
    }
    let fields = changes(Value::Null, state);
    let holds = |change: &&Change| match fields.iter().find(|field| field.path == change.path) {
        Some(field) => field.to == change.to,
        None => {
            change.to.is_null()
                && !fields.iter().any(|field| field.path.starts_with(&format!("{}.", change.path)))
        }
    };
    // Snapshots are no part of a state, so their absence from it says nothing.
    uncertain.iter().filter(|change| !change.path.starts_with("snapshots")).filter(holds).collect()
}

/// One change for each path, from its first value to its last.
fn merged<'a>(changes: impl Iterator<Item = &'a Change>) -> Vec<Change> {
    let (mut merged, mut positions) = (Vec::<Change>::new(), std::collections::HashMap::new());
    for change in changes {
        let position = *positions.entry(&change.path).or_insert(merged.len());
        match merged.get_mut(position) {
            Some(earlier) => earlier.to = change.to.clone(),
            None => merged.push(change.clone()),
        }
    }
    merged.retain(|change| change.from != change.to || change.to == Sensitive::HIDDEN);
    merged
}

fn hide_secret(job: &Job, change: &mut Change) {
    let is_secret =
        change.path.strip_prefix("cloud_init.").is_some_and(|field| SECRET_FIELDS.contains(&field));
    for value in [&mut change.from, &mut change.to] {
        if (is_secret && !value.is_null())
            || value.as_str().is_some_and(|text| secrets(job).any(|s| s == text))
        {
            *value = Sensitive::HIDDEN.into();
        }
    }
}

/// Platforms quote what they were sent.
fn scrub(job: &Job, message: &mut String) {
    const LONGEST: usize = 4096;
    // Shorter lines are words such as `users:`, and hiding those would garble the message.
    let lines = secrets(job).flat_map(str::lines).map(str::trim).filter(|line| line.len() >= 8);
    for secret in secrets(job).chain(lines.take(1000)) {
        *message = message.replace(secret, Sensitive::HIDDEN);
    }
    message.truncate(message.floor_char_boundary(LONGEST));
}

fn secrets(job: &Job) -> impl Iterator<Item = &str> {
    let cloud_init = job.vm_spec().cloud_init.value().into_iter();
    let secrets = cloud_init.flat_map(|cloud_init| [&cloud_init.password, &cloud_init.user_data]);
    secrets.filter_map(|secret| secret.value()).map(Sensitive::expose).filter(|secret| !secret.is_empty())
}
