//! Finds every broken promise in a history. It does no I/O and reads no clock.

mod attribution;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
};

use vmjobs_schemas::{Code, Status};
use vmjobs_sim::Effect;

use crate::history::{Batch, Heard, History, Submitted, Work};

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
    UnexplainedDoubt,
    Dependency,
    TooEarly,
    BatchLimit,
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
    /// Jobs that were reported `state_lost` after they had had another result.
    pub doubted_after_result: usize,
    /// The most jobs that the platform was working for at once.
    pub peak: usize,
}

/// Microseconds since the Unix epoch. An event's time is rounded down to the millisecond.
type Micros = i64;

/// What is known of one job.
struct Case<'a> {
    job: &'a Submitted,
    /// When a worker first took it up.
    taken_up: Option<Micros>,
    result: Option<&'a Heard>,
    /// Those that are known to be its own, in order.
    effects: Vec<&'a Effect>,
}

pub fn judge(history: &History) -> Verdict {
    let mut verdict = Verdict::default();
    let mut cases = gather(history, &mut verdict);
    attribution::assign_effects(&history.effects, &mut cases, &mut verdict);
    let by_key: HashMap<_, _> = cases.iter().map(|case| (case.job.key.as_str(), case)).collect();
    for case in &cases {
        let dependency = case.job.after.as_deref().and_then(|key| by_key.get(key).copied());
        check_result(case, dependency, history, &mut verdict);
        check_start(case, dependency, &mut verdict);
    }

    let worked: Vec<_> = cases.iter().filter(|case| !case.effects.is_empty()).collect();
    for on_one_vm in grouped(&worked, |job| Some(job.vm)) {
        check_overlap(on_one_vm.clone(), &mut verdict);
        check_line(on_one_vm, &mut verdict);
    }
    for members in grouped(&worked, |job| job.batch.as_ref().map(|batch| batch.id.clone())) {
        check_batch(members[0].job.batch.as_ref().expect("they are grouped by it"), &members, &mut verdict);
    }
    // Not until the result: a job that waits to read its VM back has given up its slot.
    verdict.peak = peak(worked.iter().map(|case| (case.began(), case.last_effect_ended())));
    if verdict.peak > history.max_concurrent {
        let detail = format!("{} jobs at once, and the limit is {}", verdict.peak, history.max_concurrent);
        verdict.violations.push(Violation { breach: Breach::OverTheLimit, key: None, detail });
    }
    verdict
}

/// Gives each job its first result, which every later one must agree with.
fn gather<'a>(history: &'a History, verdict: &mut Verdict) -> Vec<Case<'a>> {
    let mut events = HashMap::<&str, Vec<&Heard>>::new();
    for event in &history.events {
        events.entry(&event.key).or_default().push(event);
    }
    let case = |job: &'a Submitted| {
        let events = events.remove(job.key.as_str()).unwrap_or_default();
        let taken_up = events.iter().filter(|event| event.status == Status::Running).map(|e| at(e)).min();
        let is_in_doubt = events.iter().any(|event| event.status == Status::InDoubt);
        let mut results: Vec<_> =
            events.into_iter().filter(|e| e.status.is_final() && !(e.resolved && is_in_doubt)).collect();
        results.sort_by_key(|result| result.time);
        if let Some(first) = results.first() {
            *verdict.results.entry(first.status).or_default() += 1;
            let (forgotten, mut others): (Vec<&Heard>, _) =
                results.iter().partition(|result| history.flushed && result.is_state_lost());
            verdict.doubted_after_result += usize::from(!forgotten.is_empty() && !first.is_state_lost());
            others.retain(|other| (&other.id, other.status) != (&first.id, first.status));
            if let Some(other) = others.first() {
                let detail =
                    format!("{} as {}, then {} as {}", first.status, first.id, other.status, other.id);
                verdict.blame(job, Breach::TwoResults, detail);
            }
        }
        Case { job, taken_up, result: results.first().copied(), effects: Vec::new() }
    };
    history.jobs.iter().map(case).collect()
}

/// Faults may delay a job, but must not change how it ends.
fn check_result(case: &Case<'_>, dependency: Option<&Case<'_>>, history: &History, verdict: &mut Verdict) {
    let job = case.job;
    let Some(result) = case.result else { return verdict.blame(job, Breach::Lost, "it has no result") };
    let due = match job.work {
        _ if dependency.is_some_and(|dependency| !dependency.succeeded()) => {
            (Status::Cancelled, Some(Code::DependencyFailed))
        }
        Work::Doomed => (Status::Failed, Some(Code::PreconditionFailed)),
        _ => (Status::Succeeded, None),
    };
    let lost_its_dependency =
        dependency.is_some() && matches!(result.code, Some(Code::UnknownDependency | Code::DependencyFailed));
    let found_it_stopped = || result.code == Some(Code::InvalidState) && was_left_stopped(job.vm, history);
    let is_down_to_a_flush =
        || history.flushed && (result.is_state_lost() || lost_its_dependency || found_it_stopped());
    if (result.status, result.code) != due && !is_down_to_a_flush() {
        let breach =
            if result.status == Status::InDoubt { Breach::UnexplainedDoubt } else { Breach::WrongResult };
        let cause = result.message.as_deref().unwrap_or("no error");
        verdict.blame(job, breach, format!("it ended {} ({cause}), and not {}", result.status, due.0));
    }
    let kinds: Vec<_> = case.effects.iter().map(|effect| effect.kind.as_str()).collect();
    if case.succeeded() && kinds != job.work.effects() {
        let detail = format!("it had the effects {kinds:?}, and not {:?}", job.work.effects());
        verdict.blame(job, Breach::SuccessWithoutEffect, detail);
    }
}

