//! Doing to one field what a spec says of it.

use vmjobs_schemas::{Failure, Patch, Problem};

pub fn apply<T: Clone>(field: &mut Option<T>, wanted: Patch<&T>) {
    *field = wanted.over(field.as_ref()).cloned();
}

/// For a value that the cluster respells, such as `1024Mi` as `1Gi`: one that reads as wanted stays as it is.
pub fn apply_as<T: PartialEq, Stored>(
    field: &mut Option<Stored>,
    wanted: Patch<&T>,
    read: impl FnOnce(&Stored) -> Option<T>,
    write: impl FnOnce(&T) -> Stored,
) {
    match wanted {
        Patch::Value(wanted) if field.as_ref().and_then(read).as_ref() != Some(wanted) => {
            *field = Some(write(wanted));
        }
        Patch::Null => *field = None,
        _ => {}
    }
}

/// Turns a broken naming rule into a refusal of the field at `path`.
pub fn invalid(path: impl ToString) -> impl FnOnce(Problem) -> Failure {
    move |problem| {
        Failure::invalid([vec![path.to_string()], problem.path].concat().join("."), problem.message)
    }
}

/// A group that holds nothing is left out of the state.
pub fn unless_empty<T: Default + PartialEq>(group: T) -> Option<T> {
    (group != T::default()).then_some(group)
}
