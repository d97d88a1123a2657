//! Files of jobs: YAML, JSON or JSON Lines, with one job or many.
//!
//! One rule picks the parser. A file that starts with a JSON object or array is JSON to its end, unless a YAML
//! document marker comes next. Every other file is YAML.

mod as_typed;
mod assignments;
mod error;
mod json;
mod outline;
mod placeholders;
mod text_fields;
mod yaml;

use std::{
    borrow::Cow,
    cell::OnceCell,
    collections::{HashMap, hash_map::Entry},
};

use serde_json::{Map, Value};

pub use self::{assignments::read_assignments, error::FileError, placeholders::Placeholders, yaml::to_yaml};
use self::{
    json::{Found, NotJson},
    outline::Outline,
};
use crate::{Job, Problem, limits};

/// The text of a file in UTF-8, or in UTF-16 with a byte order mark.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        _ => Err(Problem::new("the file is not UTF-8 text; save it as UTF-8")),
    }
}

/// Like [`decode_text`], and each line ends in LF, whether it was saved with LF, CRLF or CR.
pub fn decode_lines(bytes: &[u8]) -> Result<Cow<'_, str>, Problem> {
    let text = decode_text(bytes)?;
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text })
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
    let text = decode_lines(bytes).map_err(|problem| vec![problem.into()])?;
    // The YAML parser would skip a second byte order mark, and count its positions from there.
    let text = text.trim_start_matches('\u{feff}');
    read_text(text, complete).map_err(|mut errors| {
        errors.extend(no_break_space(text));
        errors
    })
}

fn read_text(
    text: &str,
    mut complete: impl FnMut(&mut Map<String, Value>),
) -> Result<Vec<Job>, Vec<FileError>> {
    let (mut jobs, mut errors) = (Vec::<Job>::new(), Vec::new());
    let mut first_with_key = HashMap::<_, usize>::new();
    for mut part in parse(text)? {
        for (place, mut value) in part.take_jobs() {
            let typed_well = part.restore(&place, &mut value);
            value.as_object_mut().map(&mut complete);
            let read = typed_well.and_then(|()| Job::from_value(value)).and_then(|job| match first_with_key
                .entry(job.key.clone())
            {
                Entry::Occupied(first) if jobs[*first.get()].fingerprint() != job.fingerprint() => {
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

fn parse(text: &str) -> Result<Vec<Part<'_>>, Vec<FileError>> {
    let why_yaml = match json::after_first_value(text) {
        Ok(next) if !next.starts_with("---") && !next.starts_with("...") => {
            let values = json::values(text).map_err(|error| vec![error])?;
            return Ok(values.into_iter().map(Part::json).collect());
        }
        // YAML would take the comment for part of a name or a value.
        Err(comment @ NotJson::SlashComment { .. }) => return Err(vec![comment.into()]),
        // Whoever meant JSON needs this to make sense of an error about YAML.
        Err(NotJson::Malformed { line, cause }) => {
            Some(FileError::at(line, format_args!("this is not JSON ({cause}), so the file is read as YAML")))
        }
        Ok(_) | Err(NotJson::NoBracket { .. }) => None,
    };
    match yaml::documents(text) {
        Ok(documents) => match Outline::blank_merge(text) {
            None => Ok(vec![Part::yaml(text, documents)]),
            Some(line) => {
                Err(vec![FileError::at(line, "<<: the value is blank; give a map to merge, or leave it out")])
            }
        },
        Err(error) => Err(why_yaml.into_iter().chain([error]).collect()),
    }
}

/// Text that is copied from a web page has these. They cannot be seen, and the errors that they cause
/// point elsewhere.
fn no_break_space(text: &str) -> Option<FileError> {
    let has_one = |line: &str| line.trim_start_matches(' ').starts_with('\u{a0}') || line.contains(":\u{a0}");
    let line = text.lines().position(has_one)? as u64 + 1;
    Some(FileError::at(line, "this line has a no-break space (U+00A0); type a plain space in its place"))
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
    fn json(Found { value, text, lines_before }: Found<'a, Value>) -> Self {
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

    /// Makes the job at `place` say what was typed.
    fn restore(&self, place: &[String], job: &mut Value) -> Result<(), Problem> {
        let source = |path: &[String]| self.text.get(self.outline().bytes(place.iter().chain(path))?);
        if self.is_json { as_typed::restore_json(job, &source) } else { as_typed::restore_yaml(job, &source) }
    }

    fn line(&self, place: &[String], problem: &Problem) -> u64 {
        self.lines_before + self.outline().line(place.iter().chain(&problem.path))
    }

    fn outline(&self) -> &Outline {
        self.outline.get_or_init(|| Outline::of(self.text))
    }
}
