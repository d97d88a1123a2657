//! Calls to one daemon. Each write has a process and a connection of its own, and reads share theirs.

use std::time::Duration;

use vmjobs_engine::Fault;

use super::{
    answer::Answer,
    command::{Command, USUAL_PATIENCE},
    errors::{classify, unanswered},
    process::{self, Output},
    session::{Mark, Session, Sessions},
};
use crate::common::Context;

/// Linux allows 128 KiB in one argument, and a batch of reads may be one.
const BATCH_BYTES: usize = 96 << 10;

/// One libvirt daemon.
pub struct Host {
    pub name: String,
    pub url: String,
    pub migrate_uri: Option<String>,
    pub context: Context,
    pub(super) sessions: Sessions,
}

/// Reads in virsh's own syntax, each between two marks.
struct Batch {
    script: String,
    count: usize,
    mark: Mark,
}

impl Host {
    /// Runs one command, once, over a new connection.
    pub async fn run(&self, command: Command) -> Answer {
        // virsh splits a lone argument into words, and takes several as they are.
        let words = [vec![command.name.to_owned()], command.options].concat();
        let running = async {
            let output =
                process::run(&self.url, &words, command.input.as_deref().unwrap_or_default()).await?;
            if output.succeeded { Ok(output.stdout) } else { Err(classify(&output.stderr)) }
        };
        self.context.measure(command.name, self.within(command.patience, running)).await
    }

    /// Runs these once, in one process, each whatever became of the one before.
    pub async fn run_together<const N: usize>(
        &self,
        name: &'static str,
        commands: [Command; N],
    ) -> Result<[Answer; N], Fault> {
        let batch = Batch::take_from(&mut commands.into_iter());
        let running =
            async { batch.answers(&process::run(&self.url, std::slice::from_ref(&batch.script), "").await?) };
        let answers = self.context.measure(name, self.within(USUAL_PATIENCE, running)).await?;
        Ok(answers.try_into().expect("there is an answer for each command"))
    }

    /// Like [`run`](Self::run), by standard input, where no other user of the machine can see its secret.
    pub async fn run_unseen(&self, command: Command) -> Answer {
        let (name, batch) = (command.name, Batch::take_from(&mut std::iter::once(command)));
        let running =
            async { batch.answers(&self.sessions.open(&self.url)?.run(&batch.script).await?)?.remove(0) };
        self.context.measure(name, self.within(USUAL_PATIENCE, running)).await
    }

    /// Runs commands that do no harm if they run twice.
    pub async fn read(&self, commands: Vec<Command>) -> Result<Vec<Answer>, Fault> {
        let (mut commands, mut answers) = (commands.into_iter().peekable(), Vec::new());
        while commands.peek().is_some() {
            let batch = Batch::take_from(&mut commands);
            answers
                .extend(self.context.measure("read", self.within(USUAL_PATIENCE, self.send(&batch))).await?);
        }
        Ok(answers)
    }

    /// [`read`](Self::read), for commands that are known in advance.
    pub async fn read_each<const N: usize>(&self, commands: [Command; N]) -> Result<[Answer; N], Fault> {
        Ok(self.read(commands.into()).await?.try_into().expect("there is an answer for each command"))
    }

    /// [`read`](Self::read), for one command.
    pub async fn ask(&self, command: Command) -> Answer {
        let [answer] = self.read_each([command]).await?;
        answer
    }

    async fn send(&self, batch: &Batch) -> Result<Vec<Answer>, Fault> {
        if !Session::can_take(&batch.script) {
            return batch.answers(&process::run(&self.url, std::slice::from_ref(&batch.script), "").await?);
        }
        // It may have lost its connection while it lay idle, which says nothing of the host today.
        if let Some(session) = self.sessions.take()
            && let Ok(answers) = self.send_in(session, batch).await
        {
            return Ok(answers);
        }
        self.send_in(self.sessions.open(&self.url)?, batch).await
    }

    async fn send_in(&self, mut session: Session, batch: &Batch) -> Result<Vec<Answer>, Fault> {
        let output = session.run(&batch.script).await?;
        let answers = batch.answers(&output)?;
        if output.succeeded {
            self.sessions.put_back(session);
        }
        Ok(answers)
    }

    async fn within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let late = |_| unanswered(format_args!("{} did not answer in {} s", self.name, limit.as_secs()));
        tokio::time::timeout(limit, call).await.map_err(late)?
    }
}

impl Batch {
    fn take_from(commands: &mut impl Iterator<Item = Command>) -> Self {
        let mark = Mark::random();
        let (mut script, mut count) = (mark.commands(), 0);
        while script.len() <= BATCH_BYTES
            && let Some(command) = commands.next()
        {
            script += &format!("{};{}", command.quoted(), mark.commands());
            count += 1;
        }
        Self { script, count, mark }
    }

    fn answers(&self, output: &Output) -> Result<Vec<Answer>, Fault> {
        let on_stderr = self.mark.on_stderr();
        let parts = output.stdout.split(self.mark.on_stdout()).zip(output.stderr.split(&on_stderr));
        let answer = |(text, errors): (&str, &str)| {
            if errors.contains("error: ") { Err(classify(errors)) } else { Ok(text.into()) }
        };
        let mut answers: Vec<Answer> = parts.map(answer).collect();
        if answers.len() != self.count + 2 {
            return Err(classify(&output.stderr.replace(&on_stderr, "")));
        }
        // What comes after the last mark, or before the first, is no answer.
        answers.pop();
        // Some errors have a meaning, such as "there is none", which a broken connection must not be given.
        match answers.iter().find(|answer| matches!(answer, Err(Fault::Down(_) | Fault::Unanswered(_)))) {
            Some(Err(fault)) => Err(fault.clone()),
            _ => Ok(answers.split_off(1)),
        }
    }
}
