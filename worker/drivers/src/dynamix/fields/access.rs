//! Who has been given access to the compute.

use serde_json::json;
use vmjobs_schemas::spec::dynamix::{DynamixSpec, UserAccess};

use super::values::{or_default, typed};
use crate::dynamix::{draft::Draft, model::Compute, step::Write};

pub fn show(compute: &Compute, block: &mut DynamixSpec) {
    let grants = compute.acl.compute_acl.iter();
    let users = grants.map(|grant| json!({"username": grant.user_group_id, "access_type": grant.right}));
    block.user_access = typed(users.collect());
}

pub fn plan(draft: &mut Draft, block: &DynamixSpec) {
    let Some(wanted) = or_default(&block.user_access) else { return };
    revoke_all_but(draft, &wanted);
    for access in wanted {
        let (user, right) = (access.username, access.access_type.to_string());
        let summary = format!("give {user} {right} access");
        let update = draft.compute.acl.compute_acl.iter().any(|grant| grant.user_group_id == user);
        draft.ensure(Write::Grant { update, user, right }, summary);
    }
}

pub fn revoke_all_but(draft: &mut Draft, wanted: &[UserAccess]) {
    let held = draft.compute.acl.compute_acl.clone().into_iter().map(|grant| grant.user_group_id);
    for user in held.filter(|user| wanted.iter().all(|access| access.username != *user)) {
        let summary = format!("revoke {user}'s access");
        draft.push(Write::Revoke { user }, summary);
    }
}
