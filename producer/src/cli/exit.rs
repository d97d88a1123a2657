//! How a command ends.

use std::{fmt::Display, io, process::ExitCode};

use vmjobs::{Error, Status, http, render};

use crate::output;

/// Ordered so that the greatest of several is the one to exit with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    #[default]
    Success = 0,
    JobDidNotSucceed = 1,
    BadInput = 2,
    Unreachable = 3,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        if status == Status::Succeeded { Self::Success } else { Self::JobDidNotSucceed }
    }
}

impl From<&Error> for Exit {
    fn from(error: &Error) -> Self {
        match error {
            Error::Settings(_) | Error::InvalidJob { .. } => Self::BadInput,
            _ => Self::Unreachable,
        }
    }
}

/// Why a command stopped short.
#[derive(Debug)]
pub struct Failure {
    exit: Exit,
    reasons: Vec<String>,
}

impl Failure {
    pub fn bad_input(reasons: impl IntoIterator<Item: Display>) -> Self {
        Self { exit: Exit::BadInput, reasons: reasons.into_iter().map(|reason| reason.to_string()).collect() }
    }

    /// Says what follows from bad input.
    pub fn then(mut self, consequence: &str) -> Self {
        self.reasons.extend((self.exit == Exit::BadInput).then(|| consequence.into()));
        self
    }

    /// Says what the reasons are about.
    pub fn about(self, subject: &str) -> Self {
        Self { reasons: self.reasons.iter().map(|reason| format!("{subject}: {reason}")).collect(), ..self }
    }

    pub fn report(self) -> Exit {
        for reason in self.reasons {
            output::note(format_args!("error: {}", render::printable(&reason)));
        }
        self.exit
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { exit: Exit::from(&error), reasons: vec![error.to_string()] }
    }
}

impl From<http::Error> for Failure {
    fn from(error: http::Error) -> Self {
        let exit = match &error {
            http::Error::Refused(problem) => match problem.status {
                409 => Exit::JobDidNotSucceed,
                400 | 404 | 413 | 422 => Exit::BadInput,
                _ => Exit::Unreachable,
            },
            http::Error::Settings(_) => Exit::BadInput,
            _ => Exit::Unreachable,
        };
        Self { exit, reasons: vec![with_advice(&error)] }
    }
}

/// The error, and where it helps the option to look at.
pub fn with_advice(error: &http::Error) -> String {
    match error {
        http::Error::Refused(problem) if problem.status == 401 => {
            format!("{error} (see --token-file and VMJOBS_TOKEN)")
        }
        _ => error.to_string(),
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // The reader has had enough, as `head` does.
            io::ErrorKind::BrokenPipe => Self { exit: Exit::Success, reasons: Vec::new() },
            _ => Self::bad_input([format!("cannot write to standard output: {error}")]),
        }
    }
}
