//! One virsh command, built so that users' text stays text.

use std::{fmt::Display, time::Duration};

use uuid::Uuid;

pub(super) const USUAL_PATIENCE: Duration = Duration::from_secs(120);

/// One virsh command.
#[derive(Clone, Debug)]
pub struct Command {
    pub(super) name: &'static str,
    pub(super) options: Vec<String>,
    pub(super) input: Option<String>,
    pub(super) patience: Duration,
}

impl Command {
    pub fn new(name: &'static str) -> Self {
        Self { name, options: Vec::new(), input: None, patience: USUAL_PATIENCE }
    }

    /// A command on one domain. Never by name: virsh would take the name `5` for another domain's id.
    pub fn on(name: &'static str, domain: Uuid) -> Self {
        Self::new(name).with("domain", domain)
    }

    /// Joined with `=`, so that no value can pass for an option.
    pub fn with(mut self, option: &str, value: impl Display) -> Self {
        self.options.push(format!("--{option}={value}"));
        self
    }

    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.options.extend(flags.iter().map(|flag| format!("--{flag}")));
        self
    }

    /// XML goes by standard input, where no other user of the machine can see it.
    pub fn xml(mut self, document: impl Display) -> Self {
        self.input = Some(document.to_string());
        self.with("file", "/dev/stdin")
    }

    /// For a call that copies a disk or a guest's memory. Keepalives still notice a dead connection.
    pub fn lengthy(mut self) -> Self {
        self.patience = Duration::from_secs(12 * 3600);
        self
    }

    /// In virsh's own syntax, in which nothing is special between single quotes.
    pub(super) fn quoted(&self) -> String {
        let options = self.options.iter().map(|option| format!(" '{}'", option.replace('\'', r"'\''")));
        std::iter::once(self.name.to_owned()).chain(options).collect()
    }
}
