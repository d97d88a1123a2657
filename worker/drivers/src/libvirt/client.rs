//! Runs `virsh`, with no shell.

use std::{fmt::Display, process::Stdio, time::Duration};

use tokio::io::AsyncWriteExt;
use uuid::Uuid;
use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure};

use super::errors::{classify, unanswered};
use crate::common::Context;

const USUAL_PATIENCE: Duration = Duration::from_secs(120);
/// Linux allows 128 KiB in one argument, and a batch of reads is one.
const BATCH_BYTES: usize = 96 << 10;

/// One virsh command.
#[derive(Clone, Debug)]
pub(super) struct Command {
    name: &'static str,
    options: Vec<String>,
    input: Option<String>,
    patience: Duration,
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
    fn quoted(&self) -> String {
        let options = self.options.iter().map(|option| format!(" '{}'", option.replace('\'', r"'\''")));
        std::iter::once(self.name.to_owned()).chain(options).collect()
    }
}

/// What one command printed.
pub(super) type Answer = Result<String, Fault>;

/// One libvirt daemon.
pub(super) struct Host {
    pub name: String,
    pub url: String,
    pub migrate_uri: Option<String>,
    pub context: Context,
}

struct Output {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

impl Host {
    /// Runs one command, once.
    pub async fn run(&self, command: Command) -> Answer {
        // virsh splits a lone argument into words, and takes several as they are.
        let arguments = [vec![command.name.to_owned()], command.options].concat();
        let running = async {
            let output = self.virsh(&arguments, command.input, command.patience).await?;
            if output.succeeded { Ok(output.stdout) } else { Err(classify(&output.stderr)) }
        };
        self.context.measure(command.name, running).await
    }

    /// Runs reads over one connection, which on a remote host saves a login for each.
    pub async fn read(&self, commands: Vec<Command>) -> Result<Vec<Answer>, Fault> {
        let end = Uuid::new_v4().to_string();
        let (mut answers, mut script, mut count) = (Vec::new(), String::new(), 0);
        let mut commands = commands.into_iter().peekable();
        while let Some(command) = commands.next() {
            script += &format!("{}; echo {end}; echo --err {end};", command.quoted());
            count += 1;
            if script.len() > BATCH_BYTES || commands.peek().is_none() {
                let batch = self.batch(std::mem::take(&mut script), std::mem::take(&mut count), &end);
                answers.extend(self.context.measure("read", batch).await?);
            }
        }
        Ok(answers)
    }

    /// [`read`](Self::read), for commands that are known in advance.
    pub async fn read_each<const N: usize>(&self, commands: [Command; N]) -> Result<[Answer; N], Fault> {
        Ok(self.read(commands.into()).await?.try_into().expect("there is an answer for each command"))
    }

    async fn batch(&self, script: String, count: usize, end: &str) -> Result<Vec<Answer>, Fault> {
        let output = self.virsh(&[script], None, USUAL_PATIENCE).await?;
        let end_of_errors = format!("error: {end}");
        let (printed, errors) = (output.stdout.split(end), output.stderr.split(&end_of_errors));
        let mut answers: Vec<_> = (printed.zip(errors))
            .map(
                |(text, errors)| {
                    if errors.contains("error: ") { Err(classify(errors)) } else { Ok(text.into()) }
                },
            )
            .collect();
        // What follows the last mark is no answer.
        if answers.len() != count + 1 {
            return Err(classify(&output.stderr.replace(&end_of_errors, "")));
        }
        answers.pop();
        // Some errors have a meaning, such as "there is none", which a broken connection must not be given.
        match answers.iter().find(|answer| matches!(answer, Err(Fault::Down(_) | Fault::Unanswered(_)))) {
            Some(Err(fault)) => Err(fault.clone()),
            _ => Ok(answers),
        }
    }

    async fn virsh(&self, words: &[String], input: Option<String>, limit: Duration) -> Result<Output, Fault> {
        let mut virsh = tokio::process::Command::new("virsh");
        virsh.arg("--quiet").arg(format!("--connect={}", self.url)).args(words);
        // Errors are told apart by their English text, and times compared as text.
        virsh.env("LC_ALL", "C.UTF-8").env_remove("LANGUAGE").env("TZ", "UTC");
        virsh.env_remove("LIBVIRT_DEBUG").env_remove("VIRSH_DEBUG");
        virsh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        // So that Ctrl-C stops the worker, which lets the call finish, and not the call.
        #[cfg(unix)]
        virsh.process_group(0);
        let mut child = virsh.spawn().map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidInput | std::io::ErrorKind::ArgumentListTooLong => Fault::Permanent(
                Failure::new(Code::InvalidSpec, format_args!("virsh cannot take this: {error}")),
            ),
            _ => Fault::Down(Failure::new(
                Code::Unreachable,
                format_args!("cannot run virsh, which comes with libvirt-clients: {error}"),
            )),
        })?;
        let mut stdin = child.stdin.take().expect("it was piped");
        let feeding = async move {
            // If virsh ends without reading, its own error says why.
            let _ = stdin.write_all(input.unwrap_or_default().as_bytes()).await;
        };
        let running = async { tokio::join!(feeding, child.wait_with_output()).1 };
        match tokio::time::timeout(limit, running).await {
            Ok(Ok(output)) if output.status.code().is_some() => Ok(Output {
                succeeded: output.status.success(),
                stdout: String::from_utf8_lossy(&output.stdout).into(),
                stderr: String::from_utf8_lossy(&output.stderr).into(),
            }),
            Ok(Ok(output)) => Err(unanswered(format_args!("virsh ended with {}", output.status))),
            Ok(Err(error)) => Err(unanswered(format_args!("cannot follow virsh: {error}"))),
            Err(_) => Err(unanswered(format_args!("{} did not answer in {} s", self.name, limit.as_secs()))),
        }
    }
}

/// The answer, or `None` if libvirt says that there is no such thing.
pub(super) fn found(answer: Answer) -> Result<Option<String>, Fault> {
    match answer {
        Err(Fault::Permanent(failure)) if failure.code == Code::NotFound => Ok(None),
        answer => answer.map(Some),
    }
}

/// The value on the line `name: value` of a listing.
pub(super) fn field<'a>(listing: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = listing.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(other, _)| other.trim() == name).map(|(_, value)| value.trim())
}

/// The lines of a listing of names.
pub(super) fn names(listing: &str) -> impl Iterator<Item = &str> {
    listing.lines().map(str::trim_end).filter(|name| !name.is_empty())
}
