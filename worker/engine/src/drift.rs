//! How a VM has come to differ from its file.

use vmjobs_schemas::{Action, Code, Disruption, Failure, Job, Spec, api::Comparison};

use crate::{
    driver::{Fault, Platform},
    export::take,
    journal::MemoryJournal,
    rules::Rules,
    run::{Next, Policy, run_under},
};

const SECRETS: [&str; 4] =
    ["cloud_init.password", "cloud_init.user_data", "gce.metadata.*", "gce.partner_metadata.*"];

/// A dry run of `job`'s spec, which takes no turn and is known to nobody. Secrets are left out of it, since whoever
/// may only read could otherwise try guesses.
pub async fn compare(
    rules: Rules<'_>,
    platform: &dyn Platform,
    job: &Job,
    policy: Policy,
) -> Result<Comparison, Fault> {
    let mut spec = job.spec_or_empty().to_value();
    let mut uncompared: Vec<_> = SECRETS.iter().flat_map(|pattern| take(&mut spec, pattern)).collect();
    // Such a group is compared whole.
    for group in platform.support().write_only {
        if uncompared.iter().any(|path| path.starts_with(&format!("{group}."))) {
            uncompared.extend(take(&mut spec, group));
        }
    }
    let mut plan = job.clone();
    plan.spec =
        Some(Spec::read(&spec, job.pool.is_some()).map_err(|problem| Failure::invalid("spec", problem))?);
    plan.action = if job.action == Action::Update { Action::Update } else { Action::Ensure };
    (plan.dry_run, plan.disruption) = (true, Disruption::Restart);
    (plan.verify, plan.on_failure, plan.params.wait_for, plan.expect.plan) = Default::default();

    let rules = Rules { only_compares: true, ..rules };
    let plan = rules.prepared(plan);
    let is_admitted = platform.support().admits(&plan).and(rules.tenancy.admits(&plan)).is_ok();
    match run_under(rules, platform, &plan, None, &MemoryJournal::default(), policy).await {
        // An owner must not be able to tell another's VM from none.
        Next::Finish { outcome, .. } if job.owner.is_some() && outcome.resource.is_none() && is_admitted => {
            let error =
                Some(Failure::new(Code::NotFound, "the owner has no such VM, or none that this job is for"));
            Ok(Comparison { error, uncompared, ..Comparison::default() })
        }
        Next::Finish { outcome, .. } => {
            let outcome = *outcome;
            Ok(Comparison {
                resource: outcome.resource,
                changes: outcome.changes,
                error: outcome.error,
                uncompared,
            })
        }
        Next::Retry { failure, throttle: Some(length), .. } => Err(Fault::Throttled(failure, length)),
        Next::Retry { failure, .. } | Next::TargetDown(failure) => Err(Fault::Transient(failure)),
        Next::Wait { reason, .. } => {
            Ok(Comparison { error: Some(Failure::new(Code::Busy, reason)), ..Comparison::default() })
        }
        Next::Blocked(_) | Next::Interrupted => {
            unreachable!("a dry run takes no lock, and this one has no rival")
        }
    }
}
