//! Finds every broken promise in a history. It does no I/O and reads no clock.

mod attribution;
mod destruction;
mod order;
mod platform;
mod results;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
};

use vmjobs_schemas::Status;
use vmjobs_sim::Effect;

use self::platform::Platform;
use crate::history::{Heard, History, Submitted};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    Lost,
    Repeated,
    Overlapping,
    OutOfOrder,
    OverTheLimit,
    SuccessWithoutEffect,
    TwoResults,
    WrongResult,
    InDoubt,
    Dependency,
    TooEarly,
    BatchLimit,
    Untrue,
    Unnamed,
    NotItsAlone,
    LaterVm,
    IdUsedTwice,
}

#[derive(Debug)]
pub struct Violation {
    pub breach: Breach,
    pub key: Option<String>,
    pub detail: String,
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    /// Jobs by their first result.
    pub results: BTreeMap<Status, usize>,
    /// How many jobs met each thing that promise 7 is about, and left it alone.
    pub spared: BTreeMap<&'static str, usize>,
    /// The most jobs that the platform was working for at once.
    pub peak: usize,
}

/// Microseconds since the Unix epoch. An event's time is rounded down to the millisecond.
type Micros = i64;

/// What is known of one job.
struct Case<'a> {
    job: &'a Submitted,
    /// Its place in the order of submission.
    place: usize,
    /// When a worker first took it up.
    taken_up: Option<Micros>,
    result: Option<&'a Heard>,
    /// Those that are known to be its own, in order.
    effects: Vec<&'a Effect>,
}

pub fn judge(history: &History) -> Verdict {
    let mut verdict = Verdict::default();
    let mut cases = results::gather(history, &mut verdict);
    results::check_ids(history, &mut verdict);
    attribution::assign_effects(&history.effects, &mut cases, &mut verdict);
    let platform = Platform::replay(&history.effects, &cases);
    let by_key: HashMap<_, _> = cases.iter().map(|case| (case.job.key.as_str(), case)).collect();
    for case in &cases {
        let dependency = case.job.after.as_deref().and_then(|key| by_key.get(key).copied());
        results::check_status(case, dependency, &platform, history, &mut verdict);
        results::check_truth(case, &platform, &mut verdict);
        order::check_start(case, dependency, &mut verdict);
        destruction::check_job(case, &platform, &mut verdict);
    }
    order::check_all(&cases, history, &mut verdict);
    destruction::check_volumes(history, &mut verdict);
    platform.check_against_record(history, &mut verdict);
    verdict
}

fn at(event: &Heard) -> Micros {
    event.time.as_microsecond()
}

impl Case<'_> {
    fn succeeded(&self) -> bool {
        self.result.is_some_and(|result| result.status == Status::Succeeded)
    }

    fn began(&self) -> Micros {
        self.effects.first().map_or(Micros::MAX, |effect| effect.started_us as Micros)
    }

    fn last_effect_ended(&self) -> Micros {
        self.effects.last().and_then(|effect| effect.ended_us).map_or(Micros::MAX, |ended| ended as Micros)
    }

    fn ended(&self) -> Micros {
        self.result.map_or(Micros::MAX, at)
    }
}

impl Verdict {
    fn blame(&mut self, job: &Submitted, breach: Breach, detail: impl Into<String>) {
        self.violations.push(Violation { breach, key: Some(job.key.clone()), detail: detail.into() });
    }

    /// For what is no one job's doing.
    fn find(&mut self, breach: Breach, detail: String) {
        self.violations.push(Violation { breach, key: None, detail });
    }

    fn note_spared(&mut self, what: &'static str) {
        *self.spared.entry(what).or_default() += 1;
    }

    pub fn count(&self, breach: Breach) -> usize {
        self.violations.iter().filter(|violation| violation.breach == breach).count()
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Lost => "lost",
            Self::Repeated => "repeated",
            Self::Overlapping => "overlapping",
            Self::OutOfOrder => "out of order",
            Self::OverTheLimit => "over the limit",
            Self::SuccessWithoutEffect => "a success without its effect",
            Self::TwoResults => "two different results",
            Self::WrongResult => "the wrong result",
            Self::InDoubt => "in doubt",
            Self::Dependency => "ahead of its dependency",
            Self::TooEarly => "before not_before",
            Self::BatchLimit => "over a batch's limit",
            Self::Untrue => "untrue of the platform",
            Self::Unnamed => "destroyed without being named",
            Self::NotItsAlone => "destroyed what another VM used",
            Self::LaterVm => "harmed a later VM",
            Self::IdUsedTwice => "one id for two events",
        })
    }
}
