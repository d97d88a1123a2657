//! Runs `virsh` against one daemon, with no shell.

use std::{process::Stdio, time::Duration};

use tokio::io::AsyncWriteExt;
use uuid::Uuid;
use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure};

use super::{
    answer::Answer,
    command::{Command, USUAL_PATIENCE},
    errors::{classify, unanswered},
};
use crate::common::Context;

/// Linux allows 128 KiB in one argument, and a batch of reads is one.
const BATCH_BYTES: usize = 96 << 10;

/// One libvirt daemon.
pub struct Host {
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
