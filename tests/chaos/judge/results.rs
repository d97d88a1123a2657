//! Promises 1 and 6: each job has one result, it is the right one, and it is true of the platform.

use std::collections::HashMap;

use vmjobs_schemas::{Code, Power, Status};

use super::{Breach, Case, Verdict, at, platform::Platform};
use crate::history::{Heard, History, Machine, Submitted, Work};

/// Gives each job its first result, which every later one must agree with.
pub(super) fn gather<'a>(history: &'a History, verdict: &mut Verdict) -> Vec<Case<'a>> {
    let mut events = HashMap::<&str, Vec<&Heard>>::new();
    for event in history.events.iter().filter(|event| !(history.filled && event.is_refusal())) {
        events.entry(&event.key).or_default().push(event);
    }
    let case = |(place, job): (usize, &'a Submitted)| {
        let events = events.remove(job.key.as_str()).unwrap_or_default();
        let taken_up = events.iter().filter(|event| event.status == Status::Running).map(|e| at(e)).min();
        let is_in_doubt = events.iter().any(|event| event.status == Status::InDoubt);
        let mut results: Vec<_> =
            events.into_iter().filter(|e| e.status.is_final() && !(e.resolved && is_in_doubt)).collect();
        results.sort_by_key(|result| result.time);
        if let Some(first) = results.first() {
            *verdict.results.entry(first.status).or_default() += 1;
            if let Some(other) = results.iter().find(|it| (&it.id, it.status) != (&first.id, first.status)) {
                let detail =
                    format!("{} as {}, then {} as {}", first.status, first.id, other.status, other.id);
                verdict.blame(job, Breach::TwoResults, detail);
            }
        }
        Case { job, place, taken_up, result: results.first().copied(), effects: Vec::new() }
    };
    history.jobs.iter().enumerate().map(case).collect()
}

/// A consumer that drops the ids that it has seen must drop nothing but copies.
pub(super) fn check_ids(history: &History, verdict: &mut Verdict) {
    // Only its time tells one start from another. A result that a recovery sent late is replayed with its true time.
    let time = |event: &Heard| (!event.status.is_final()).then_some(event.time);
    let of_jobs = history.events.iter().map(|it| (&it.id, (it.key.as_str(), Some(it.status), time(it))));
    let of_others = history.notices.iter().map(|it| (&it.id, (it.kind.as_str(), None, Some(it.time))));
    let mut uses = HashMap::new();
    for (id, told) in of_jobs.chain(of_others) {
        let first = *uses.entry(id).or_insert(told);
        if first != told {
            verdict.find(Breach::IdUsedTwice, format!("{id} is both {first:?} and {told:?}"));
        }
    }
}

/// Faults may delay a job, but must not change how it ends.
pub(super) fn check_status(
    case: &Case<'_>,
    dependency: Option<&Case<'_>>,
    platform: &Platform<'_>,
    history: &History,
    verdict: &mut Verdict,
) {
    let (job, found) = (case.job, platform.at_the_end_of(case));
    let Some(result) = case.result else { return verdict.blame(job, Breach::Lost, "it has no result") };
    let failed = |code| (Status::Failed, Some(code));
    let (due, spared) = match job.work {
        _ if dependency.is_some_and(|dependency| !dependency.succeeded()) => {
            ((Status::Cancelled, Some(Code::DependencyFailed)), None)
        }
        Work::Doomed => (failed(Code::PreconditionFailed), None),
        Work::Delete if history.shared.iter().any(|volume| volume.owner == job.vm) => {
            (failed(Code::UnsafeChange), Some("refused for a shared disk"))
        }
        work if work.does_harm() && found.is_later_than(case) => {
            (failed(Code::PreconditionFailed), Some("that spared a later VM"))
        }
        Work::Delete | Work::Create => {
            ((Status::Succeeded, None), (result.spared > 0).then_some("that spared another VM's disk"))
        }
        _ if found.machine.is_none() => (failed(Code::NotFound), None),
        _ => ((Status::Succeeded, None), None),
    };
    if (result.status, result.code) != due {
        let breach = if result.status == Status::InDoubt { Breach::InDoubt } else { Breach::WrongResult };
        let cause = result.message.as_deref().unwrap_or("no error");
        verdict.blame(job, breach, format!("it ended {} ({cause}), and not {due:?}", result.status));
    } else if let Some(what) = spared {
        verdict.note_spared(what);
    }
}

pub(super) fn check_truth(case: &Case<'_>, platform: &Platform<'_>, verdict: &mut Verdict) {
    let Some(result) = case.result.filter(|_| case.succeeded()) else { return };
    let (job, found) = (case.job, &platform.at_the_end_of(case).machine);
    let kinds: Vec<_> = case.effects.iter().map(|effect| effect.kind.as_str()).collect();
    // The VM of a delete may have been gone already.
    let has_its_effects = kinds == job.work.effects() || job.work == Work::Delete && kinds.is_empty();
    if !has_its_effects {
        let detail = format!("it had the effects {kinds:?}, and not {:?}", job.work.effects());
        verdict.blame(job, Breach::SuccessWithoutEffect, detail);
    }
    if !is_as_asked(job, found.as_ref()) {
        verdict.blame(job, Breach::Untrue, format!("when it succeeded, the VM was {found:?}"));
    } else if found.is_some() && result.power != Some(Power::Running) {
        verdict.blame(job, Breach::Untrue, format!("the VM ran, and it says {:?}", result.power));
    } else if has_its_effects && result.changed == kinds.is_empty() {
        let detail = format!("it had the effects {kinds:?}, and `changed` is {}", result.changed);
        verdict.blame(job, Breach::Untrue, detail);
    }
}

fn is_as_asked(job: &Submitted, found: Option<&Machine>) -> bool {
    let Some(machine) = found else { return job.work == Work::Delete };
    let has_its_values = match job.work {
        Work::Delete => false,
        Work::Describe | Work::Create => machine.description.as_ref() == Some(&job.key),
        Work::Resize(mib) => machine.memory == mib,
        _ => true,
    };
    has_its_values && machine.is_running
}
