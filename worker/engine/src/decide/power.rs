//! Starting and stopping. A VM that ran ends running, unless the job asks otherwise.

use std::time::Duration;

use vmjobs_schemas::{Action, Code, Failure, Power, Status, spec::WantedPower};

use super::{Break, Decider, Flow, Round, arguments};
use crate::{
    changes::change,
    driver::{Op, OpKind, PowerOp},
    record::Entry,
};

const DEFAULT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(60);

impl Decider<'_> {
    pub(super) fn note_wanted_power(&mut self) -> Result<(), Failure> {
        let by_spec = self.platform.wanted_power(self.job.spec_or_empty(), self.seen)?;
        let by_param =
            self.job.params.auto_start.map(|on| if on { WantedPower::Running } else { WantedPower::Stopped });
        if by_spec.zip(by_param).is_some_and(|(by_spec, by_param)| by_spec != by_param) {
            return Err(Failure::invalid("params.auto_start", "contradicts the spec"));
        }
        self.wanted_power = by_spec.or(by_param);
        Ok(())
    }

    pub(super) fn reach_wanted_power(&mut self) -> Flow {
        match self.wanted_power {
            Some(WantedPower::Stopped) => self.stop(),
            Some(WantedPower::Running) => self.start_again().and_then(|()| self.run()),
            None => self.start_again(),
        }
    }

    /// Starts or resumes the VM.
    pub(super) fn run(&mut self) -> Flow {
        let op = match self.power()? {
            Power::Running => return Ok(()),
            Power::Paused => PowerOp::Resume,
            Power::Stopped | Power::Unknown => PowerOp::Start,
        };
        self.switch(op)
    }

    pub(super) fn resume(&mut self) -> Flow {
        if !self.vm()?.hibernated && self.record.done.is_empty() {
            self.require_up()?;
        }
        self.run()
    }

    pub(super) fn pause(&mut self) -> Flow {
        self.require_up()?;
        if self.power()? == Power::Paused { Ok(()) } else { self.switch(PowerOp::Pause) }
    }

    /// Asks the guest, and cuts the power only if the job allows that.
    pub(super) fn stop(&mut self) -> Flow {
        let (power, params, timeout) = (self.power()?, &self.job.params, self.shutdown_timeout());
        if power == Power::Stopped {
            return Ok(());
        }
        // After a rollback the guest has nothing to lose, and must not keep old values by ignoring the request.
        let has_rolled_back = self.record.has_gone_back();
        let force = params.force || params.force_stop || self.job.action == Action::Reset || has_rolled_back;
        if !force || (power == Power::Running && !timeout.is_zero()) {
            self.attempt(Op::Power(PowerOp::Shutdown { timeout, force }))?;
        }
        if force {
            self.attempt(Op::Power(PowerOp::PowerOff))?;
        }
        self.not_applied("power", |entry| entry.op.stops())
    }

    pub(super) fn shutdown_timeout(&self) -> Duration {
        match (self.job.action, self.job.params.timeout) {
            _ if self.job.params.force_stop => Duration::ZERO,
            (Action::Reset, _) | (Action::Delete, None) => Duration::ZERO,
            (_, timeout) => timeout.map_or(DEFAULT_SHUTDOWN_TIMEOUT, |timeout| timeout.0),
        }
    }

    /// Stops the VM because an op cannot go on otherwise, for the sake of the fields at `paths`.
    pub(super) fn stop_for(&mut self, paths: &[String]) -> Flow {
        let fields = paths.iter().map(|path| format!("spec.{path}")).collect::<Vec<_>>().join(", ");
        let what = if fields.is_empty() { self.job.action.to_string() } else { fields };
        self.may_interrupt(&format!("{what}: this change needs a stop of"))?;
        // If the op still needs a stop after one, another would not help.
        if !self.record.has_done(|op| op == OpKind::StartAgain) {
            self.stop()?;
        }
        self.not_applied(&what, |_| false)
    }

    /// By the platform's own call, or else by a stop and a start. Only those can cut a guest off that takes too long.
    pub(super) fn restart(&mut self, op: PowerOp) -> Flow {
        let is_over = self.record.completed.contains(&Op::Power(op).kind());
        let has_stopped = self.record.has_done(OpKind::stops);
        if !is_over && !has_stopped {
            self.require_up()?;
        }
        if is_over || !(has_stopped || self.job.params.force) {
            self.once(Op::Power(op))?;
        } else if !self.record.has_done(|op| op == OpKind::StartAgain) {
            self.stop()?;
        }
        self.start_again()?;
        self.run()
    }

    /// Brings back a VM that the job has interrupted.
    pub(super) fn start_again(&mut self) -> Flow {
        let Some(restart) = self.record.restart.clone() else { return Ok(()) };
        match self.power()? {
            Power::Running => self.record.restart = None,
            Power::Paused => self.run()?,
            _ if restart.sent && self.rehearsing => {}
            power if restart.sent => {
                let message = format!("power: the platform accepted the start, and the VM is {power}");
                return Err(Break::CannotStart(Failure::new(Code::NotApplied, message)));
            }
            power => {
                let call = arguments::call(self.job, self.record, Duration::ZERO);
                let predicted = self.platform.predict(&restart.step, &call, self.seen)?;
                let expected = vec![change("power", power, Power::Running)];
                let entries = vec![Entry { expected, ..Entry::start_again(restart.step) }];
                return Err(Break::Send(Box::new(Round { entries, predicted })));
            }
        }
        Ok(())
    }

    /// A job that does not succeed leaves the power as it was, also if it had stopped the VM for good, or had
    /// resumed it only to stop it.
    pub(super) fn restore_power(&mut self) -> Flow {
        self.start_again()?;
        let record = &*self.record;
        let has_sent = |is_it: fn(OpKind) -> bool| record.sent().any(|entry| is_it(entry.op));
        let is_certain = record.ending().is_some_and(|ending| ending.status != Status::InDoubt);
        let is_whole = record.sent().all(|entry| entry.destroys.is_empty());
        let asked_to_run = matches!(self.job.action, Action::Start | Action::Resume)
            || self.job.vm_spec().power == Some(WantedPower::Running);
        let op = match (record.before.as_ref().and_then(|before| before.power), self.power()?) {
            _ if !is_certain || !is_whole => return Ok(()),
            (Some(Power::Running), Power::Stopped)
                if has_sent(OpKind::stops)
                    && self.job.action != Action::Stop
                    && record.sent().all(|entry| entry.restart.is_none()) =>
            {
                PowerOp::Start
            }
            (Some(Power::Paused), Power::Running)
                if has_sent(|op| op == OpKind::Resume) && !has_sent(OpKind::boots) && !asked_to_run =>
            {
                PowerOp::Pause
            }
            _ => return Ok(()),
        };
        self.attempt(Op::Power(op))
    }

    fn switch(&mut self, op: PowerOp) -> Flow {
        let op = Op::Power(op);
        self.attempt(op)?;
        self.not_applied("power", |entry| entry.op == op.kind())
    }

    fn require_up(&self) -> Result<(), Failure> {
        match self.power()? {
            Power::Running | Power::Paused => Ok(()),
            power => {
                let message = format!("cannot {} {}, which is {power}", self.job.action, self.job.subject());
                Err(Failure::new(Code::InvalidState, message))
            }
        }
    }
}
