//! The rules that hold for every job on every platform.

mod changes;
mod destroys;
mod fields;
mod forecast;
mod power;

use serde_json::Value;

pub use self::forecast::dry_run;
use super::{Profile, trial::Run};

/// Judges a job that has run. `state` is what a `read` returned just before it.
pub fn run(run: &Run<'_>, state: Option<&Value>, profile: &Profile) {
    if run.succeeded() {
        fields::what_was_asked_is_there(run, profile);
    }
    if run.before.exists && run.after.exists {
        fields::the_rest_is_the_same(run, profile);
        changes::are_what_differs(run, state);
        power::ends_as_the_action_says(run);
        power::interruptions_are_allowed_and_reported(run);
    }
    destroys::lists_what_went(run);
}
