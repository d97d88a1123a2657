//! From the job and an observation to a journaled list of steps.

use serde_json::Value;
use vmjobs_schemas::{Action, Code, Failure, Power};

use super::{Halt, Next, Run};
use crate::{Lock, Look, Observation, Plan, Purpose, Request, View, record::Restart};

/// More than any real job needs: a driver whose writes do not take would otherwise plan for ever.
const MOST_REPEATS: usize = 8;
/// How many ids in a row a new VM may find taken by other jobs before it waits for one of them.
const MOST_TAKEN_IDS: usize = 256;

impl Run<'_> {
    pub(super) async fn plan(&mut self) -> Result<(), Halt> {
        self.platform.support().admits(self.job)?;
        let mut taken = Vec::new();
        let plan = loop {
            let observation = self.observe(Purpose::Plan, &taken).await?;
            self.pin(observation.view.as_ref());
            let plan = self.plan_from(&observation);
            let steps = plan.as_ref().map_or(&[][..], |plan| &plan.steps);
            let new_id = steps.iter().find_map(|planned| planned.new_id.clone());
            let locks_with_first_write = !steps.is_empty() && new_id.is_none() && !self.record.has_written();
            if !locks_with_first_write && !self.lock().await? {
                continue;
            }
            let plan = plan?;
            match new_id {
                Some(id) if !self.job.dry_run && self.journal.lock(&id).await? == Lock::Busy => {
                    if taken.contains(&id) || taken.len() == MOST_TAKEN_IDS {
                        return Err(Halt::Next(Next::Blocked(id)));
                    }
                    taken.push(id);
                }
                _ => break plan,
            }
        };
        if self.job.dry_run {
            return Err(Halt::Next(self.forecast(plan)));
        }
        self.record.replan = plan.then_replan && !plan.steps.is_empty();
        self.record.todo = plan.steps.into();
        // It was allocated for the driver's own steps, which are larger, and the job may wait for hours.
        self.record.todo.shrink_to_fit();
        self.verified = true;
        Ok(())
    }

    /// Before a plan that has lain idle goes on: the world may have changed meanwhile.
    pub(super) async fn verify(&mut self) -> Result<(), Halt> {
        if !self.record.has_written() && !self.record.resending {
            self.discard_plan();
            return Ok(());
        }
        if self.record.pin.is_some() {
            let observation = self.observe(Purpose::View, &[]).await?;
            self.check_identity(observation.view.as_ref())?;
        }
        self.verified = true;
        Ok(())
    }

    pub(super) async fn observe(&mut self, purpose: Purpose, taken: &[String]) -> Result<Observation, Halt> {
        let (job, pin, marker) = (self.job, self.record.pin.as_ref(), self.record.marker);
        let look = Look { job, pin, purpose, taken, marker };
        let mut observing = self.platform.observe(&look);
        // A read need not wait for the journal. If it ends first, the next save or the result says more.
        let observation = loop {
            tokio::select! {
                biased;
                saved = async { self.journal.save(&self.record).await }, if self.unsaved => {
                    saved?;
                    self.unsaved = false;
                }
                observation = &mut observing => break observation?,
            }
        };
        drop(observing);
        let ours = observation.view.clone().filter(|view| self.is_pinned_vm(view));
        match (&ours, &mut self.record.resource) {
            (Some(view), resource) => *resource = Some(view.resource.clone()),
            // The result still says which VM it was, but not that it runs.
            (None, Some(gone)) => (gone.power, gone.addresses) = (None, Vec::new()),
            (None, None) => {}
        }
        self.view = Some(ours);
        Ok(observation)
    }

    fn check_identity(&self, view: Option<&View>) -> Result<(), Failure> {
        let Some(view) = view else { return Ok(()) };
        if !self.is_pinned_vm(view) {
            let vm = self.job.subject();
            let message = format!("{vm} was replaced by another VM while the job was under way");
            return Err(Failure::new(Code::PreconditionFailed, message));
        }
        // The job's own writes may change what it expected.
        if self.record.has_written() { Ok(()) } else { self.check_expectations(view) }
    }

    fn check_expectations(&self, view: &View) -> Result<(), Failure> {
        let unmet = |path: &str, wanted: Option<&str>, found: Option<&str>| {
            let shown = |value: Option<&str>| value.map_or("none".into(), |value| format!("`{value}`"));
            let message = format!("expect.{path}: wanted {}, found {}", shown(wanted), shown(found));
            Err(Failure::new(Code::PreconditionFailed, message))
        };
        let expect = &self.job.expect;
        if expect.uid.is_some() && expect.uid != view.resource.uid {
            return unmet("uid", expect.uid.as_deref(), view.resource.uid.as_deref());
        }
        if expect.labels.is_empty() {
            return Ok(());
        }
        let state = view.state.to_value();
        expect.labels.iter().try_for_each(|(name, wanted)| match state["labels"][name].as_str() {
            found if found == wanted.as_deref() => Ok(()),
            found => unmet(&format!("labels.{name}"), wanted.as_deref(), found),
        })
    }

    fn plan_from(&self, observation: &Observation) -> Result<Plan<Value>, Failure> {
        let view = observation.view.as_ref();
        self.check_identity(view)?;
        let Some(action) = self.action_for(view)? else { return Ok(Plan::default()) };
        let record = &self.record;
        let done: Vec<_> = record.done.iter().map(|planned| planned.step.clone()).collect();
        let request = Request {
            job: self.job,
            action,
            done: &done,
            created: record.created(),
            stopped: record.restart != Restart::NotOwed,
            reboot_required: record.reboot_required,
            marker: record.marker,
            started: record.started,
        };
        let plan = self.platform.plan(&request, observation)?;
        self.check_plan(&plan, view)?;
        Ok(plan)
    }

    /// What the job's action comes to for this VM. `None` if there is nothing to plan.
    fn action_for(&self, view: Option<&View>) -> Result<Option<Action>, Failure> {
        let (job, vm) = (self.job, self.job.subject());
        let refuse = |code, message: String| Err(Failure::new(code, message));
        let expects_a_vm = job.expect.uid.is_some() || job.expect.labels.values().any(Option::is_some);
        let is_new = self.record.pin.is_none() && !self.record.created();
        match (job.action, view) {
            (Action::Delete, None) | (Action::Read, Some(_)) => Ok(None),
            (Action::Delete, Some(view)) if is_up(view) && !job.params.force => refuse(
                Code::DisruptionNotAllowed,
                format!("{vm} is running; stop it first, or set params.force"),
            ),
            (Action::Create | Action::Clone, Some(view)) if !self.record.created() => {
                refuse(Code::AlreadyExists, format!("{vm} already exists, with id {}", view.resource.id))
            }
            (Action::Create | Action::Clone | Action::Ensure, Some(_)) => Ok(Some(Action::Update)),
            (Action::Create | Action::Clone | Action::Ensure, None) if expects_a_vm => {
                refuse(Code::PreconditionFailed, format!("expect: {vm} does not exist"))
            }
            (Action::Create | Action::Clone | Action::Ensure, None) if is_new => {
                Ok(Some(if job.params.from.is_some() { Action::Clone } else { Action::Create }))
            }
            (action, Some(_)) | (action @ Action::Restore, None) => Ok(Some(action)),
            (_, None) => refuse(Code::NotFound, format!("{vm} does not exist on {}", job.target)),
        }
    }

    fn check_plan(&self, plan: &Plan<Value>, view: Option<&View>) -> Result<(), Failure> {
        let in_use = view.is_some_and(|view| view.resource.power != Some(Power::Stopped));
        if plan.interrupts() && in_use && !self.record.created() && !self.job.permits_interruption() {
            let step = plan.steps.iter().find(|planned| planned.interrupts);
            let what = step.map_or("restart".into(), |planned| format!("`{}`", planned.summary));
            let vm = self.job.subject();
            let message =
                format!("the change needs {what}, which interrupts {vm}; set `disruption: restart`");
            return Err(Failure::new(Code::DisruptionNotAllowed, message));
        }
        if let Some(next) = plan.steps.first()
            && self.record.done.iter().filter(|done| done.summary == next.summary).count() >= MOST_REPEATS
        {
            let message = format!("the platform keeps accepting `{}` without applying it", next.summary);
            return Err(Failure::new(Code::PlatformError, message));
        }
        Ok(())
    }
}

fn is_up(view: &View) -> bool {
    view.resource.power.is_some_and(|power| power != Power::Stopped)
}
