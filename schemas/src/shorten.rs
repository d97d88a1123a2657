//! Making a result smaller, where it cannot be sent whole.

use std::mem::take;

use crate::{Outcome, Report};

/// What is left of an error's message.
const MESSAGE_BYTES: usize = 500;

/// Empties a field, and says whether it held anything.
type Omission = fn(&mut Outcome) -> bool;

/// The bulkiest come first, and what tells of a loss comes last.
const OMISSIONS: [(&str, Omission); 12] = [
    ("state", |outcome| outcome.state.take().is_some()),
    ("resource.backups", |outcome| outcome.resource.as_mut().is_some_and(|it| it.backups.take().is_some())),
    ("resource.snapshots", |outcome| {
        outcome.resource.as_mut().is_some_and(|it| it.snapshots.take().is_some())
    }),
    ("resource.details", |outcome| {
        outcome.resource.as_mut().is_some_and(|it| !take(&mut it.details).is_empty())
    }),
    ("error.message", |outcome| outcome.error.as_mut().is_some_and(|error| cut(&mut error.message))),
    ("first_error.message", |outcome| {
        outcome.first_error.as_mut().is_some_and(|error| cut(&mut error.message))
    }),
    ("changes", |outcome| !take(&mut outcome.changes).is_empty()),
    ("steps", |outcome| !take(&mut outcome.steps).is_empty()),
    ("warnings", |outcome| !take(&mut outcome.warnings).is_empty()),
    ("resource.addresses", |outcome| {
        outcome.resource.as_mut().is_some_and(|it| !take(&mut it.addresses).is_empty())
    }),
    ("spared", |outcome| !take(&mut outcome.spared).is_empty()),
    ("destroys", |outcome| !take(&mut outcome.destroys).is_empty()),
];

impl Outcome {
    /// Leaves out one more field, and names it in `omitted`. False if none is left that could go.
    pub fn shorten(&mut self) -> bool {
        let omitted = OMISSIONS.iter().find(|(_, omit)| omit(self));
        let unnamed = omitted.map(|(path, _)| (*path).to_owned()).filter(|path| !self.omitted.contains(path));
        self.omitted.extend(unnamed);
        omitted.is_some()
    }
}

impl Report {
    /// Like [`Outcome::shorten`]. The caller's `metadata` goes last.
    pub fn shorten(&mut self) -> bool {
        if self.outcome.shorten() {
            return true;
        }
        let had_metadata = !take(&mut self.metadata).is_empty();
        self.outcome.omitted.extend(had_metadata.then(|| "metadata".to_owned()));
        had_metadata
    }
}

fn cut(message: &mut String) -> bool {
    let is_long = message.len() > MESSAGE_BYTES;
    message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
    is_long
}
