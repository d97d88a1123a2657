//! YAML, read so that text stays as it was typed and no error quotes a secret.

use serde_json::Value;

use super::error::{FileError, without_place};
use crate::{Problem, limits};

pub(super) fn documents(text: &str) -> Result<Vec<Value>, FileError> {
    serde_saphyr::from_multiple_with_options(text, options()).map_err(|error| {
        let problem = match error.original_error() {
            // Its own message quotes the tag, which may be a password.
            serde_saphyr::Error::UnsupportedTag { .. } => {
                Problem::new("`!` starts a YAML tag; put text that starts with it in quotes")
            }
            _ => {
                Problem::new(without_place(&error.render_with_formatter(&serde_saphyr::UserMessageFormatter)))
            }
        };
        FileError { line: error.location().map(|location| location.line()), problem }
    })
}

/// YAML reads `{team:web}` as the name `team:web` with the value null, which here would mean "remove it". What
/// follows the colon may be a password, so it is not quoted.
pub(super) fn refuse_glued_colons(value: &Value) -> Result<(), Problem> {
    value.as_object().into_iter().flatten().try_for_each(|(name, value)| match name.split_once(':') {
        Some((field, _)) if value.is_null() => Err(Problem::new("put a space after the colon").within(field)),
        _ => refuse_glued_colons(value).map_err(|problem| problem.within(name)),
    })
}

pub(super) fn options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        // Otherwise `on`, `no` and `0104` would not stay the text that was typed.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        // Otherwise `password: !x` would be null, and remove the password.
        reject_unsupported_tags: true,
        // A snippet could show a password.
        with_snippet: false,
        // The size of the file bounds these. It does not bound what aliases expand to.
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_documents: usize::MAX,
            max_merge_keys: usize::MAX,
            max_total_scalar_bytes: limits::FILE_BYTES,
            enforce_alias_anchor_ratio: false,
            max_recorded_anchor_events: 50_000,
        },
    }
}
