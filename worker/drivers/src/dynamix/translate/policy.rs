//! The storage policy that platform 4.6 demands for every new disk. All of a compute's disks get its boot disk's.

use vmjobs_engine::{Op, Plan};
use vmjobs_schemas::Failure;

use crate::dynamix::{
    fields,
    model::{Compute, Policies},
    read::Seen,
    step::Step,
};

const PATH: &str = "spec.dynamix.storage_policy_id";

/// Gives each step that makes a disk its policy. `default` is the target's.
pub fn with_policy(
    mut plan: Plan<Step>,
    op: &Op<'_>,
    seen: &Seen,
    default: Option<u64>,
) -> Result<Plan<Step>, Failure> {
    let spec = match op {
        Op::Create(new) => new.spec,
        Op::Configure(spec) => spec,
        Op::ReplaceBootDisk(disk) => disk.spec,
        _ => return Ok(plan),
    };
    let asked = fields::block(spec.vm()).storage_policy_id;
    if asked.is_some() && matches!(seen.policies, Policies::Unsupported) {
        return Err(Failure::unsupported(PATH, "storage policies need platform 4.6"));
    }
    let held = seen.compute.as_ref().or(seen.source.as_ref()).and_then(Compute::storage_policy);
    for planned in plan.steps.iter_mut().filter(|planned| planned.step.write.makes_a_disk()) {
        planned.step.policy = match held {
            Some(_) => held,
            None => seen.policies.choose(asked.or(default)).map_err(|why| Failure::invalid(PATH, why))?,
        };
    }
    Ok(plan)
}
