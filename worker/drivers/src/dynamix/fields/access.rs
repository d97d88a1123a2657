//! Who has been given access to the compute.

use serde_json::json;
use vmjobs_schemas::spec::dynamix::DynamixSpec;

use super::values::{or_default, typed};
use crate::dynamix::{draft::Draft, model::Compute, step::Write};

pub fn show(compute: &Compute, block: &mut DynamixSpec) {
    let grants = compute.acl.compute_acl.iter();
    let users = grants.map(|grant| json!({"username": grant.user_group_id, "access_type": grant.right}));
    block.user_access = typed(users.collect());
}

pub fn plan(draft: &mut Draft, block: &DynamixSpec) {
    let Some(wanted) = or_default(&block.user_access) else { return };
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
