//! JSON values one after another, with `#` comments between them.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::error::{FileError, without_place};
use crate::read::Strict;

/// One object or array, and where it stands in the file.
pub(super) struct Found<'a, T> {
    pub value: T,
    pub text: &'a str,
    pub lines_before: u64,
}

/// Why there is no JSON object or array at some place.
pub(super) enum NotJson {
    /// What is there starts with neither `{` nor `[`.
    NoBracket {
        line: u64,
    },
    /// `//` or `/*`.
    SlashComment {
        line: u64,
    },
    Malformed {
        line: u64,
        cause: String,
    },
}

impl From<NotJson> for FileError {
    fn from(not_json: NotJson) -> Self {
        match not_json {
            NotJson::NoBracket { line } => Self::at(line, "expected a job in JSON, like the first"),
            NotJson::SlashComment { line } => {
                Self::at(line, "`//` and `/*` start no comment; remove the comment, or start it with `#`")
            }
            NotJson::Malformed { line, cause } => Self::at(line, cause),
        }
    }
}

/// What follows the object or array that `text` starts with.
pub(super) fn after_first_value(text: &str) -> Result<&str, NotJson> {
    let mut cursor = Cursor::new(text);
    cursor.take::<IgnoredAny>()?;
    Ok(cursor.rest)
}

pub(super) fn values(text: &str) -> Result<Vec<Found<'_, Value>>, FileError> {
    let (mut cursor, mut values) = (Cursor::new(text), Vec::new());
    while !cursor.rest.is_empty() {
        let Found { value: Strict(value), text, lines_before } = cursor.take()?;
        values.push(Found { value, text, lines_before });
    }
    Ok(values)
}

/// A place in a file. It never rests on white space or a `#` comment.
struct Cursor<'a> {
    rest: &'a str,
    lines_before: u64,
}

impl<'a> Cursor<'a> {
    fn new(text: &'a str) -> Self {
        let mut cursor = Self { rest: text, lines_before: 0 };
        cursor.advance(0);
        cursor
    }

    fn take<T: DeserializeOwned>(&mut self) -> Result<Found<'a, T>, NotJson> {
        let Self { rest, lines_before } = *self;
        if starts_slash_comment(rest) {
            return Err(NotJson::SlashComment { line: lines_before + 1 });
        }
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let Some(value) = rest.starts_with(['{', '[']).then(|| values.next()).flatten() else {
            return Err(NotJson::NoBracket { line: lines_before + 1 });
        };
        let value = value.map_err(|error| self.explain(&error))?;
        self.advance(values.byte_offset());
        Ok(Found { value, text: &rest[..values.byte_offset()], lines_before })
    }

    fn advance(&mut self, bytes: usize) {
        let mut rest = self.rest[bytes..].trim_start();
        while rest.starts_with('#') {
            rest = rest.trim_start_matches(|c| c != '\n').trim_start();
        }
        self.lines_before += self.rest[..self.rest.len() - rest.len()].matches('\n').count() as u64;
        self.rest = rest;
    }

    fn explain(&self, error: &serde_json::Error) -> NotJson {
        let text = self.rest.split('\n').nth(error.line().saturating_sub(1));
        let at_fault = text.and_then(|text| text.get(error.column().saturating_sub(1)..));
        let line = self.lines_before + error.line() as u64;
        if at_fault.is_some_and(starts_slash_comment) {
            NotJson::SlashComment { line }
        } else {
            NotJson::Malformed { line, cause: without_place(&error.to_string()).into() }
        }
    }
}

fn starts_slash_comment(text: &str) -> bool {
    text.starts_with("//") || text.starts_with("/*")
}
