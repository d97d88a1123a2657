//! Each owner has keys and batch ids of its own. Redis has them behind the owner and a tab, which no name can hold.

use vmjobs_schemas::Owner;

/// A job's key or a batch's id, as Redis has it.
pub fn scoped(owner: Option<&Owner>, name: &str) -> String {
    owner.map_or_else(|| name.into(), |owner| format!("{owner}\t{name}"))
}

pub(super) fn unscoped(id: &str) -> (Option<Owner>, &str) {
    id.split_once('\t').map_or((None, id), |(owner, name)| (owner.parse().ok(), name))
}
