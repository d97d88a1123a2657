//! `show`, `cancel`, `abandon`, `retry` and `resolve`.

use std::collections::HashSet;

use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::json;
use vmjobs::{
    Report, Status,
    http::Client,
    render::{self, printable},
};
use vmjobs_schemas::{
    Key, Period,
    api::{JobView, Moment, Resolution, Verdict},
};

use crate::{
    exit::{Exit, Failure},
    output::{self, Format},
    selection::{Named, Selection, named},
    submit::LULL,
    table,
};

#[derive(clap::Args)]
pub struct Show {
    key: Key,
    /// First wait for the job to end, and exit with 1 unless it succeeded
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Keys {
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<Key>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
#[command(after_help = "With filters and no --status, it takes the jobs that have failed.")]
pub struct Retry {
    #[command(flatten)]
    selection: Selection,
    /// Wait for each job's result
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Resolve {
    #[command(flatten)]
    selection: Selection,
    /// What you found on the platform: succeeded or failed
    #[arg(long = "as", value_name = "STATUS")]
    verdict: Verdict,
    /// How you found out, for the job's timeline
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn show(Show { key, wait, format }: &Show, api: &Client) -> Result<Exit, Failure> {
    let job = if *wait { until_ended(api, key, *format).await } else { look_up(api, key, None).await }?;
    format.one(&job, |job| format!("{}\n\n{}", standing(job), timeline(&job.timeline)))?;
    Ok(if *wait { job.report.status.into() } else { Exit::Success })
}

/// `verb` is `cancel` or `abandon`.
pub async fn end(verb: &str, Keys { keys, format }: &Keys, api: &Client) -> Result<Exit, Failure> {
    let (jobs, exit) = apply(api, verb, &named(keys), &json!({})).await;
    jobs.iter().try_for_each(|job| format.one(job, standing))?;
    Ok(exit)
}

pub async fn retry(Retry { selection, wait, format }: &Retry, api: &Client) -> Result<Exit, Failure> {
    let keys = selection.oldest_first(api, Status::Failed).await?;
    let (jobs, mut exit) = apply(api, "retry", &keys, &json!({})).await;
    for mut job in jobs {
        if *wait {
            job = until_ended(&api.for_owner(job.report.owner.clone()), &job.report.key, *format).await?;
            exit = exit.max(job.report.status.into());
        }
        format.one(&job, standing)?;
    }
    Ok(exit)
}

pub async fn resolve(
    Resolve { selection, verdict, note, format }: &Resolve,
    api: &Client,
) -> Result<Exit, Failure> {
    let keys = selection.oldest_first(api, Status::InDoubt).await?;
    let (jobs, exit) =
        apply(api, "resolve", &keys, &Resolution { verdict: *verdict, note: note.clone() }).await;
    jobs.iter().try_for_each(|job| format.one(job, standing))?;
    Ok(exit)
}

/// One job's refusal does not stop the verb for the others. An outage does.
async fn apply(api: &Client, verb: &str, keys: &[Named], body: &impl Serialize) -> (Vec<JobView>, Exit) {
    let (mut jobs, mut exit) = (Vec::new(), Exit::Success);
    for (owner, key) in keys {
        if exit == Exit::Unreachable {
            output::note(format_args!("{key}: not tried"));
            continue;
        }
        match api.for_owner(owner.clone()).post(&["jobs", key, verb], body).await {
            Ok(job) => jobs.push(job),
            Err(error) => exit = exit.max(Failure::from(error).about(key).report()),
        }
    }
    (jobs, exit)
}

async fn look_up(api: &Client, key: &str, wait: Option<Period>) -> Result<JobView, Failure> {
    let job = api.get(&["jobs", key], &[("wait", wait)]).await;
    job.map_err(|error| Failure::from(error).about(key))
}

async fn until_ended(api: &Client, key: &str, format: Format) -> Result<JobView, Failure> {
    let spinner = if format.json { ProgressBar::hidden() } else { output::progress(1) };
    let mut said = HashSet::new();
    loop {
        let job = look_up(api, key, Some(Period(LULL))).await?;
        if job.report.status.is_final() {
            return Ok(job);
        }
        if let Some(waiting) = job.waiting.filter(|waiting| said.insert(waiting.reason.clone())) {
            spinner.suspend(|| output::note(printable(&format!("{key} is waiting: {}", waiting.message))));
        }
    }
}

fn standing(JobView { report, waiting, .. }: &JobView) -> String {
    let mut notes = Vec::new();
    notes.extend(report.batch.iter().map(|batch| format!("batch: {batch}")));
    notes.extend(waiting.iter().map(|waiting| format!("waiting: {}", waiting.message)));
    if report.status == Status::InDoubt {
        notes.extend(how_to_resolve(report));
    } else if let (Some(operator), false) = (&report.cancelled_by, report.status.is_final()) {
        notes.push(format!("cancelled by {operator}: it ends after its present step"));
    }
    notes.iter().fold(render::result(report), |text, note| format!("{text}\n  {}", printable(note)))
}

fn how_to_resolve(report: &Report) -> [String; 3] {
    let error = report.outcome.error.as_ref();
    let call =
        error.and_then(|error| error.step.as_ref()).map_or("the job".into(), |step| format!("`{step}`"));
    let task = error
        .and_then(|error| error.task.as_ref())
        .map_or("its task log".into(), |task| format!("task {task}"));
    let owner = report
        .owner
        .as_ref()
        .map(|owner| format!(" --owner {}", output::shell_word(owner)))
        .unwrap_or_default();
    [
        format!("in question: whether {call} took effect"),
        format!("look at: {} on {}, and {task}", report.subject().unwrap_or_default(), report.target),
        format!("then: vmjobs resolve {}{owner} --as succeeded (or failed)", output::shell_word(&report.key)),
    ]
}

fn timeline(moments: &[Moment]) -> String {
    let row = |Moment { at, what, detail, by }: &Moment| {
        [format!("{at:.3}"), what.clone(), by.clone().unwrap_or_default(), detail.clone().unwrap_or_default()]
    };
    table::of(["TIME", "EVENT", "BY", "DETAILS"], moments.iter().map(row))
}
