//! Taking a compute to a spec: first its settings, and then all of its hardware, after a stop if any needs one.
//!
//! The hardware is never split around the stop, since forwarded ports are carried over to a new NIC only within
//! one plan.

use vmjobs_engine::{Plan, Precondition, Request};
use vmjobs_schemas::{Code, Failure, Power, VmSpec};

use crate::dynamix::{
    draft::Draft,
    fields,
    model::{Compute, Summary},
    step::Step,
};

pub fn translate(
    request: &Request<'_, Step>,
    spec: &VmSpec,
    compute: &Compute,
    is_certain: bool,
) -> Result<Plan<Step>, Failure> {
    if !is_certain {
        require_same_group(&compute.summary, spec)?;
    }
    if !request.reverting {
        require_a_network(&compute.summary, spec)?;
    }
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

/// Names are unique only within a group, so a name with another group may mean another compute.
fn require_same_group(compute: &Summary, spec: &VmSpec) -> Result<(), Failure> {
    let Summary { name, id, rg_id, .. } = compute;
    fields::block(spec).rg_id.filter(|group| group != rg_id).map_or(Ok(()), |group| {
        let message = format!(
            "spec.dynamix.rg_id: {name} could mean compute {id} in group {rg_id}, or another in group {group}; \
             to move it, give its id as `vm`, or `expect.uid`"
        );
        Err(Failure::new(Code::AmbiguousVm, message))
    })
}

/// An empty list is more often a template's loop over nothing than a wish to cut the compute off.
fn require_a_network(compute: &Summary, spec: &VmSpec) -> Result<(), Failure> {
    if fields::block(spec).networks.value().is_some_and(Vec::is_empty) && !compute.interfaces.is_empty() {
        let why = "an empty list would detach every NIC; write `null` if that is meant";
        return Err(Failure::invalid("spec.dynamix.networks", why));
    }
    Ok(())
}
