use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    path::PathBuf,
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::time::timeout;
use vmjobs::{
    Error, Event, Job, JobResult, Status, files, render,
    schemas::{EventData, Period},
};

use crate::{
    exit::{Exit, Failure},
    output,
    service::Service,
};

#[derive(clap::Args)]
pub struct Options {
    /// YAML, JSON or JSON Lines; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Wait for each job's result
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long; the jobs carry on
    #[arg(long, requires = "wait", value_name = "TIME")]
    timeout: Option<Period>,
    /// Print one event a line
    #[arg(long)]
    json: bool,
    /// The W3C trace that the jobs belong to
    #[arg(long, env = "TRACEPARENT", value_name = "HEADER")]
    traceparent: Option<String>,
}

pub async fn run(options: Options, service: &Service) -> Result<Exit, Failure> {
    let files::Jobs { all: jobs, made_up_keys } = files::read(&options.files).map_err(|mut problems| {
        problems.push("nothing was submitted".into());
        Failure::bad_input(problems)
    })?;
    let mut client = service.connect().await?;
    if let Some(traceparent) = &options.traceparent {
        client = client.with_traceparent(traceparent);
    }

    let mut tally = Tally::new(jobs.len(), &options);
    if options.wait {
        // Told first: someone who interrupts the wait needs the key in order not to run the job twice.
        for job in jobs.iter().filter(|job| made_up_keys.contains(job.key.as_str())) {
            output::note(render::job("new key", job));
        }
        let results = client.submit_all_and_wait(&jobs)?.into_iter().enumerate();
        let mut results: FuturesUnordered<_> =
            results.map(|(place, result)| result.map(move |result| (place, result))).collect();
        let mut open: BTreeMap<_, _> = jobs.iter().enumerate().collect();
        let waiting = async {
            while let Some((place, result)) = results.next().await {
                open.remove(&place);
                match result {
                    Ok(result) => tally.ended(&result),
                    Err(error) => tally.lost(&jobs[place], &error),
                }
            }
        };
        let _ = timeout(options.timeout.map_or(Duration::MAX, |limit| limit.0), waiting).await;
        open.into_values().for_each(|job| tally.still_open(job));
    } else {
        for (job, confirm) in jobs.iter().zip(client.submit_all(&jobs)?) {
            match confirm.await {
                Ok(()) => tally.submitted(job),
                Err(error) => tally.lost(job, &error),
            }
        }
    }
    client.close().await;
    tally.finish()
}

/// Prints each job's fate as it becomes known, and works out the exit status.
struct Tally {
    json: bool,
    total: usize,
    bar: ProgressBar,
    counts: BTreeMap<String, usize>,
    /// An outage fails many jobs with one reason, which is said once.
    reasons: Vec<String>,
    exit: Exit,
    /// Kept for the end: a reader that goes away must not leave a file half submitted.
    unwritable: Option<io::Error>,
}

impl Tally {
    fn new(total: usize, options: &Options) -> Self {
        let bar = if options.json || (total == 1 && !options.wait) {
            ProgressBar::hidden()
        } else {
            let template = match total {
                1 => "{spinner} waiting for the result, {elapsed}",
                _ => "{spinner} [{bar:30}] {pos}/{len} {elapsed}  {msg}",
            };
            let style =
                ProgressStyle::with_template(template).expect("a valid template").progress_chars("=> ");
            ProgressBar::new(total as u64).with_style(style)
        };
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        let (counts, reasons) = Default::default();
        Self { json: options.json, total, bar, counts, reasons, exit: Exit::Success, unwritable: None }
    }

    fn submitted(&mut self, job: &Job) {
        self.answer(if self.json { output::json(&receipt(job)) } else { render::job("submitted", job) });
        self.count("submitted", Exit::Success);
    }

    fn ended(&mut self, result: &JobResult) {
        self.answer(if self.json { output::json(result.event()) } else { render::result(result) });
        let exit = if result.status == Status::Succeeded { Exit::Success } else { Exit::JobDidNotSucceed };
        self.count(&result.status.to_string(), exit);
    }

    fn lost(&mut self, job: &Job, error: &Error) {
        let standing = match error {
            Error::ResultUnknown(_) => "no result",
            Error::Refused(_) | Error::Skipped => "not taken",
            _ => "unconfirmed",
        };
        self.bar.suspend(|| output::note(render::job(standing, job)));
        self.because(format!("error: {error}"));
        self.count(standing, error.into());
    }

    fn still_open(&mut self, job: &Job) {
        self.bar.suspend(|| output::note(render::job("no result", job)));
        self.because("stopped waiting; to wait again, submit the same jobs under the same keys".into());
        self.count("no result", Exit::JobDidNotSucceed);
    }

    fn finish(self) -> Result<Exit, Failure> {
        self.bar.finish_and_clear();
        self.reasons.iter().for_each(|reason| output::note(render::printable(reason)));
        if self.total > 1 && !self.json {
            output::note(format_args!("{}: {}", output::jobs(self.total), self.summary()));
        }
        match self.unwritable {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(self.exit),
        }
    }

    fn answer(&mut self, text: String) {
        if self.unwritable.is_none() {
            // Suspending redraws the bar, which is wasted on lines that go elsewhere.
            let write = || output::answer(text);
            let written = if io::stdout().is_terminal() { self.bar.suspend(write) } else { write() };
            self.unwritable = written.err();
        }
    }

    fn because(&mut self, reason: String) {
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }

    fn count(&mut self, standing: &str, exit: Exit) {
        *self.counts.entry(standing.into()).or_default() += 1;
        self.exit = self.exit.max(exit);
        self.bar.set_message(self.summary());
        self.bar.inc(1);
    }

    fn summary(&self) -> String {
        self.counts
            .iter()
            .map(|(standing, count)| format!("{count} {standing}"))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

/// Says that the broker confirmed a job. No worker has spoken of it yet, so this event is our own, in the
/// shape of theirs.
fn receipt(job: &Job) -> Event {
    let subject = if job.pool.is_some() { "pool" } else { "vm" };
    let data = json!({
        "key": job.key, "digest": job.digest(), "target": job.target, subject: job.subject(),
        "action": job.action, "status": "submitted",
    });
    Event {
        source: format!("/vmjobs/{}", job.target),
        kind: "vmjobs.job.submitted".into(),
        subject: Some(job.subject().into()),
        ..Event::new(uuid::Uuid::new_v4().to_string(), jiff::Timestamp::now(), EventData::Other(data))
    }
}
