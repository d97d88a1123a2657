//! From an op to journal entries, and from a read to the verdict that the op has been carried out.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;
use vmjobs_schemas::{Action, Code, Failure, Power, spec::WantedPower};

use super::{Break, Decider, Flow, Round, arguments, preserve};
use crate::{
    changes::is_within,
    driver::{Observation, Op, OpKind, Plan, Planned, Precondition, Request},
    facts::Facts,
    record::{Entry, Phase},
};

/// Far more than any real job needs. It ends one whose driver keeps thinking of new steps.
const MOST_STEPS: usize = 5000;

impl Decider<'_> {
    /// An op whose result a read shows: it is satisfied when it translates to nothing. A step that is planned
    /// again after it was done has had no effect, and is never sent a second time.
    pub(super) fn converge(&mut self, op: Op<'_>) -> Flow {
        let (kind, mut plan) = (self.kind_of(&op), self.translate(op)?);
        plan.steps.retain(|planned| !(planned.traceless && self.is_done(kind, planned)));
        plan.steps.retain(|planned| !self.awaits_restart(kind, planned));
        let (repeated, new): (Vec<_>, Vec<_>) =
            plan.steps.into_iter().partition(|planned| self.is_done(kind, planned));
        if !repeated.is_empty() && !self.rehearsing {
            let summaries: Vec<_> = repeated.iter().map(|planned| planned.summary.clone()).collect();
            let missing = missing(&self.round(op, repeated)?.entries);
            return self
                .not_applied(&missing, |entry| entry.op == kind && summaries.contains(&entry.summary));
        }
        plan.steps = new;
        self.carry_out(op, plan, false)
    }

    /// An op that must not be repeated: it is satisfied when its last step is done.
    pub(super) fn once(&mut self, op: Op<'_>) -> Flow {
        let kind = op.kind();
        if !self.record.completed.contains(&kind) {
            let plan = self.steps_left(op)?;
            self.carry_out(op, plan, true)?;
            if self.record.has_done(|done| done == kind) {
                self.record.completed.insert(kind);
            }
        }
        let is_latest = self.record.done.last().is_some_and(|entry| entry.op == kind);
        if is_latest && self.ask(op, |request| self.platform.took_effect(request, self.seen))? == Some(false)
        {
            return self.not_applied(&self.job.action.to_string(), |entry| entry.op == kind);
        }
        Ok(())
    }

    /// An op whose result the caller checks: it passes once its steps are done.
    pub(super) fn attempt(&mut self, op: Op<'_>) -> Flow {
        let plan = self.steps_left(op)?;
        self.carry_out(op, plan, false)
    }

    fn steps_left(&self, op: Op<'_>) -> Result<Plan<Value>, Failure> {
        let (kind, mut plan) = (self.kind_of(&op), self.translate(op)?);
        plan.steps.retain(|planned| !(self.is_done(kind, planned) || planned.creates && self.record.made_vm));
        Ok(plan)
    }

    fn carry_out(&mut self, op: Op<'_>, mut plan: Plan<Value>, is_once: bool) -> Flow {
        for spared in plan.spared {
            if !self.record.spared.iter().any(|earlier| earlier.thing == spared.thing) {
                self.record.spared.push(spared);
            }
        }
        if plan.steps.is_empty() {
            return match plan.then_needs {
                None => Ok(()),
                Some(Precondition::Stopped(paths)) => self.stop_for(&paths),
                Some(Precondition::Running) => self.run(),
            };
        }
        if self.record.done.len() >= MOST_STEPS {
            return Err(Failure::new(Code::PlatformError, "the job takes too many steps").into());
        }
        let is_cut_short = plan.stepwise && plan.steps.len() > 1;
        let is_whole = !is_cut_short && !plan.then_replan && plan.then_needs.is_none();
        plan.steps.truncate(if is_cut_short { 1 } else { usize::MAX });
        let mut round = self.round(op, plan.steps)?;
        if let Some(last) = round.entries.last_mut() {
            last.completes = is_once && is_whole;
        }
        Err(Break::Send(Box::new(round)))
    }

    /// Guards each step, and predicts what it does.
    fn round(&self, op: Op<'_>, steps: Vec<Planned<Value>>) -> Result<Round, Failure> {
        let (kind, call) = (self.kind_of(&op), arguments::call(self.job, self.record, Duration::ZERO));
        let (mut entries, mut predicted) = (Vec::new(), None::<Observation>);
        let mut facts = Facts::of(self.job, self.seen.view.as_ref());
        for mut planned in steps {
            let before = predicted.as_ref().unwrap_or(self.seen);
            let is_up = facts.power.is_some_and(|power| power != Power::Stopped);
            planned.interrupts |= kind.interrupts() && is_up;
            self.guard(op, &planned)?;

            let after = self.platform.predict(&planned.step, &call, before)?;
            let earlier = std::mem::replace(&mut facts, Facts::of(self.job, after.view.as_ref()));
            if kind == OpKind::Rollback {
                preserve::check_filters_stay(&earlier, &facts)?;
            }
            let expected = earlier.changes_to(&facts);
            let paths = expected.iter().chain(&planned.unseen).map(|change| &change.path);
            let staged_unseen = self.platform.support().staged_unseen;
            let stages =
                paths.filter(|path| is_up && staged_unseen.iter().any(|field| is_within(path, field)));
            let comes_back = planned.interrupts && is_up && self.restarts_after(kind);
            entries.push(Entry {
                stages: stages.cloned().collect(),
                restart: comes_back.then(|| self.platform.start_again(self.seen)).flatten(),
                remark: planned.remark,
                undo: planned.undo,
                disables: planned.disables,
                expected,
                unseen: planned.unseen,
                destroys: planned.destroys.into_iter().map(|(thing, _)| thing).collect(),
                keys_left: planned.keys_left,
                interrupts: planned.interrupts,
                creates: planned.creates,
                new_id: planned.new_id,
                ..Entry::new(kind, planned.step, planned.summary)
            });
            predicted = Some(after);
        }
        Ok(Round { entries, predicted: predicted.expect("a round has a step") })
    }

    /// Whether a VM that this op interrupts is to run afterwards.
    fn restarts_after(&self, kind: OpKind) -> bool {
        !matches!(kind, OpKind::Pause | OpKind::Revert)
            && !matches!(self.job.action, Action::Stop | Action::Delete)
            && self.wanted_power != Some(WantedPower::Stopped)
    }

    pub(super) fn translate(&self, op: Op<'_>) -> Result<Plan<Value>, Failure> {
        self.ask(op, |request| self.platform.translate(request, self.seen))
    }

    pub(super) fn ask<T>(&self, op: Op<'_>, question: impl FnOnce(&Request<'_, Value>) -> T) -> T {
        let record = &*self.record;
        let done = record.done.iter().filter(|_| op.kind() != OpKind::Configure);
        let power = self.seen.view.as_ref().and_then(|view| view.resource.power);
        question(&Request {
            op,
            vm: self.job.subject(),
            done: &done.map(|entry| entry.step.clone()).collect::<Vec<_>>(),
            stopped_for_now: record.restart.is_some() && power != Some(Power::Running),
            reverting: matches!(record.phase, Phase::Reverting { .. }),
            wants_running: self.wanted_power == Some(WantedPower::Running),
            options: arguments::options(self.job),
            marker: record.marker,
            started: record.started,
        })
    }

    fn kind_of(&self, op: &Op<'_>) -> OpKind {
        if matches!(self.record.phase, Phase::Reverting { .. }) { OpKind::Revert } else { op.kind() }
    }

    fn is_done(&self, kind: OpKind, planned: &Planned<Value>) -> bool {
        self.record.done.iter().any(|entry| entry.op == kind && entry.summary == planned.summary)
    }

    /// Whether the platform answered this step by staging it. A read need not show it until the VM has restarted.
    fn awaits_restart(&self, kind: OpKind, planned: &Planned<Value>) -> bool {
        let is_staged = |changed: &str| self.record.staged.iter().any(|path| is_within(changed, path));
        let mut done =
            self.record.done.iter().filter(|entry| entry.op == kind && entry.summary == planned.summary);
        done.any(|entry| entry.stages.is_empty() && entry.expected.iter().any(|it| is_staged(&it.path)))
    }
}

/// What these steps would still have to bring about, in words.
fn missing(entries: &[Entry]) -> String {
    let mut names = BTreeSet::new();
    for entry in entries {
        let changes = entry.expected.iter().chain(&entry.unseen);
        if !entry.destroys.is_empty() {
            names.extend(entry.destroys.iter().map(|thing| format!("removing {thing}")));
        } else if changes.clone().next().is_some() {
            names.extend(changes.map(|change| format!("spec.{}", change.path)));
        } else {
            names.insert(format!("`{}`", entry.summary));
        }
    }
    Vec::from_iter(names).join(", ")
}
