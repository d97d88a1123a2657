//! Taking a compute to a spec: first its settings, and then all of its hardware, after a stop if any needs one.
//!
//! The hardware is never split around the stop, since forwarded ports are carried over to a new NIC only within
//! one plan.

use vmjobs_engine::{Plan, Precondition, Request};
use vmjobs_schemas::{Code, Failure, Power, VmSpec};

use crate::dynamix::{draft::Draft, fields, model::Compute, step::Step};

pub fn translate(
    request: &Request<'_, Step>,
    spec: &VmSpec,
    compute: &Compute,
) -> Result<Plan<Step>, Failure> {
    fields::refuse_what_is_fixed(compute, spec)?;
    let (block, is_stopped) = (fields::block(spec), compute.summary.power() == Power::Stopped);
    // A compute is pinned to the host that it runs on: before it stops, or after it starts.
    let pins_after_start =
        is_stopped && request.wants_running && !compute.pinned && block.pin_to_stack.value() == Some(&true);

    let mut draft = Draft::new(compute);
    fields::enable(&mut draft, block);
    let stays_disabled = draft.compute.summary.is_disabled();
    fields::settings(&mut draft, spec)?;
    if !pins_after_start {
        fields::pin(&mut draft, block);
    }
    let settings = draft.plan.steps.len();
    fields::hardware(&mut draft, spec, request.options.force_resize)?;
    fields::disable(&mut draft, block);

    let Draft { mut plan, needs_stop, .. } = draft;
    if stays_disabled && plan.steps.iter().any(|step| !step.traceless) {
        let message = format!("{} is disabled; set `dynamix.enabled: true` to change it", request.vm);
        return Err(Failure::new(Code::InvalidState, message));
    }
    if pins_after_start {
        plan.then_needs = Some(Precondition::Running);
    } else if !is_stopped && !needs_stop.is_empty() {
        plan.steps.truncate(settings);
        plan.then_needs = Some(Precondition::Stopped(needs_stop));
    }
    Ok(plan)
}
