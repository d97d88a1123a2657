//! A `virsh` that stays connected between reads, which saves each a process and a login.
//!
//! Only reads go this way. They can be repeated, so a session that has broken unnoticed costs nothing but a new one.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStderr, ChildStdin, ChildStdout},
    time::{Instant, sleep_until},
};
use uuid::Uuid;
use vmjobs_engine::Fault;

use super::{
    pipe::read_until,
    process::{self, Output, lost},
};

/// After this a session is closed, so that an idle worker holds no connection and a revoked login stops working.
const LIFETIME: Duration = Duration::from_secs(60);
/// readline takes a byte at a time, so a longer script is quicker as the argument of a new process.
const LONGEST_SCRIPT: usize = 16 << 10;

/// Text that virsh can be told to print on both of its outputs, and that nobody else can guess.
pub struct Mark(String);

impl Mark {
    pub fn random() -> Self {
        Self(format!("{:016x}", Uuid::new_v4().as_u64_pair().1))
    }

    /// The quotes keep the mark out of readline's echo of these commands.
    pub fn commands(&self) -> String {
        let (head, tail) = self.0.split_at(1);
        format!("echo {head}''{tail}; echo --err {head}''{tail};")
    }

    pub fn on_stdout(&self) -> &str {
        &self.0
    }

    pub fn on_stderr(&self) -> String {
        format!("error: {}\n", self.0)
    }
}

pub struct Session {
    /// First, so that it is killed before its input closes, at which it would save our commands as its user's history.
    child: Child,
    stdin: ChildStdin,
    stdout: ChildStdout,
    stderr: ChildStderr,
    ends: Instant,
}

impl Session {
    /// readline would take a tab or an escape for a key, so users' text of that kind goes as an argument.
    pub fn can_take(script: &str) -> bool {
        script.len() <= LONGEST_SCRIPT && script.bytes().all(|byte| matches!(byte, b' '..=b'~'))
    }

    /// The output has `succeeded` if virsh is still there for the next script.
    pub async fn run(&mut self, script: &str) -> Result<Output, Fault> {
        let end = Mark::random();
        // On a line of its own, since virsh runs no part of a line that it cannot parse.
        let (lines, end_of_errors) = (format!("{script}\n{}\n", end.commands()), end.on_stderr());
        // If virsh ends without reading, its own error says why.
        let feeding = async { Ok(self.stdin.write_all(lines.as_bytes()).await.is_ok()) };
        let (_, (stdout, printed), (stderr, complained)) = tokio::try_join!(
            feeding,
            read_until(&mut self.stdout, Some(end.on_stdout().as_bytes())),
            read_until(&mut self.stderr, Some(end_of_errors.as_bytes())),
        )
        .map_err(lost)?;
        if printed && complained {
            return Ok(Output::new(true, &stdout, &stderr));
        }
        let output = Output::at_exit(self.child.wait().await.map_err(lost)?, &stdout, &stderr)?;
        Ok(Output { succeeded: false, ..output })
    }
}

/// A host's sessions that no read is using. A read that is dropped halfway takes its session with it.
#[derive(Default)]
pub struct Sessions(Arc<Mutex<Vec<Session>>>);

impl Sessions {
    pub fn open(&self, url: &str) -> Result<Session, Fault> {
        let mut child = process::spawn(url, &[])?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = pipes.expect("they were piped");
        let (idle, ends) = (Arc::downgrade(&self.0), Instant::now() + LIFETIME);
        tokio::spawn(async move {
            sleep_until(ends).await;
            if let Some(idle) = idle.upgrade() {
                idle.lock().retain(|session| session.ends > ends);
            }
        });
        Ok(Session { child, stdin, stdout, stderr, ends })
    }

    pub fn take(&self) -> Option<Session> {
        self.0.lock().pop()
    }

    pub fn put_back(&self, session: Session) {
        let mut idle = self.0.lock();
        if session.ends > Instant::now() {
            idle.push(session);
        }
    }
}
