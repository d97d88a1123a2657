use std::fmt;

use crate::Problem;

/// A problem in a file, with its place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct FileError {
    /// The line, counted from 1, unless the whole file is at fault.
    pub line: Option<u64>,
    /// The field and the cause.
    pub problem: Problem,
}

impl FileError {
    pub(super) fn at(line: u64, message: impl fmt::Display) -> Self {
        Self { line: Some(line), problem: Problem::new(message) }
    }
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

/// A parser's message without its own note of the line and column.
pub(super) fn without_place(message: &str) -> &str {
    message.split_once(" at line ").map_or(message, |(cause, _)| cause)
}
