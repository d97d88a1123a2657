//! Errors, in Proxmox's words.

use std::{collections::BTreeMap, fmt::Display};

pub type Result<T = ()> = std::result::Result<T, ApiError>;

/// Problems by parameter name.
pub type Problems = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: u16,
    pub message: String,
    pub errors: Problems,
}

/// Returns a 500, as any plain failure in Proxmox does.
macro_rules! die {
    ($($text:tt)*) => {
        return Err($crate::proxmox::error::ApiError::failure(format_args!($($text)*)))
    };
}
pub(super) use die;

impl ApiError {
    pub fn new(status: u16, message: impl Display) -> Self {
        Self { status, message: format!("{message}\n"), errors: Problems::new() }
    }

    pub fn failure(message: impl Display) -> Self {
        Self::new(500, message)
    }

    pub fn parameter(name: &str, problem: impl Display) -> Self {
        Self::parameters([(name.to_owned(), problem.to_string())].into())
    }

    /// A 400 if there is any problem.
    pub fn unless_empty(problems: Problems) -> Result {
        if problems.is_empty() { Ok(()) } else { Err(Self::parameters(problems)) }
    }

    fn parameters(errors: Problems) -> Self {
        Self { errors, ..Self::new(400, "Parameter verification failed.") }
    }

    /// The error on one line, as the exit status of a task.
    pub fn exit_status(&self) -> String {
        let mut text = match self.status {
            500 => self.message.clone(),
            status => format!("{status} {}", self.message),
        };
        text.extend(self.errors.iter().map(|(name, problem)| format!("{name}: {problem}\n")));
        text.pop();
        text.replace('\n', " ")
    }

    pub fn prefixed(&self, prefix: impl Display) -> Self {
        Self::failure(format_args!("{prefix}{}", self.exit_status()))
    }
}
