//! Starts `virsh`, with no shell.

use std::{
    io,
    process::{ExitStatus, Stdio},
};

use tokio::{io::AsyncWriteExt, process::Child};
use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure};

use super::{errors::unanswered, pipe::read_until};

pub struct Output {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn new(succeeded: bool, stdout: &[u8], stderr: &[u8]) -> Self {
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(bytes).into());
        Self { succeeded, stdout, stderr }
    }

    /// What a virsh that was killed has printed says nothing of how its command ended.
    pub fn at_exit(status: ExitStatus, stdout: &[u8], stderr: &[u8]) -> Result<Self, Fault> {
        match status.code() {
            Some(_) => Ok(Self::new(status.success(), stdout, stderr)),
            None => Err(unanswered(format_args!("virsh ended with {status}"))),
        }
    }
}

/// With no `words`, it takes its commands from standard input.
pub fn spawn(url: &str, words: &[String]) -> Result<Child, Fault> {
    let mut virsh = tokio::process::Command::new("virsh");
    virsh.arg("--quiet").arg(format!("--connect={url}")).args(words);
    // Errors are told apart by their English text, and times compared as text.
    virsh.env("LC_ALL", "C.UTF-8").env_remove("LANGUAGE").env("TZ", "UTC");
    virsh.env_remove("LIBVIRT_DEBUG").env_remove("VIRSH_DEBUG");
    // It reads commands through readline, which must have no key bindings of the user's.
    virsh.env("INPUTRC", "/dev/null").env("TERM", "dumb");
    virsh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    // So that Ctrl-C stops the worker, which lets the call finish, and not the call.
    #[cfg(unix)]
    virsh.process_group(0);
    virsh.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::InvalidInput | io::ErrorKind::ArgumentListTooLong => {
            Failure::new(Code::InvalidSpec, format_args!("virsh cannot take this: {error}")).into()
        }
        _ => Fault::Down(Failure::new(
            Code::Unreachable,
            format_args!("cannot run virsh, which comes with libvirt-clients: {error}"),
        )),
    })
}

/// Runs a process of its own to its end.
pub async fn run(url: &str, words: &[String], input: &str) -> Result<Output, Fault> {
    let mut child = spawn(url, words)?;
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((mut stdin, mut stdout), mut stderr) = pipes.expect("they were piped");
    let feeding = async move {
        // If virsh ends without reading, its own error says why.
        let _ = stdin.write_all(input.as_bytes()).await;
        Ok(())
    };
    let ((), (printed, _), (complained, _), status) =
        tokio::try_join!(feeding, read_until(&mut stdout, None), read_until(&mut stderr, None), child.wait())
            .map_err(lost)?;
    Output::at_exit(status, &printed, &complained)
}

pub fn lost(error: io::Error) -> Fault {
    unanswered(format_args!("cannot follow virsh: {error}"))
}
