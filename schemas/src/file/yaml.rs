//! YAML, read so that text stays as it was typed and no error quotes a secret.

use serde_json::Value;
use serde_saphyr::budget::{Budget, EnforcingPolicy, check_yaml_budget};

use super::error::{FileError, without_place};
use crate::{Problem, limits, read::Strict};

pub(super) fn documents(text: &str) -> Result<Vec<Value>, FileError> {
    let documents = serde_saphyr::from_multiple_with_options(text, options(text)).map_err(|error| {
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

pub(super) fn options(text: &str) -> serde_saphyr::Options {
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
        budget: budget(most_events(text)),
    }
}

/// The parser's own limit on aliases starts again with each document. Its count of events does not, so the file
/// may have those that were typed, and a fixed number more.
fn most_events(text: &str) -> usize {
    if !text.contains('&') {
        return usize::MAX;
    }
    let typed = budget(usize::MAX).map(|budget| check_yaml_budget(text, budget, EnforcingPolicy::AllContent));
    match typed {
        Some(Ok(typed)) if typed.breached.is_none() => typed.events + limits::ALIAS_EXPANSION,
        // Reading will fail too, and says why. It must not expand without end on its way there.
        _ => text.len() + limits::ALIAS_EXPANSION,
    }
}

fn budget(max_events: usize) -> Option<Budget> {
    serde_saphyr::budget! {
        max_events: max_events,
        max_nodes: usize::MAX,
        max_documents: usize::MAX,
        max_merge_keys: usize::MAX,
        max_total_scalar_bytes: limits::FILE_BYTES,
        enforce_alias_anchor_ratio: false,
        max_recorded_anchor_events: 50_000,
    }
}

/// One YAML document, which reads back as it is.
pub fn to_yaml(value: &impl serde::Serialize) -> String {
    serde_saphyr::to_string(value).expect("jobs have only text for keys")
}
