//! Prints each job's fate as it becomes known, and works out the exit status.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, IsTerminal},
};

use indicatif::ProgressBar;
use serde_json::json;
use tokio::sync::watch;
use vmjobs::{Error, Event, Job, JobResult, Report, render};
use vmjobs_schemas::EventData;

use super::{Options, explain::Explainer, plan::Plan};
use crate::{
    exit::{Exit, Failure},
    output,
};

/// Jobs go by their place in the list that was submitted.
pub struct Tally<'a> {
    jobs: &'a [Job],
    open: BTreeSet<usize>,
    first_open: watch::Sender<Option<&'a Job>>,
    json: bool,
    /// The results of a dry run are shown together, at the end.
    is_dry_run: bool,
    /// Kept for a dry run, and for `--each`.
    results: Option<BTreeMap<usize, Report>>,
    bar: ProgressBar,
    counts: BTreeMap<String, usize>,
    /// An outage fails many jobs with one reason, which is said once.
    reasons: Vec<String>,
    exit: Exit,
    /// Kept for the end: a reader that goes away must not leave a file half submitted.
    unwritable: Option<io::Error>,
}

impl<'a> Tally<'a> {
    pub fn new(jobs: &'a [Job], options: &Options) -> Self {
        let is_quiet = options.json || (jobs.len() == 1 && !options.waits());
        Self {
            jobs,
            open: (0..jobs.len()).collect(),
            first_open: watch::Sender::new(jobs.first()),
            json: options.json,
            is_dry_run: options.dry_run,
            results: (options.dry_run || options.source.each.is_some()).then(BTreeMap::new),
            bar: if is_quiet { ProgressBar::hidden() } else { output::progress(jobs.len() as u64) },
            counts: BTreeMap::new(),
            reasons: Vec::new(),
            exit: Exit::Success,
            unwritable: None,
        }
    }

    /// The jobs whose fate is not known yet.
    pub fn open(&self) -> Vec<(usize, &'a Job)> {
        self.open.iter().map(|place| (*place, &self.jobs[*place])).collect()
    }

    pub fn explainer(&self) -> Explainer<'a> {
        Explainer { first_open: self.first_open.subscribe(), bar: self.bar.clone() }
    }

    pub fn is_open(&self, place: usize) -> bool {
        self.open.contains(&place)
    }

    pub fn submitted(&mut self, place: usize) {
        let job = &self.jobs[place];
        self.answer(if self.json { output::json(&receipt(job)) } else { render::job("submitted", job) });
        self.count(place, "submitted", Exit::Success);
    }

    /// A result may come twice, and counts once.
    pub fn ended(&mut self, place: usize, result: &JobResult) {
        if !self.open.contains(&place) {
            return;
        }
        if let Some(results) = &mut self.results {
            results.insert(place, Report::clone(result));
        }
        if self.json {
            self.answer(output::json(result.event()));
        } else if !self.is_dry_run {
            self.answer(render::result(result));
        }
        self.count(place, &result.status.to_string(), result.status.into());
    }

    pub fn lost(&mut self, place: usize, error: &Error) {
        let standing = match error {
            Error::ResultUnknown(_) => "no result",
            Error::Refused(_) | Error::Skipped => "not taken",
            _ => "unconfirmed",
        };
        self.bar.suspend(|| output::note(render::job(standing, &self.jobs[place])));
        self.because(format!("error: {error}"));
        self.count(place, standing, error.into());
    }

    pub fn stopped_waiting(&mut self) {
        for (place, job) in self.open() {
            self.bar.suspend(|| output::note(render::job("no result", job)));
            self.because("stopped waiting; to wait again, submit the same jobs under the same keys".into());
            self.count(place, "no result", Exit::JobDidNotSucceed);
        }
    }

    pub fn held_by_their_batch(&mut self) {
        for (place, _) in self.open() {
            self.count(place, "waiting", Exit::JobDidNotSucceed);
        }
    }

    /// Ends with no summary.
    pub fn into_results(mut self) -> BTreeMap<usize, Report> {
        self.close();
        self.results.unwrap_or_default()
    }

    fn close(&mut self) {
        self.bar.finish_and_clear();
        self.reasons.drain(..).for_each(|reason| output::note(render::printable(&reason)));
    }

    pub fn finish(&mut self) -> Result<Exit, Failure> {
        self.close();
        match self.results.as_ref().filter(|_| self.is_dry_run).map(Plan) {
            Some(plan) if self.json => output::note(plan.summary(self.jobs)),
            Some(plan) => self.answer(format!("{}\n\n{}", plan.table(), plan.summary(self.jobs))),
            None if self.jobs.len() > 1 && !self.json => {
                output::note(format_args!("{}: {}", output::count(self.jobs.len(), "job"), self.summary()));
            }
            None => {}
        }
        match self.unwritable.take() {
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

    fn count(&mut self, place: usize, standing: &str, exit: Exit) {
        self.open.remove(&place);
        self.first_open.send_replace(self.open.first().map(|first| &self.jobs[*first]));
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
    let mut data = json!({
        "key": job.key, "digest": job.digest(), "target": job.target, subject: job.subject(),
        "action": job.action, "status": "submitted",
    });
    if let Some(owner) = &job.owner {
        data["owner"] = owner.as_str().into();
    }
    let mut event =
        Event::new(uuid::Uuid::new_v4().to_string(), jiff::Timestamp::now(), EventData::Other(data));
    event.source = format!("/vmjobs/{}", job.target);
    event.kind = "vmjobs.job.submitted".into();
    event.subject = Some(job.subject().into());
    event
}
