//! `undo` and `batch undo`.

use serde_json::json;
use vmjobs::{Job, http::Client, render::printable};
use vmjobs_plumbing::job_files::Jobs;
use vmjobs_schemas::api::{UndoRequest, Undoing};

use crate::{
    batch,
    exit::{Exit, Failure},
    output,
    service::Service,
    submit,
};

#[derive(Clone, Copy, clap::Args)]
pub struct Options {
    /// Print what the undo would do, and what would stay
    #[arg(long)]
    dry_run: bool,
    /// Cut the power of a guest that does not shut down
    #[arg(long)]
    force: bool,
    /// Wait for each result
    #[arg(long)]
    wait: bool,
    /// Print one event a line
    #[arg(long)]
    json: bool,
}

pub async fn job(key: &str, options: &Options, service: &Service) -> Result<Exit, Failure> {
    undo(["jobs", key, "undo"], options, service).await
}

pub async fn batch(id: &str, options: &Options, service: &Service) -> Result<Exit, Failure> {
    let api = service.api()?;
    if !options.dry_run && batch::look_up(&api, id).await?.status.unfinished > 0 {
        let _: serde_json::Value = api.post(&["batches", id, "cancel"], &json!({})).await?;
        output::note(printable(&format!(
            "cancelled the rest of batch {id}; waiting for the jobs that have started"
        )));
        batch::follow(&api, id, |status| status.unfinished == 0).await?;
    }
    undo(["batches", id, "undo"], options, service).await
}

async fn undo(route: [&str; 3], options: &Options, service: &Service) -> Result<Exit, Failure> {
    let (api, Options { dry_run, force, wait, json }) = (service.api()?, *options);
    let plan = ask(&api, route, UndoRequest { dry_run: true, force, cursor: None }).await?;
    for lasting in &plan.lasting {
        output::note(printable(&format!(
            "not undone  {}  key {}: {}",
            lasting.vm, lasting.key, lasting.reason
        )));
    }
    let is_incomplete = plan.lasting.iter().any(|lasting| lasting.pending)
        || plan.jobs.is_empty() && !plan.lasting.is_empty();
    let undoing =
        if dry_run { plan } else { ask(&api, route, UndoRequest { dry_run, force, cursor: None }).await? };
    let jobs: Result<Vec<_>, _> = undoing.jobs.into_iter().map(Job::from_value).collect();
    let jobs = jobs.map_err(|problem| {
        Failure::bad_input([format!("this command cannot read the worker's jobs: {problem}")])
    })?;
    let options = submit::Options { dry_run, wait, json, ..Default::default() };
    let exit = if jobs.is_empty() {
        output::note("nothing to undo");
        Exit::Success
    } else if dry_run {
        submit::submit_jobs(Jobs { all: jobs, ..Jobs::default() }, &options, service).await?
    } else {
        submit::follow_admitted(&api, &jobs, &options).await?
    };
    Ok(exit.max(if is_incomplete { Exit::JobDidNotSucceed } else { Exit::Success }))
}

async fn ask(api: &Client, route: [&str; 3], mut request: UndoRequest) -> Result<Undoing, Failure> {
    let mut whole = Undoing::default();
    loop {
        let part: Undoing = api
            .post_repeatedly(&route, &request)
            .await
            .map_err(|error| Failure::from(error).about(route[1]))?;
        whole.jobs.extend(part.jobs);
        whole.lasting.extend(part.lasting);
        request.cursor = part.next;
        if part.next.is_none() {
            return Ok(whole);
        }
    }
}
