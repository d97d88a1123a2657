//! The changes that a guest does not notice. In each set, removals come before additions.

use vmjobs_schemas::{Failure, Patch, spec::dynamix::AffinityRule};

use super::{
    draft::Draft,
    limits::{self, or_default},
};
use crate::dynamix::{compute::Rule, steps::Write, unverified};

pub fn plan(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let (spec, block) = (draft.spec, limits::block(draft.spec));
    // A move renames too, and the new name need only be free in the new group.
    let moves = block.rg_id.is_some_and(|group| group != draft.compute.summary.rg_id);
    if let Some(name) = block.name.as_ref().filter(|_| !moves) {
        draft.ensure(Write::Rename { name: name.to_string() }, format!("rename to {name}"));
    }
    if let Some(text) =
        or_default(&spec.description).filter(|text| text != draft.compute.summary.description())
    {
        draft.push(Write::Describe { text }, "set the description");
    }
    if let Some(autostart) = or_default(&spec.autostart) {
        let options = limits::differing(
            &draft.compute.recent.0,
            vec![("autostart", unverified::AUTO_START, autostart.into())],
        )?;
        draft.ensure(Write::SetOptions { options }, "set autostart");
    }
    if let Some(label) = or_default(&block.affinity_label) {
        draft.ensure(Write::AffinityLabel { label }, "set the affinity label");
    }
    rules(draft, false, &block.affinity_rules);
    rules(draft, true, &block.anti_affinity_rules);
    tags(draft)?;
    access(draft);
    Ok(())
}

pub fn pin(draft: &mut Draft<'_>) {
    if let Some(pinned) = or_default(&limits::block(draft.spec).pin_to_stack) {
        draft.ensure(Write::Pin { pinned }, if pinned { "pin to its host" } else { "unpin" });
    }
}

fn rules(draft: &mut Draft<'_>, anti: bool, wanted: &Patch<Vec<AffinityRule>>) {
    let Some(wanted) = or_default(wanted) else { return };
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
        let summary = format!("remove the {kind} rule on {}", rule.key);
        draft.push(Write::RemoveRule { anti, rule, left }, summary);
    }
    for rule in wanted {
        let summary = format!("add an {kind} rule on {}", rule.key);
        draft.ensure(Write::AddRule { anti, rule }, summary);
    }
}

fn tags(draft: &mut Draft<'_>) -> Result<(), Failure> {
    let held = &draft.compute.summary.tags;
    let differing: Vec<_> =
        draft.spec.labels.iter().filter(|(key, value)| held.get(*key) != value.value()).collect();
    limits::require_few_label_changes(differing.len())?;
    for (key, value) in differing {
        // Whether adding a tag that exists replaces it is not known.
        draft.ensure(Write::RemoveTag { key: key.clone() }, format!("remove tag {key}"));
        if let Some(value) = value.value() {
            draft.push(Write::AddTag { key: key.clone(), value: value.clone() }, format!("add tag {key}"));
        }
    }
    Ok(())
}

fn access(draft: &mut Draft<'_>) {
    let Some(wanted) = or_default(&limits::block(draft.spec).user_access) else { return };
    let held: Vec<_> =
        draft.compute.acl.compute_acl.iter().map(|grant| grant.user_group_id.clone()).collect();
    for user in held.iter().filter(|user| wanted.iter().all(|access| access.username != **user)) {
        draft.push(Write::Revoke { user: user.clone() }, format!("revoke {user}'s access"));
    }
    for access in wanted {
        let (user, right) = (access.username, access.access_type.to_string());
        let summary = format!("give {user} {right} access");
        draft.ensure(Write::Grant { update: held.contains(&user), user, right }, summary);
    }
}
