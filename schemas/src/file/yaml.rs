//! YAML, read so that text stays as it was typed and no error quotes a secret.

use serde_json::Value;

use super::error::{FileError, without_place};
use crate::{Problem, limits, read::Strict};

pub(super) fn documents(text: &str) -> Result<Vec<Value>, FileError> {
    let documents = serde_saphyr::from_multiple_with_options(text, options()).map_err(|error| {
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
    })?;
    Ok(documents.into_iter().map(|Strict(document)| document).collect())
}

pub(super) fn options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        // Otherwise `on`, `no` and `0104` would not stay the text that was typed.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        // Otherwise `.inf`, and a commit such as `12e4567`, would be refused as numbers out of range.
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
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
