//! Answers go to standard output, and everything else to standard error. Neither panics on a closed pipe.

use std::{
    fmt::Display,
    io::{self, Write},
};

use vmjobs::Event;

pub fn answer(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn json(event: &Event) -> String {
    serde_json::to_string(event).expect("an event has only text for keys")
}

/// `1 job`, `2 jobs`.
pub fn jobs(count: usize) -> String {
    format!("{count} job{}", if count == 1 { "" } else { "s" })
}
