//! Promise 7: what went was named, was that VM's alone, and was of the VM that the job meant.

use std::collections::BTreeSet;

use vmjobs_schemas::ThingKind;
use vmjobs_sim::Effect;

use super::{Breach, Case, Verdict, platform::Platform};
use crate::history::History;

pub(super) fn check_job(case: &Case<'_>, platform: &Platform<'_>, verdict: &mut Verdict) {
    let (job, Some(result)) = (case.job, case.result) else { return };
    let mut gone = BTreeSet::new();
    for effect in case.effects.iter().filter(|effect| effect.kind == "destroy") {
        gone.insert((ThingKind::Vm, effect.vm_id.as_str()));
        gone.extend(volumes(effect).map(|volume| (ThingKind::Disk, volume)));
    }
    let named: BTreeSet<_> = result.destroys.iter().map(|thing| (thing.kind, thing.name.as_str())).collect();
    if gone != named {
        let breach = if gone.is_subset(&named) { Breach::Untrue } else { Breach::Unnamed };
        verdict.blame(job, breach, format!("it destroyed {gone:?}, and names {named:?}"));
    }
    if job.work.does_harm()
        && !case.effects.is_empty()
        && platform.at(job.vm, case.began()).is_later_than(case)
    {
        verdict.blame(job, Breach::LaterVm, "its VM was made by a job that was submitted after it");
    }
}

/// This goes by every effect, whether or not a job owns up to it.
pub(super) fn check_volumes(history: &History, verdict: &mut Verdict) {
    for effect in history.effects.iter().filter(|effect| effect.kind == "destroy") {
        let own = format!(":vm-{}-", effect.vm_id);
        for volume in volumes(effect) {
            if !volume.contains(&own) || history.shared.iter().any(|shared| shared.name == volume) {
                let detail = format!("effect {} destroyed {volume} with {}", effect.sequence, effect.vm_id);
                verdict.find(Breach::NotItsAlone, detail);
            }
        }
    }
    for volume in history.shared.iter().filter(|volume| !volume.is_left) {
        verdict.find(Breach::NotItsAlone, format!("{} is gone", volume.name));
    }
}

fn volumes(destruction: &Effect) -> impl Iterator<Item = &str> {
    destruction.detail["volumes"].as_array().into_iter().flatten().filter_map(|volume| volume.as_str())
}
