//! Bounds what a platform's words and a VM's details can take in a job's record.

use serde_json::Value;
use vmjobs_schemas::{Change, Failure, Outcome, Resource, limits::footprint};

use super::script::encode;

/// An outcome with a larger footprint is never stored.
const LARGEST: usize = 2 << 20;
/// A longer outcome comes with a summary, to take its place if `lib/retention.lua` needs the room.
const LONG: usize = 16 << 10;
const LONGEST_MESSAGE: usize = 2000;
const LONGEST_VALUE: usize = 200;
const MOST_ENTRIES: usize = 20;
const NOTE: &str =
    "this result was too large to keep whole: it has no `state`, and its lists and texts may be cut short";

/// The JSON of the outcome, and of its summary if it needs one.
pub fn stored(outcome: &Outcome) -> (String, Option<String>) {
    let whole = encode(outcome);
    if whole.len() <= LONG {
        (whole, None)
    } else if footprint(whole.as_bytes()) <= LARGEST {
        (whole, Some(encode(&summary(outcome))))
    } else {
        (encode(&summary(outcome)), None)
    }
}

/// The start of a message, for a timeline or a target's status.
pub fn brief(message: &str) -> &str {
    &message[..message.floor_char_boundary(LONGEST_MESSAGE)]
}

pub fn brief_failure(failure: &Failure) -> Failure {
    Failure { message: brief(&failure.message).into(), ..failure.clone() }
}

fn summary(outcome: &Outcome) -> Outcome {
    let text = |text: &String| text[..text.floor_char_boundary(LONGEST_VALUE)].to_owned();
    let value =
        |value: &Value| if encode(value).len() > LONGEST_VALUE { "(too long)".into() } else { value.clone() };
    let change = |change: &Change| Change {
        path: text(&change.path),
        from: value(&change.from),
        to: value(&change.to),
    };
    let resource = |resource: &Resource| Resource {
        addresses: first(&resource.addresses, text),
        details: Default::default(),
        ..resource.clone()
    };
    let mut short = Outcome {
        changes: first(&outcome.changes, change),
        destroys: first(&outcome.destroys, Clone::clone),
        spared: first(&outcome.spared, Clone::clone),
        steps: first(&outcome.steps, text),
        resource: outcome.resource.as_ref().map(resource),
        state: None,
        warnings: [vec![NOTE.into()], first(&outcome.warnings, text)].concat(),
        error: outcome.error.as_ref().map(brief_failure),
        first_error: outcome.first_error.as_ref().map(brief_failure),
        plan: outcome.plan.clone(),
        irreversible: first(&outcome.irreversible, text),
        were_unset: outcome.were_unset.clone(),
        unexpected: first(&outcome.unexpected, text),
        omitted: Vec::new(),
        ..*outcome
    };
    let differences = [
        ("state", short.state != outcome.state),
        ("resource", short.resource != outcome.resource),
        ("error.message", short.error != outcome.error),
        ("first_error.message", short.first_error != outcome.first_error),
        ("changes", short.changes != outcome.changes),
        ("steps", short.steps != outcome.steps),
        ("warnings", short.warnings[1..] != outcome.warnings[..]),
        ("spared", short.spared != outcome.spared),
        ("destroys", short.destroys != outcome.destroys),
    ];
    short.omitted =
        differences.iter().filter(|(_, is_cut)| *is_cut).map(|(path, _)| path.to_string()).collect();
    short
}

fn first<T>(entries: &[T], shorten: impl Fn(&T) -> T) -> Vec<T> {
    entries.iter().take(MOST_ENTRIES).map(shorten).collect()
}
