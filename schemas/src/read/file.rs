//! Files of jobs: YAML, JSON or JSON Lines, with one job or many.

use std::{
    borrow::Cow,
    cell::OnceCell,
    collections::{HashMap, hash_map::Entry},
    fmt,
};

use serde_json::{Map, Value};

use super::{json::Strict, outline::Outline};
use crate::{Job, Problem, limits};

/// A problem in a file, with its place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct FileError {
    /// The line, counted from 1, unless the whole file is at fault.
    pub line: Option<u64>,
    /// The field and the cause.
    pub problem: Problem,
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.problem),
            None => self.problem.fmt(f),
        }
    }
}

impl From<Problem> for FileError {
    fn from(problem: Problem) -> Self {
        Self { line: None, problem }
    }
}

/// The text of a file in UTF-8, or in UTF-16 with a byte order mark.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        _ => Err(Problem::new("the file is not UTF-8 text; save it as UTF-8")),
    }
}

/// Reads every job in a file, or gives the problem with each one that is not valid.
pub fn read_file(bytes: &[u8]) -> Result<Vec<Job>, Vec<FileError>> {
    read_file_with(bytes, |_| {})
}

/// Like [`read_file`], but `complete` may first fill in what a job leaves out, such as its key.
pub fn read_file_with(
    bytes: &[u8],
    complete: impl FnMut(&mut Map<String, Value>),
) -> Result<Vec<Job>, Vec<FileError>> {
    if bytes.len() > limits::FILE_BYTES {
        return Err(vec![Problem::new("the file is larger than 256 MiB").into()]);
    }
    let text = decode_text(bytes).map_err(|problem| vec![problem.into()])?;
    read_text(&text, complete).map_err(|mut errors| {
        errors.extend(no_break_space(&text));
        errors
    })
}

fn read_text(
    text: &str,
    mut complete: impl FnMut(&mut Map<String, Value>),
) -> Result<Vec<Job>, Vec<FileError>> {
    let (mut jobs, mut errors) = (Vec::<Job>::new(), Vec::new());
    let mut first_with_key = HashMap::<_, usize>::new();
    for mut part in parse(text).map_err(|error| vec![error])? {
        for (place, mut value) in part.take_jobs() {
            value.as_object_mut().map(&mut complete);
            let typed_well = if part.is_json { Ok(()) } else { refuse_glued_colons(&value) };
            let read = typed_well.and_then(|()| Job::from_value(value)).and_then(|job| match first_with_key
                .entry(job.key.clone())
            {
                Entry::Occupied(first) if jobs[*first.get()].digest() != job.digest() => {
                    Err(Problem::at("key", "an earlier, different job in this file has the same key"))
                }
                entry => {
                    entry.or_insert(jobs.len());
                    Ok(job)
                }
            });
            match read {
                Ok(job) => jobs.push(job),
                Err(problem) => errors.push(FileError { line: Some(part.line(&place, &problem)), problem }),
            }
        }
    }
    match (errors.is_empty(), jobs.is_empty()) {
        (true, false) => Ok(jobs),
        (true, true) => Err(vec![Problem::new("the file holds no job").into()]),
        (false, _) => Err(errors),
    }
}

/// Text that is copied from a web page has these. They cannot be seen, and the errors that they cause
/// point elsewhere.
fn no_break_space(text: &str) -> Option<FileError> {
    let has_one = |line: &str| line.trim_start_matches(' ').starts_with('\u{a0}') || line.contains(":\u{a0}");
    let line = text.lines().position(has_one)? as u64 + 1;
    let problem = Problem::new("this line has a no-break space (U+00A0); type a plain space in its place");
    Some(FileError { line: Some(line), problem })
}

/// A stretch of a file that is YAML by itself: the whole file, or one value of JSON Lines.
struct Part<'a> {
    text: &'a str,
    lines_before: u64,
    is_json: bool,
    documents: Vec<Value>,
    outline: OnceCell<Outline>,
}

impl<'a> Part<'a> {
    fn json(text: &'a str, lines_before: u64, value: Value) -> Self {
        Self { text, lines_before, is_json: true, documents: vec![value], outline: OnceCell::new() }
    }

    fn yaml(text: &'a str, documents: Vec<Value>) -> Self {
        Self { text, lines_before: 0, is_json: false, documents, outline: OnceCell::new() }
    }

