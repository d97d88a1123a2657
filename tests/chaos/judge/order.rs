//! Promises 3 and 5: when each job ran, and beside which others.

use std::collections::{BTreeMap, HashMap};

use super::{Breach, Case, Micros, Verdict};
use crate::history::{Batch, History, Submitted, Work};

pub(super) fn check_all(cases: &[Case<'_>], history: &History, verdict: &mut Verdict) {
    let worked: Vec<_> = cases.iter().filter(|case| !case.effects.is_empty()).collect();
    for on_one_vm in grouped(&worked, |job| Some(job.vm)) {
        check_overlap(on_one_vm.clone(), verdict);
        check_line(on_one_vm, verdict);
    }
    for members in grouped(&worked, |job| job.batch.as_ref().map(|batch| batch.id.clone())) {
        let batch = members[0].job.batch.as_ref().expect("they are grouped by it");
        check_batch(batch, &members, history, verdict);
    }
    // Not until the result: a job that waits to read its VM back has given up its slot.
    verdict.peak = peak(worked.iter().map(|case| (case.began(), case.last_effect_ended())));
    if verdict.peak > history.max_concurrent {
        let detail = format!("{} jobs at once, and the limit is {}", verdict.peak, history.max_concurrent);
        verdict.find(Breach::OverTheLimit, detail);
    }
}

pub(super) fn check_start(case: &Case<'_>, dependency: Option<&Case<'_>>, verdict: &mut Verdict) {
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

fn check_batch(batch: &Batch, members: &[&Case<'_>], history: &History, verdict: &mut Verdict) {
    let at_once = peak(members.iter().map(|case| (case.began(), case.ended())));
    if at_once > batch.max_parallel {
        let detail = format!("{at_once} jobs of {} at once, over {}", batch.id, batch.max_parallel);
        verdict.blame(members[0].job, Breach::BatchLimit, detail);
    }
    // Beside jobs that interrupt, one that does not proves nothing, and leaves its place to the next.
    let interrupts = |case: &&&Case<'_>| case.job.work != Work::Describe;
    let is_risky = members.iter().any(|case| interrupts(&case));
    let members: Vec<_> = members.iter().filter(|case| !is_risky || interrupts(case)).collect();
    let mut successes: Vec<_> = members.iter().filter(|it| it.succeeded()).map(|it| it.ended()).collect();
    successes.sort_unstable();
    let Some(&proven) = batch.canary.checked_sub(1).and_then(|last| successes.get(last)) else { return };
    // After a recovery a batch proves its canaries again, so those that had succeeded leave their places to others.
    let recoveries = history.notices.iter().filter(|it| it.is_recovery()).map(|it| it.time.as_microsecond());
    let started_over = recoveries.filter(|at| *at < proven).max();
    let forgotten = successes.iter().filter(|ended| Some(**ended) < started_over).count();
    if members.iter().filter(|case| case.began() < proven).count() > batch.canary + forgotten {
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