/// As it is when Redis forgets a job that has shut it down.
fn was_left_stopped(vm: u32, history: &History) -> bool {
    let vm = vm.to_string();
    let last = history.effects.iter().rfind(|effect| effect.vm_id == vm && effect.kind != "config");
    last.is_some_and(|effect| effect.kind == "shutdown")
}

fn check_start(case: &Case<'_>, dependency: Option<&Case<'_>>, verdict: &mut Verdict) {
    if case.effects.is_empty() {
        return;
    }
    // Redis keeps time in milliseconds.
    if let Some(not_before) = case.job.not_before.filter(|time| case.began() < time.as_millisecond() * 1000) {
        verdict.blame(case.job, Breach::TooEarly, format!("it began before {not_before}"));
    }
    if let Some(dependency) = dependency.filter(|it| !it.succeeded() || case.began() < it.ended()) {
        verdict.blame(case.job, Breach::Dependency, format!("{} had not succeeded", dependency.job.key));
    }
}

/// A job has its VM from its first effect until its result, however each job spells the VM.
fn check_overlap(mut cases: Vec<&Case<'_>>, verdict: &mut Verdict) {
    cases.sort_by_key(|case| case.began());
    for pair in cases.windows(2) {
        if pair[1].began() < pair[0].ended().max(pair[0].last_effect_ended()) {
            verdict.blame(pair[1].job, Breach::Overlapping, format!("it began during {}", pair[0].job.key));
        }
    }
}

/// `line` is in order of arrival. A job that is held may fall behind, but no job may get ahead.
fn check_line(line: Vec<&Case<'_>>, verdict: &mut Verdict) {
    let (mut ahead, mut ahead_by_spelling) = (None::<&Case<'_>>, HashMap::<bool, &Case<'_>>::new());
    for case in line {
        if let Some(ahead) = ahead.filter(|ahead| case.began() < ahead.began()) {
            verdict.blame(case.job, Breach::OutOfOrder, format!("it ran before {}", ahead.job.key));
        }
        // The platform's own lock can make two jobs that ran together look as if they took turns. A job that spells
        // the VM otherwise has to be taken up to learn that it is behind.
        if let Some(ahead) = ahead_by_spelling.get(&case.job.by_id)
            && case.began() >= ahead.ended()
            && case.taken_up.is_some_and(|at| at < ahead.ended())
        {
            let detail = format!("a worker took it up during {}", ahead.job.key);
            verdict.blame(case.job, Breach::Overlapping, detail);
        }
        if !case.job.is_held() {
            ahead = Some(case);
            ahead_by_spelling.insert(case.job.by_id, case);
        }
    }
}

fn check_batch(batch: &Batch, members: &[&Case<'_>], verdict: &mut Verdict) {
    let at_once = peak(members.iter().map(|case| (case.began(), case.ended())));
    if at_once > batch.max_parallel {
        let detail = format!("{at_once} jobs of {} at once, over {}", batch.id, batch.max_parallel);
        verdict.blame(members[0].job, Breach::BatchLimit, detail);
    }
    let mut successes: Vec<_> = members.iter().filter(|it| it.succeeded()).map(|it| it.ended()).collect();
    successes.sort_unstable();
    if let Some(proven) = batch.canary.checked_sub(1).and_then(|last| successes.get(last))
        && members.iter().filter(|case| case.began() < *proven).count() > batch.canary
    {
        verdict.blame(
            members[0].job,
            Breach::BatchLimit,
            format!("{} did not wait for its canary", batch.id),
        );
    }
}

/// Keeps the order within each group.
fn grouped<'c, 'a, K: Ord>(
    cases: &[&'c Case<'a>],
    group_of: impl Fn(&Submitted) -> Option<K>,
) -> Vec<Vec<&'c Case<'a>>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    for (group, case) in cases.iter().filter_map(|case| Some((group_of(case.job)?, *case))) {
        groups.entry(group).or_default().push(case);
    }
    groups.into_values().collect()
}

fn peak(spans: impl Iterator<Item = (Micros, Micros)>) -> usize {
    let mut edges: Vec<_> = spans.flat_map(|(from, to)| [(from, 1), (to.max(from + 1), -1)]).collect();
    edges.sort_unstable();
    let levels = edges.iter().scan(0_usize, |level, (_, step)| {
        *level = level.saturating_add_signed(*step);
        Some(*level)
    });
    levels.max().unwrap_or(0)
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

    pub fn count(&self, breach: Breach) -> usize {
        self.violations.iter().filter(|violation| violation.breach == breach).count()
    }
}

impl Breach {
    pub const ALL: [Self; 12] = [
        Self::Lost,
        Self::Repeated,
        Self::Overlapping,
        Self::OutOfOrder,
        Self::OverTheLimit,
        Self::SuccessWithoutEffect,
        Self::TwoResults,
        Self::WrongResult,
        Self::UnexplainedDoubt,
        Self::Dependency,
        Self::TooEarly,
        Self::BatchLimit,
    ];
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
            Self::UnexplainedDoubt => "in doubt, but not from a flush",
            Self::Dependency => "ahead of its dependency",
            Self::TooEarly => "before not_before",
            Self::BatchLimit => "over a batch's limit",
        })
    }
}
