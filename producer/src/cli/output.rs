//! Answers go to standard output, and everything else to standard error. Neither panics on a closed pipe.

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

pub fn answer(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("events and answers have only text for keys")
}

/// `1 job`, `2 jobs`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Users' text as one word of a command that they may paste into a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_.:/@+".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// It draws on standard error, and only if that is a terminal.
pub fn progress(total: u64) -> ProgressBar {
    let template = match total {
        1 => "{spinner} waiting for the result, {elapsed}",
        _ => "{spinner} [{bar:20}] {pos}/{len} {elapsed}  {wide_msg}",
    };
    let style = ProgressStyle::with_template(template).expect("a valid template").progress_chars("=> ");
    let bar = ProgressBar::new(total).with_style(style);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn one<T: Serialize>(self, item: &T, for_people: impl FnOnce(&T) -> String) -> io::Result<()> {
        answer(if self.json { json(item) } else { for_people(item) })
    }

    /// A table, or for an empty list a note that there are no such `things`.
    pub fn list<T: Serialize, const N: usize>(
        self,
        things: &str,
        items: &[T],
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> io::Result<()> {
        if self.json {
            items.iter().try_for_each(|item| answer(json(item)))
        } else if items.is_empty() {
            note(format_args!("no {things}"));
            Ok(())
        } else {
            answer(crate::table::of(header, items.iter().map(row)))
        }
    }
}