    /// Each job, with the path that leads to it. A document is a job or a list of jobs.
    fn take_jobs(&mut self) -> Vec<(Vec<String>, Value)> {
        let mut jobs = Vec::new();
        for (number, document) in std::mem::take(&mut self.documents).into_iter().enumerate() {
            match document {
                Value::Null => {}
                Value::Array(items) => {
                    let place = |position: usize| vec![number.to_string(), position.to_string()];
                    jobs.extend(items.into_iter().enumerate().map(|(position, job)| (place(position), job)));
                }
                job => jobs.push((vec![number.to_string()], job)),
            }
        }
        jobs
    }

    fn line(&self, place: &[String], problem: &Problem) -> u64 {
        let outline = self.outline.get_or_init(|| Outline::of(self.text));
        self.lines_before + outline.line(place.iter().chain(&problem.path))
    }
}

fn parse(text: &str) -> Result<Vec<Part<'_>>, FileError> {
    match parse_json(text) {
        Ok(parts) => Ok(parts),
        // YAML would take the comment for part of a name or a value.
        Err(NotJson::Comment { line }) => Err(FileError {
            line: Some(line),
            problem: Problem::new("`//` and `/*` start no comment; remove the comment, or start it with `#`"),
        }),
        Err(NotJson::Other { error, values_before }) => {
            // Where the first of several lines of JSON is at fault, YAML would blame the second.
            let meant_as_json = values_before > 0 || text.trim_start().starts_with("{\"");
            parse_yaml(text).map_err(|yaml_error| if meant_as_json { error } else { yaml_error })
        }
    }
}

/// Where a file stopped being JSON.
enum NotJson {
    Comment { line: u64 },
    Other { error: FileError, values_before: usize },
}

/// JSON values one after another, with `#` comments between them.
fn parse_json(text: &str) -> Result<Vec<Part<'_>>, NotJson> {
    let (mut parts, mut rest, mut lines_before) = (Vec::new(), text, 0);
    loop {
        let start = rest.len() - rest.trim_start().len();
        let length = match rest[start..].chars().next() {
            None => return Ok(parts),
            Some('#') => rest[start..].find('\n').map_or(rest.len(), |end| start + end),
            Some(first) => {
                let values_before = parts.len();
                let stop = |line: usize, cause: &str| NotJson::Other {
                    error: FileError { line: Some(lines_before + line as u64), problem: Problem::new(cause) },
                    values_before,
                };
                let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Strict>();
                let value = match values.next() {
                    Some(Ok(Strict(value))) if matches!(first, '{' | '[') => value,
                    Some(Err(error)) if is_at_comment(rest, &error) => {
                        return Err(NotJson::Comment { line: lines_before + error.line() as u64 });
                    }
                    Some(Err(error)) => return Err(stop(error.line(), without_place(&error.to_string()))),
                    _ => return Err(stop(rest[..start].matches('\n').count() + 1, "expected a job")),
                };
                parts.push(Part::json(&rest[..values.byte_offset()], lines_before, value));
                values.byte_offset()
            }
        };
        lines_before += rest[..length].matches('\n').count() as u64;
        rest = &rest[length..];
    }
}

fn is_at_comment(json: &str, error: &serde_json::Error) -> bool {
    let line = json.split('\n').nth(error.line().saturating_sub(1));
    let found = line.and_then(|line| line.get(error.column().saturating_sub(1)..));
    found.is_some_and(|found| found.starts_with("//") || found.starts_with("/*"))
}

fn parse_yaml(text: &str) -> Result<Vec<Part<'_>>, FileError> {
    match serde_saphyr::from_multiple_with_options(text, yaml_options()) {
        Ok(documents) => Ok(vec![Part::yaml(text, documents)]),
        Err(error) => {
            let problem = match error.original_error() {
                // Its own message quotes the tag, which may be a password.
                serde_saphyr::Error::UnsupportedTag { .. } => {
                    Problem::new("`!` starts a YAML tag; put text that starts with it in quotes")
                }
                _ => Problem::new(without_place(
                    &error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
                )),
            };
            Err(FileError { line: error.location().map(|location| location.line()), problem })
        }
    }
}

/// YAML reads `{team:web}` as the name `team:web` with the value null, which here would mean "remove it". What
/// follows the colon may be a password, so it is not quoted.
fn refuse_glued_colons(value: &Value) -> Result<(), Problem> {
    value.as_object().into_iter().flatten().try_for_each(|(name, value)| match name.split_once(':') {
        Some((field, _)) if value.is_null() => Err(Problem::new("put a space after the colon").within(field)),
        _ => refuse_glued_colons(value).map_err(|problem| problem.within(name)),
    })
}

fn without_place(message: &str) -> &str {
    message.split_once(" at line ").map_or(message, |(cause, _)| cause)
}

pub(super) fn yaml_options() -> serde_saphyr::Options {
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
