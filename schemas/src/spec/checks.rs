//! Checks that several blocks of the spec share.

use std::collections::BTreeMap;

use crate::{Name, Patch, Problem, Size};

pub(super) fn not_zero(size: Option<&Size>, field: &str) -> Result<(), Problem> {
    match size {
        Some(size) if size.bytes() == 0 => Err(Problem::at(field, "must be more than zero")),
        _ => Ok(()),
    }
}

/// Checks the names in a map, and each entry that is not null.
pub(super) fn each<T>(
    field: &str,
    entries: &BTreeMap<String, Patch<T>>,
    check: impl Fn(&T) -> Result<(), Problem>,
) -> Result<(), Problem> {
    entries.iter().try_for_each(|(name, entry)| {
        // Serialized, it would read as null, and remove what the caller meant to leave alone.
        let checked = match entry {
            Patch::Absent => Err(Problem::new("leave an absent entry out of the map")),
            _ => name.parse::<Name>().and_then(|_| entry.value().map_or(Ok(()), &check)),
        };
        checked.map_err(|problem| problem.within(name).within(field))
    })
}
