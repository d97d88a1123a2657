//! One op's plan under construction, with the instance as the steps so far will leave it.

use uuid::Uuid;
use vmjobs_engine::{Plan, Planned, Precondition};
use vmjobs_schemas::{Failure, Power};

use crate::gce::{
    model::{AttachedDisk, Disk, Instance, parse},
    place::Place,
    predict,
    seen::{Related, Seen},
    step::{Collection, Step, Write},
    version::{self, Choice},
};

pub struct Draft<'a> {
    pub seen: &'a Seen,
    pub place: &'a Place,
    pub marker: Uuid,
    /// Empty until it is made.
    pub instance: Instance,
    pub related: Related,
    pub plan: Plan<Step>,
    /// How many of the steps can be sent before the plan's precondition is met, if not all.
    sendable: Option<usize>,
}

impl<'a> Draft<'a> {
    pub fn new(seen: &'a Seen, place: &'a Place, marker: Uuid) -> Self {
        let instance = seen.instance.clone().or_else(|| seen.deleted.clone()).unwrap_or_default();
        let related = seen.related.clone();
        Self { seen, place, marker, instance, related, plan: Plan::default(), sendable: None }
    }

    /// Appends a write, and predicts it.
    pub fn push(&mut self, write: Write, summary: impl Into<String>) -> &mut Planned<Step> {
        predict::change(&write, &mut self.instance, &mut self.related, self.place);
        let position = self.plan.steps.len();
        self.plan.push(Planned::new(Step::new(&self.instance, Choice::default(), write), summary));
        &mut self.plan.steps[position]
    }

    /// Adds steps that Google takes only from a stopped instance. `add` gives the paths in the spec that call for
    /// them. If it is up, they only count toward the choice of version, and the plan asks for a stop.
    pub fn while_stopped(&mut self, add: impl FnOnce(&mut Self) -> Vec<String>) {
        let live = self.plan.steps.len();
        let paths = add(self);
        if self.plan.steps.len() > live && self.instance.power() != Power::Stopped {
            (self.sendable, self.plan.then_needs) = (Some(live), Some(Precondition::Stopped(paths)));
        }
    }

    /// Chooses one version of the API for all of the steps.
    pub fn finish(mut self) -> Result<Plan<Step>, Failure> {
        if self.plan.steps.is_empty() {
            return Ok(self.plan);
        }
        let mut rewritten = Vec::new();
        for planned in &self.plan.steps {
            match &planned.step.write {
                Write::Edit { edit, .. } => rewritten.extend(edit.rewrites()),
                // This is where the table of features looks for a new disk's.
                Write::Insert { collection: Collection::Disks, body } => {
                    let initialize_params = Some(parse::<Disk>(body).into());
                    self.instance.disks.push(AttachedDisk { initialize_params, ..AttachedDisk::default() });
                }
                _ => {}
            }
        }
        let api = version::choose(self.seen.instance.as_ref(), &self.instance, &rewritten)?;
        self.plan.steps.truncate(self.sendable.unwrap_or(usize::MAX));
        for planned in &mut self.plan.steps {
            let remark =
                planned.remark.take().map_or_else(|| api.to_string(), |more| format!("{api}; {more}"));
            (planned.step.api, planned.remark) = (api.clone(), Some(remark));
            planned.undo = planned.step.write.undo().map(|write| Step { write, ..planned.step.clone() });
        }
        Ok(self.plan)
    }
}
