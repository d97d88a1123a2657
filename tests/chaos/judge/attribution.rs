//! Whose effect is whose. A platform does not know about jobs, and one reset looks like any other.
//!
//! A description names its job. Any other effect belongs to the next job to succeed on that VM. If that
//! job has had all that it asked for, the effect is one too many, unless a job that never got a definite
//! result could account for it.

use std::collections::HashMap;

use vmjobs_schemas::Status;
use vmjobs_sim::Effect;

use super::{Breach, Case, Micros, Verdict, Violation};
use crate::history::Work;

pub(super) fn assign_effects<'a>(effects: &'a [Effect], cases: &mut [Case<'a>], verdict: &mut Verdict) {
    let mut authors = HashMap::new();
    let mut successes = HashMap::<String, Vec<(Micros, usize)>>::new();
    // The effects that undecided jobs may or may not have had, by VM and mark.
    let mut allowances = HashMap::<(String, &str), usize>::new();
    for (index, case) in cases.iter().enumerate() {
        let (job, vm) = (case.job, case.job.vm.to_string());
        let is_named = job.work == Work::Describe;
        if case.result.is_none_or(|result| result.status == Status::InDoubt) {
            for kind in job.work.effects() {
                *allowances.entry((vm.clone(), if is_named { &job.key } else { kind })).or_default() += 1;
            }
        } else if case.succeeded() && is_named {
            authors.insert((vm, job.key.as_str()), index);
        } else if case.succeeded() {
            successes.entry(vm).or_default().push((case.ended(), index));
        }
    }
    successes.values_mut().for_each(|results| results.sort_unstable());

    // Backwards, so that a job keeps the effects nearest its result, and an undecided job gets those before.
    for effect in effects.iter().rev() {
        let name = effect.detail["set"]["description"].as_str();
        let mark = (effect.vm_id.clone(), name.unwrap_or(&effect.kind));
        let next_success = || {
            let results = successes.get(&effect.vm_id)?;
            let next = results.partition_point(|(ended, _)| *ended < effect.started_us as Micros);
            results.get(next).map(|(_, index)| *index)
        };
        let owner = if name.is_some() { authors.get(&mark).copied() } else { next_success() };
        let mut owner = owner.map(|index| &mut cases[index]);
        if let Some(case) = owner.as_mut().filter(|case| still_lacks(case, &effect.kind)) {
            case.effects.insert(0, effect);
        } else if let Some(left) = allowances.get_mut(&mark).filter(|left| **left > 0) {
            *left -= 1;
        } else {
            verdict.violations.push(Violation {
                breach: Breach::Repeated,
                key: owner.map(|case| case.job.key.clone()),
                detail: format!(
                    "effect {}, a {} of {}, is one too many",
                    effect.sequence, effect.kind, mark.0
                ),
            });
        }
    }
}

fn still_lacks(case: &Case<'_>, kind: &str) -> bool {
    case.job.work.effects().contains(&kind) && case.effects.iter().all(|effect| effect.kind != kind)
}
