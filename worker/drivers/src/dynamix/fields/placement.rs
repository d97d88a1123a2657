//! Where the compute may run.

use serde_json::json;
use vmjobs_schemas::{
    Failure, Patch,
    spec::dynamix::{AffinityRule, DynamixSpec},
};

use super::values::{or_default, text, typed};
use crate::dynamix::{
    draft::Draft,
    model::{Compute, Rule},
    step::Write,
};

pub fn show(compute: &Compute, block: &mut DynamixSpec) {
    let rules = |anti| {
        let all = compute.rules(anti);
        let distinct = all.iter().enumerate().filter(|(position, rule)| !all[..*position].contains(rule));
        typed(distinct.map(|(_, rule)| json!(rule)).collect())
    };
    block.affinity_label = Patch::observed(text(&compute.affinity_label));
    (block.affinity_rules, block.anti_affinity_rules) = (rules(false), rules(true));
    block.pin_to_stack = compute.pinned.into();
}

pub fn affinity(draft: &mut Draft, block: &DynamixSpec) -> Result<(), Failure> {
    if let Some(label) = or_default(&block.affinity_label) {
        draft.ensure(Write::AffinityLabel { label }, "set the affinity label");
    }
    rules(draft, false, &block.affinity_rules)?;
    rules(draft, true, &block.anti_affinity_rules)
}

pub fn pin(draft: &mut Draft, block: &DynamixSpec) {
    if let Some(pinned) = or_default(&block.pin_to_stack) {
        draft.ensure(Write::Pin { pinned }, if pinned { "pin to its host" } else { "unpin" });
    }
}

fn rules(draft: &mut Draft, anti: bool, wanted: &Patch<Vec<AffinityRule>>) -> Result<(), Failure> {
    let Some(wanted) = or_default(wanted) else { return Ok(()) };
    let on_the_wire = |AffinityRule { topology, policy, mode, key, value }| Rule {
        topology: topology.to_string(),
        policy: policy.to_string(),
        mode: mode.to_string(),
        key,
        value,
    };
    let wanted: Vec<_> = wanted.into_iter().map(on_the_wire).collect();
    let kind = if anti { "anti-affinity" } else { "affinity" };
    for rule in draft.compute.rules(anti).clone().into_iter().filter(|rule| !wanted.contains(rule)) {
        let left = draft.compute.rules(anti).iter().filter(|other| **other == rule).count().saturating_sub(1);
        let copy = if left > 0 { format!("copy {} of ", left + 1) } else { String::new() };
        let summary = format!("remove {copy}the {kind} rule {}", in_words(&rule));
        draft.push(Write::RemoveRule { anti, rule, left }, summary);
    }
    for rule in wanted {
        if rule.value.is_empty()
            && draft.compute.is_on_platform_3()
            && !draft.compute.rules(anti).contains(&rule)
        {
            let path = format_args!("spec.dynamix.{}_rules", kind.replace('-', "_"));
            return Err(Failure::invalid(path, "platform 3 takes no rule without a `value`"));
        }
        let summary = format!("add the {kind} rule {}", in_words(&rule));
        draft.ensure(Write::AddRule { anti, rule }, summary);
    }
    Ok(())
}

fn in_words(Rule { topology, policy, mode, key, value }: &Rule) -> String {
    format!("{key} {mode} {value:?} ({topology}, {policy})")
}
