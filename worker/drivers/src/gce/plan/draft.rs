//! A plan under construction, with the instance as the steps so far will leave it.

use serde_json::Value;
use vmjobs_engine::{Plan, Planned, Request, changes};
use vmjobs_schemas::{Code, Failure, Power, VmSpec};

use crate::common::Stop;
use crate::gce::{
    instance::{Instance, power},
    place::Place,
    state::state,
    steps::{Edit, Step, Write},
    version::{self, Choice},
};

pub struct Draft<'a> {
    pub request: &'a Request<'a, Step>,
    pub spec: &'a VmSpec,
    pub place: &'a Place,
    pub instance: Instance,
    pub plan: Plan<Step>,
}

impl<'a> Draft<'a> {
    pub fn new(request: &'a Request<'a, Step>, place: &'a Place, instance: Instance) -> Self {
        Self { request, spec: request.job.vm_spec(), place, instance, plan: Plan::default() }
    }

    pub fn power(&self) -> Power {
        power(&self.instance.raw)
    }

    /// Appends a write that leaves the instance's state as it is.
    pub fn push(&mut self, write: Write, summary: impl Into<String>) -> &mut Planned<Step> {
        let position = self.plan.steps.len();
        self.plan.push(Planned::new(self.step(write), summary));
        &mut self.plan.steps[position]
    }

    /// Appends a write, with the changes that `effect` makes to the state.
    pub fn change(
        &mut self,
        write: Write,
        summary: impl Into<String>,
        effect: impl FnOnce(&mut Instance),
    ) -> &mut Planned<Step> {
        let before = state(&self.instance, self.place);
        effect(&mut self.instance);
        let changed = changes(before, state(&self.instance, self.place));
        let planned = self.push(write, summary);
        planned.changes = changed;
        planned
    }

    /// Appends a write after which these top-level fields are as in `wanted`.
    pub fn adopt(
        &mut self,
        write: Write,
        summary: &str,
        wanted: &Value,
        fields: &[&str],
    ) -> &mut Planned<Step> {
        self.change(write, summary, |instance| {
            fields.iter().for_each(|field| instance.raw[field] = wanted[field].clone())
        })
    }

    pub fn start(&mut self) {
        let (write, summary) = match self.power() {
            Power::Running => return,
            Power::Paused => (Write::Resume, "resume"),
            _ => (Write::Start, "start"),
        };
        self.change(write, summary, |instance| instance.raw["status"] = "RUNNING".into());
    }

    /// Google gives the guest a time of its own choosing, and then cuts the power.
    pub fn stop(&mut self, stop: Stop) -> Result<(), Failure> {
        if self.power() == Power::Stopped {
            return Ok(());
        }
        let at_once = self.request.job.params.force && self.request.shutdown_timeout().is_zero();
        let (write, start) =
            (Write::Stop { discard_local_ssd: self.local_ssd_choice()?, at_once }, self.step(Write::Start));
        let planned = self.change(write, "stop", |instance| instance.raw["status"] = "TERMINATED".into());
        stop.mark(planned, start);
        Ok(())
    }

    /// Google will not stop an instance with a local SSD until it is told what becomes of the data.
    pub fn local_ssd_choice(&self) -> Result<Option<bool>, Failure> {
        match (self.instance.has_local_ssd(), self.request.job.params.discard_local_ssd) {
            (true, None) => {
                let message = format!(
                    "{} has a local SSD; set params.discard_local_ssd to say whether its data may go",
                    self.instance.name()
                );
                Err(Failure::new(Code::InvalidState, message))
            }
            (has_one, choice) => Ok(choice.filter(|_| has_one)),
        }
    }

    /// Chooses the API version for the whole plan, which takes the instance from `before` to the draft's.
    pub fn finish(mut self, before: &Value) -> Result<Plan<Step>, Failure> {
        let rewrites = |planned: &Planned<Step>| match &planned.step.write {
            Write::Edit { edit, .. } => Edit::rewrites(edit),
            _ => None,
        };
        let rewritten: Vec<_> = self.plan.steps.iter().filter_map(rewrites).collect();
        let mut api = version::choose(before, &self.instance.raw, &rewritten)?;
        // A job keeps its version, also once it has removed the field that called for it.
        if let (None, Some(earlier)) = (&api.because, self.request.done.last()) {
            api = earlier.api.clone();
        }
        let note = api.because.as_ref().map_or_else(String::new, |field| format!(", for {field}"));
        for planned in &mut self.plan.steps {
            planned.summary = format!("{} ({}{note})", planned.summary, api.version.name());
            planned.restart.iter_mut().chain([&mut planned.step]).for_each(|step| step.api = api.clone());
        }
        Ok(self.plan)
    }

    fn step(&self, write: Write) -> Step {
        let id = self.instance.raw["id"].as_str().map(String::from);
        Step { instance: self.instance.name().into(), id, api: Choice::default(), write }
    }
}
