//! A plan under construction, with the compute as the steps so far will leave it.

use vmjobs_engine::{Plan, Planned};

use super::{
    model::Compute,
    step::{Step, Write},
};

pub struct Draft {
    pub compute: Compute,
    pub plan: Plan<Step>,
    /// The paths of the fields whose steps a compute takes only while it is stopped.
    pub needs_stop: Vec<String>,
}

impl Draft {
    pub fn new(compute: &Compute) -> Self {
        Self { compute: compute.clone(), plan: Plan::default(), needs_stop: Vec::new() }
    }

    /// Appends a write.
    pub fn push(&mut self, write: Write, summary: impl Into<String>) -> &mut Planned<Step> {
        write.apply(&mut self.compute);
        let position = self.plan.steps.len();
        self.plan.push(Planned::new(Step::new(self.compute.summary.id, write), summary));
        &mut self.plan.steps[position]
    }

    /// Appends a write, unless the compute is that way already.
    pub fn ensure(&mut self, write: Write, summary: impl Into<String>) {
        if write.shows_in(&self.compute) != Some(true) {
            self.push(write, summary);
        }
    }

    pub fn stop_for(&mut self, path: &str) {
        if !self.needs_stop.iter().any(|other| other == path) {
            self.needs_stop.push(path.into());
        }
    }
}
