//! What a job does next. Nothing here does I/O.
//!
//! Each action has a recipe, which is followed from its top after every read. A stage that is satisfied passes,
//! and the first that is not breaks off with the steps to send. So reaching the end of a recipe is the
//! read-back: it means that the platform, as just read, has all that was asked.

mod arguments;
mod backups;
mod configure;
mod disks;
mod guard;
mod ops;
mod power;
mod preserve;
mod recipes;
mod rehearse;
mod revert;
mod snapshots;

use vmjobs_schemas::{Code, Failure, Job, Power, spec::WantedPower};

pub(crate) use self::{
    arguments::{backups_to_delete, call, deletion, needs},
    configure::names,
    guard::check_expectations,
    preserve::{preserved_values, preserves_fields, preserves_filters},
    rehearse::rehearse,
    revert::old_values,
};
use crate::{
    driver::{Observation, Platform, View},
    record::{Entry, Phase, Record},
};

/// Why a recipe broke off.
pub(crate) enum Break {
    /// These steps come next.
    Send(Box<Round>),
    Fail(Failure),
    /// The job stopped the VM and started it again, and it does not run.
    CannotStart(Failure),
}

/// The steps that can be sent on the strength of one read.
pub(crate) struct Round {
    pub entries: Vec<Entry>,
    /// The VM as it should be after them.
    pub predicted: Observation,
}

/// `Ok` means that a stage, or a whole recipe, is satisfied.
pub(crate) type Flow = Result<(), Break>;

impl From<Failure> for Break {
    fn from(failure: Failure) -> Self {
        Self::Fail(failure)
    }
}

/// What the job has to do next, given what was just read.
pub(crate) fn decide(platform: &dyn Platform, job: &Job, record: &mut Record, seen: &Observation) -> Flow {
    Decider { platform, job, record, seen, wanted_power: None, rehearsing: false }.decide()
}

/// What a job that has failed to go back has to do before the VM may run.
pub(crate) fn keep_filters(
    platform: &dyn Platform,
    job: &Job,
    record: &mut Record,
    seen: &Observation,
) -> Flow {
    Decider { platform, job, record, seen, wanted_power: None, rehearsing: false }.keep_fields()
}

struct Decider<'a> {
    platform: &'a dyn Platform,
    job: &'a Job,
    record: &'a mut Record,
    seen: &'a Observation,
    /// The power state that the job's spec asks for.
    wanted_power: Option<WantedPower>,
    /// Whether `seen` is only a prediction, which cannot show that a write did nothing.
    rehearsing: bool,
}

impl<'a> Decider<'a> {
    fn decide(&mut self) -> Flow {
        match self.record.phase {
            Phase::Applying => self.follow_recipe(),
            Phase::Reverting { .. } => self.revert(),
            Phase::Unwinding { .. } => self.restore_power(),
            Phase::Awaiting | Phase::Reporting { .. } | Phase::Vouched => Ok(()),
        }
    }

    fn vm(&self) -> Result<&'a View, Failure> {
        let (vm, target) = (self.job.subject(), &self.job.target);
        let missing = || Failure::new(Code::NotFound, format_args!("{vm} does not exist on {target}"));
        self.seen.view.as_ref().ok_or_else(missing)
    }

    /// A pool has no power state, and counts as running.
    fn power(&self) -> Result<Power, Failure> {
        Ok(self.vm()?.resource.power.unwrap_or(Power::Running))
    }

    /// Fails the job because the platform took the steps that `is_it` picks, and lacks what they were for.
    fn not_applied(&mut self, what: &str, is_it: impl Fn(&Entry) -> bool) -> Flow {
        if self.rehearsing {
            return Ok(());
        }
        // A VM that is busy may yet show it, and the job waits for that.
        let is_final = self.seen.view.as_ref().is_none_or(|view| view.busy.is_none());
        let mut failure = Failure::new(
            Code::NotApplied,
            format_args!("{what}: the platform accepted this, and does not show it"),
        );
        for entry in self.record.done.iter_mut().filter(|entry| is_final && is_it(entry)) {
            failure.step = Some(entry.summary.clone());
            entry.discredit();
        }
        Err(failure.into())
    }
}
