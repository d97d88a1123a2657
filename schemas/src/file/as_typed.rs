//! Undoes what a parser guesses about a value with no quotes. A parser does not know the field, so it reads
//! `12_345` as a number even for a password, and a value that was left blank as `null`.
//!
//! Afterwards every text field holds the characters that were typed, and every `null` is one that was written.
//! Free-form values, such as `metadata`, have no type to go by and keep the parser's.

use serde_json::Value;

use super::text_fields::is_text_field;
use crate::Problem;

/// Gives the characters in the file of the value at a path.
pub(super) type Source<'a> = dyn Fn(&[String]) -> Option<&'a str> + 'a;

/// Restores a job that was read as YAML, or refuses its first blank value.
pub(super) fn restore_yaml(job: &mut Value, source: &Source<'_>) -> Result<(), Problem> {
    each_scalar(job, &mut Vec::new(), &|value, path| {
        if is_blank(value, || source(path).unwrap_or_default()) {
            return Err(blank(path));
        }
        if is_out_of_range(value) || (value.is_boolean() || value.is_number()) && is_text_field(path) {
            restore_text(value, path, source);
        }
        Ok(())
    })
}

/// JSON has no blank values, and only its decimals have more than one spelling.
pub(super) fn restore_json(job: &mut Value, source: &Source<'_>) -> Result<(), Problem> {
    each_scalar(job, &mut Vec::new(), &|value, path| {
        if value.is_f64() && is_text_field(path) {
            restore_text(value, path, source);
        }
        Ok(())
    })
}

fn each_scalar(
    value: &mut Value,
    path: &mut Vec<String>,
    visit: &impl Fn(&mut Value, &[String]) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let mut enter = |part: String, inner: &mut Value| {
        path.push(part);
        each_scalar(inner, path, visit)?;
        path.pop();
        Ok(())
    };
    match value {
        Value::Object(fields) => fields.iter_mut().try_for_each(|(name, field)| enter(name.clone(), field)),
        Value::Array(items) => {
            items.iter_mut().enumerate().try_for_each(|(position, item)| enter(position.to_string(), item))
        }
        scalar => visit(scalar, path),
    }
}

fn restore_text(value: &mut Value, path: &[String], source: &Source<'_>) {
    // A tag can make a number of quoted text, as in `!!int "4"`. The quotes are no part of the value.
    let is_bare = |typed: &&str| typed.starts_with(|c: char| c.is_ascii_alphanumeric() || "+-.".contains(c));
    if let Some(typed) = source(path).filter(is_bare) {
        *value = typed.trim_end().into();
    }
}

/// A number that JSON cannot hold has been read as text, but in the parser's spelling: `12e4567` as `.inf`.
fn is_out_of_range(value: &Value) -> bool {
    value.as_str().is_some_and(|text| {
        let is_long =
            text.trim_start_matches('-').parse::<u128>().is_ok_and(|whole| whole > i64::MAX as u128);
        is_long || matches!(text, ".inf" | "-.inf" | ".nan")
    })
}

fn is_blank<'a>(value: &Value, typed: impl FnOnce() -> &'a str) -> bool {
    match value {
        Value::Null => !matches!(typed().to_ascii_lowercase().as_str(), "null" | "~"),
        // A `|` or `>` with nothing under it.
        Value::String(text) => text.trim().is_empty() && !typed().starts_with(['"', '\'']),
        _ => false,
    }
}

fn blank(path: &[String]) -> Problem {
    let mut path = path.to_vec();
    // YAML reads `{team:web}` as the name `team:web` with no value. What follows the colon may be a password.
    let message = if let Some(name) = path.last_mut()
        && let Some(colon) = name.find(':')
    {
        name.truncate(colon);
        "put a space after the colon"
    } else {
        "the value is blank; give one, leave it out, or write `null` if you mean that"
    };
    Problem { path, message: message.into() }
}
