//! Small conversions that several fields share.

use vmjobs_schemas::{Failure, Patch};

pub fn shown_text(value: Option<&str>) -> Patch<String> {
    Patch::observed(value.map(String::from))
}

pub fn unless_default<T: Default + PartialEq>(group: T) -> Patch<T> {
    Patch::observed(Some(group).filter(|group| *group != T::default()))
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Property strings have no escapes, so a `,` in a user's text would set another property.
pub fn word<'a>(path: &str, text: &'a str) -> Result<&'a str, Failure> {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c)) {
        return Ok(text);
    }
    Err(Failure::invalid(path, "must be letters, digits, `-`, `_`, `+` or `.`"))
}
