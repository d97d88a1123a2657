//! Starting, stopping and restarting, in ways that keep the run strategy that the VM's owner chose.

use vmjobs_engine::{Planned, change};
use vmjobs_schemas::spec::WantedPower;
use vmjobs_schemas::spec::kubevirt::RunStrategy::{self, Always, Halted, Manual, Once, RerunOnFailure};
use vmjobs_schemas::{Action, Code, Failure, Period, Power};

use super::Planner;
use crate::kube::Write;
use crate::kube::object::{set, uid};
use crate::kubevirt::api::INSTANCE;
use crate::kubevirt::steps::{Act, Order, Step, Until};

/// How long a node gets to end a VM whose power is cut.
const KILL_TIME: Period = Period::from_secs(300);

/// What a spec says about running.
#[derive(Clone, Copy)]
pub(super) struct RunState {
    pub strategy: Option<RunStrategy>,
    pub runs: Option<bool>,
}

impl Planner<'_> {
    pub(super) fn wanted_run_state(&self) -> Result<RunState, Failure> {
        let spec = self.request.job.vm_spec();
        let strategy = spec.kubevirt.as_ref().and_then(|block| block.run_strategy);
        let runs = spec.power.map(|power| power == WantedPower::Running);
        let is_new = strategy != self.vm.run_strategy();
        let implied = match (strategy, runs) {
            (Some(strategy @ Once), Some(false)) if self.vm.is_meant_to_run() => {
                return Err(Failure::invalid(
                    "power",
                    format_args!("KubeVirt stops a VM under {strategy} by halting it"),
                ));
            }
            (Some(strategy @ Always), Some(false)) | (Some(strategy @ Halted), Some(true)) => {
                return Err(Failure::invalid(
                    "power",
                    format_args!("contradicts the run strategy {strategy}"),
                ));
            }
            (Some(strategy @ (Once | RerunOnFailure)), Some(false)) if is_new => {
                return Err(Failure::invalid("power", format_args!("choosing {strategy} starts the VM")));
            }
            (Some(Halted), _) if is_new => Some(false),
            (Some(Always | Once | RerunOnFailure), _) if is_new => Some(true),
            _ => None,
        };
        Ok(RunState { strategy, runs: runs.or(implied) })
    }

    pub(super) fn reach(&mut self, wanted: RunState) -> Result<(), Failure> {
        // The engine has a start in hand, which brings back the strategy that the VM was stopped under.
        if self.request.stopped || self.plan.steps.iter().any(|planned| planned.restart.is_some()) {
            return Ok(());
        }
        match wanted.runs {
            Some(true) => self.start(wanted.strategy),
            Some(false) => self.stop(wanted.strategy),
            None => {
                self.choose(wanted.strategy);
                Ok(())
            }
        }
    }

    fn strategy(&self) -> Result<RunStrategy, Failure> {
        let unknown = || {
            Failure::new(
                Code::InvalidState,
                "the VM has a run strategy that jobs cannot start or stop it under",
            )
        };
        self.vm.run_strategy().ok_or_else(unknown)
    }

    /// Changes the run strategy, where that neither starts nor stops the VM.
    pub(super) fn choose(&mut self, strategy: Option<RunStrategy>) {
        if let Some(strategy) = strategy.filter(|strategy| Some(*strategy) != self.vm.run_strategy()) {
            let planned = self.set_strategy(strategy, Until::Stored, "set the run strategy");
            self.plan.push(planned);
        }
    }

    fn set_strategy(&mut self, strategy: RunStrategy, until: Until, summary: &str) -> Planned<Step> {
        let (before, object) = (self.vm.run_strategy(), self.vm.with_run_strategy(strategy));
        let step = Step::new(Act::patch(&self.vm, &object), until);
        self.vm.object = object;
        let changed = (before != Some(strategy)).then(|| change("kubevirt.run_strategy", before, strategy));
        Planned::new(step, summary).changing(changed)
    }

    fn ask(&self, order: Order, until: Until, summary: &str) -> Planned<Step> {
        Planned::new(Step::new(Act::ask(order, &self.vm), until), summary)
    }

    pub(super) fn start(&mut self, chosen: Option<RunStrategy>) -> Result<(), Failure> {
        let (current, power) = (self.strategy()?, self.vm.power());
        let strategy = chosen.unwrap_or(if current == Halted { Always } else { current });
        let has_started = self.has_done(|step| matches!(step.until, Until::Running { .. }));
        if has_started || matches!(power, Power::Running | Power::Paused) {
            self.choose(chosen);
            return if power == Power::Paused && !has_started { self.pause(false) } else { Ok(()) };
        }
        let until = Until::Running { after: None };
        let starts_itself = self.vm.is_meant_to_run() || (strategy != current && strategy != Manual);
        let planned = match strategy {
            _ if starts_itself => self.set_strategy(strategy, until, "start"),
            Once => {
                return Err(Failure::new(
                    Code::InvalidState,
                    "the VM has had its one run; set another run strategy",
                ));
            }
            _ => {
                self.choose(Some(strategy));
                self.ask(Order::Start, until, "start")
            }
        };
        self.plan.push(planned.changing([change("power", power, Power::Running)]));
        Ok(())
    }

    pub(super) fn stop(&mut self, chosen: Option<RunStrategy>) -> Result<(), Failure> {
        let power = self.vm.power();
        if power != Power::Stopped {
            if chosen == Some(Manual) {
                self.choose(chosen);
            }
            let planned = self.shut_down(chosen == Some(Halted))?;
            self.plan.push(planned.changing([change("power", power, Power::Stopped)]));
        }
        self.choose(chosen.filter(|strategy| matches!(strategy, Halted | Manual)));
        Ok(())
    }

    /// Stops the VM so that other steps can run. The engine starts it again.
    pub(super) fn stop_for_now(&mut self, at_once: bool) -> Result<(), Failure> {
        if self.vm.power() == Power::Stopped {
            return Ok(());
        }
        let strategy = self.strategy()?;
        let comes_back = self.vm.is_meant_to_run() && !self.request.stopped;
        let until = Until::Running { after: None };
        let start = Step { act: Act::start(&self.vm, strategy), until, resumes: Some(strategy) };
        let mut planned = if at_once { self.kill() } else { self.shut_down(false)? };
        planned.changes.clear();
        self.plan.push(if comes_back { planned.until_done(start) } else { planned });
        Ok(())
    }

    /// Asks the guest to shut down, or if it has been asked and `force` allows, cuts its power.
    fn shut_down(&mut self, halt: bool) -> Result<Planned<Step>, Failure> {
        let (strategy, force) = (self.strategy()?, self.request.job.params.force);
        let until = Until::Stopped { within: Period(self.request.shutdown_timeout()), then_force: force };
        let was_asked = self.has_done(|step| matches!(step.until, Until::Stopped { .. }));
        // Only halting keeps a `RerunOnFailure` VM from a first boot that has yet to begin.
        let halt =
            halt || (self.vm.is_meant_to_run() && self.vm.boot().is_none() && self.vm.requests().is_empty());
        let planned = match strategy {
            _ if was_asked && force && self.vm.boot().is_some() && !self.vm.is_being_killed() => {
                return Ok(self.kill());
            }
            Manual | RerunOnFailure if !halt && self.vm.is_meant_to_run() => {
                self.ask(Order::Stop, until, "stop")
            }
            // It is on its way down already, so the write is only a receipt.
            Manual | RerunOnFailure if !halt => self.set_strategy(strategy, until, "stop"),
            _ => self.set_strategy(Halted, until, "stop"),
        };
        Ok(self.now_off(planned))
    }

    fn kill(&mut self) -> Planned<Step> {
        let planned =
            self.ask(Order::Kill, Until::Stopped { within: KILL_TIME, then_force: false }, "cut the power");
        self.now_off(planned)
    }

    fn now_off(&mut self, planned: Planned<Step>) -> Planned<Step> {
        self.vm.instance = None;
        set(&mut self.vm.object, &["status", "stateChangeRequests"], serde_json::Value::Null);
        planned.interrupting()
    }

    pub(super) fn reboot(&mut self) -> Result<(), Failure> {
        if self.request.done.is_empty() && !(self.vm.boot().is_some() && self.vm.is_meant_to_run()) {
            return Err(self.wrong_state("running"));
        }
        self.restart(self.request.action == Action::Reset)
    }

    /// Ends the current boot and begins another, which applies what was staged.
    pub(super) fn restart(&mut self, hard: bool) -> Result<(), Failure> {
        if self.request.stopped {
            return self.stop_for_now(hard);
        }
        let has_restarted = self.has_done(|step| matches!(step.until, Until::Running { .. }));
        let Some(boot) = self.vm.boot().filter(|_| !has_restarted) else { return Ok(()) };
        let until = Until::Running { after: Some(uid(boot).to_owned()) };
        let planned = match self.strategy()? {
            // KubeVirt's own restart refuses `Once`, and cannot be forced once it has begun gently.
            strategy if strategy == Once || self.request.job.params.force => return self.stop_for_now(hard),
            _ if hard => self.ask(Order::Reset, until, "reset"),
            // Deleting an instance by its uid cannot happen twice.
            Always => Planned::new(Step::write(Write::delete(INSTANCE, boot), until), "restart"),
            _ => self.ask(Order::Restart, until, "restart"),
        };
        self.plan.push(planned.interrupting());
        Ok(())
    }

    pub(super) fn pause(&mut self, paused: bool) -> Result<(), Failure> {
        let until = Until::Paused { paused };
        let planned = match (self.vm.power(), paused) {
            _ if self.has_done(|step| step.until == until) => return Ok(()),
            (Power::Paused, true) | (Power::Running, false) => return Ok(()),
            (Power::Running, true) => self.ask(Order::Pause, until, "pause").interrupting(),
            (Power::Paused, false) => self.ask(Order::Resume, until, "resume"),
            _ => return Err(self.wrong_state("running or paused")),
        };
        let after = if paused { Power::Paused } else { Power::Running };
        self.plan.push(planned.changing([change("power", self.vm.power(), after)]));
        Ok(())
    }
}
