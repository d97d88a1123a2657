//! A plan under construction, with the compute as the steps so far will leave it.

use vmjobs_engine::{Plan, Planned, Request, changes};
use vmjobs_schemas::{Code, Failure, Period, Power, VmSpec};

use crate::common::Stop;
use crate::dynamix::{
    compute::Compute,
    state::state,
    steps::{Step, Write},
};

pub struct Draft<'a> {
    pub request: &'a Request<'a, Step>,
    pub spec: &'a VmSpec,
    pub compute: Compute,
    pub plan: Plan<Step>,
}

impl<'a> Draft<'a> {
    pub fn new(request: &'a Request<'a, Step>, compute: &Compute) -> Self {
        Self { request, spec: request.job.vm_spec(), compute: compute.clone(), plan: Plan::default() }
    }

    pub fn power(&self) -> Power {
        self.compute.summary.power()
    }

    /// Appends a write, with the changes that it makes to the state.
    pub fn push(&mut self, write: Write, summary: impl Into<String>) -> &mut Planned<Step> {
        let before = state(&self.compute);
        write.apply(&mut self.compute);
        let changed = changes(before, state(&self.compute));
        let position = self.plan.steps.len();
        self.plan.push(Planned::new(self.step(write), summary).changing(changed));
        &mut self.plan.steps[position]
    }

    /// Appends a write, unless the compute is that way already.
    pub fn ensure(&mut self, write: Write, summary: impl Into<String>) {
        if write.shows_in(&self.compute) != Some(true) {
            self.push(write, summary);
        }
    }

    pub fn start(&mut self) {
        match self.power() {
            Power::Paused => self.ensure(Write::Resume, "resume"),
            _ => self.ensure(Write::Start, "start"),
        }
    }

    /// Asks the guest to shut down, and with `force` cuts the power if it has not done so in time.
    pub fn stop(&mut self, stop: Stop, force: bool) -> Result<(), Failure> {
        let timeout = Period(self.request.shutdown_timeout());
        match self.power() {
            Power::Stopped => return Ok(()),
            Power::Running if force && timeout.0.is_zero() => {}
            Power::Running => {
                self.push_stop(Write::ShutDown { timeout, or_else_force: force }, "shut down", stop)
            }
            _ if force => {}
            _ => {
                let summary = &self.compute.summary;
                let message = format!(
                    "{} is {}, and cannot shut down; resume it, or set params.force",
                    summary.name, summary.tech_status
                );
                return Err(Failure::new(Code::InvalidState, message));
            }
        }
        if force {
            self.push_stop(Write::PowerOff, "cut the power", stop);
        }
        Ok(())
    }

    pub fn power_off(&mut self, stop: Stop) {
        if self.power() != Power::Stopped {
            self.push_stop(Write::PowerOff, "cut the power", stop);
        }
    }

    fn push_stop(&mut self, write: Write, summary: &str, stop: Stop) {
        let start = self.step(Write::Start);
        let planned = self.push(write, summary);
        stop.mark(planned, start);
    }

    fn step(&self, write: Write) -> Step {
        Step { compute: self.compute.summary.id, write }
    }
}
