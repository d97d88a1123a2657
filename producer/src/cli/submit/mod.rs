mod broker;
mod explain;
mod http;
mod options;
mod plan;
mod replays;
mod save;
mod tally;

use tokio::time::{Instant, timeout};
use vmjobs::{Job, http::Client, render};
use vmjobs_plumbing::job_files;
use vmjobs_schemas::{BatchId, Guard};

use self::tally::Tally;
pub use self::{explain::LULL, options::Options};
use crate::{
    batch,
    exit::{Exit, Failure},
    output,
    service::Service,
    source,
};

pub async fn run(options: &Options, service: &Service) -> Result<Exit, Failure> {
    let needs_batch = !options.dry_run || options.save.is_some();
    let jobs = options
        .source
        .read(service, needs_batch)
        .await
        .map_err(|failure| failure.then("nothing was submitted"))?;
    match (&options.save, &options.source.each) {
        (Some(path), _) => save::run(jobs.all, path, options, &service.api()?).await,
        (None, Some(_)) => submit_fleet(jobs.all, options, service).await,
        (None, None) => submit_jobs(jobs, options, service).await,
    }
}

pub async fn submit_jobs(
    jobs: job_files::Jobs,
    options: &Options,
    service: &Service,
) -> Result<Exit, Failure> {
    let job_files::Jobs { all: mut jobs, made_up_keys } = jobs;
    source::give_owner(&mut jobs, service)?;
    if options.dry_run {
        plan::rehearse(&mut jobs);
    }
    Guard::note_snapshots(&mut jobs);
    // Told first: someone who interrupts the wait needs the key in order not to run the job twice.
    for job in jobs.iter().filter(|job| options.wait && made_up_keys.contains(job.key.as_str())) {
        output::note(render::job("new key", job));
    }
    if !service.is_http() {
        return broker::submit(service, &jobs, options).await;
    }
    let api = service.api()?;
    let mut tally = Tally::new(&jobs, options);
    http::admit(&api, &jobs, options, &mut tally).await;
    let _ = timeout(options.wait_limit(), http::await_results(&api, &mut tally)).await;
    tally.stopped_waiting();
    tally.finish()
}

async fn submit_fleet(mut jobs: Vec<Job>, options: &Options, service: &Service) -> Result<Exit, Failure> {
    let api = service.api()?;
    // A file that says `dry_run` must not use up the keys of the run that follows it either.
    let options =
        &Options { dry_run: options.dry_run || jobs.iter().any(|job| job.dry_run), ..options.clone() };
    if options.dry_run {
        plan::rehearse(&mut jobs);
    }
    Guard::note_snapshots(&mut jobs);
    let id = jobs.first().and_then(|job| job.batch.as_ref()).map(|batch| &batch.id);

    let mut tally = Tally::new(&jobs, options);
    http::admit(&api, &jobs, options, &mut tally).await;
    let began = Instant::now();
    let mut exit = conclude(&api, id, &mut tally, options).await?;
    if exit == Exit::Success && options.wait && !options.dry_run {
        let (results, time_left) =
            (tally.into_results(), options.wait_limit().saturating_sub(began.elapsed()));
        exit =
            timeout(time_left, replays::confirm(&api, &jobs, &results, options)).await.unwrap_or_else(|_| {
                output::note("stopped waiting before the replayed results were checked against their VMs");
                Exit::JobDidNotSucceed
            });
    }
    Ok(exit)
}

/// Like a submission of jobs that a worker has already submitted.
pub async fn follow_admitted(api: &Client, jobs: &[Job], options: &Options) -> Result<Exit, Failure> {
    let mut tally = Tally::new(jobs, options);
    (0..jobs.len()).filter(|_| !options.waits()).for_each(|place| tally.submitted(place));
    conclude(api, jobs.first().and_then(|job| job.batch.as_ref()).map(|batch| &batch.id), &mut tally, options)
        .await
}

/// Waits for the open jobs, unless their batch halts first, and sums up.
async fn conclude(
    api: &Client,
    id: Option<&BatchId>,
    tally: &mut Tally<'_>,
    options: &Options,
) -> Result<Exit, Failure> {
    let waiting = async {
        let halted = async { batch::follow(api, id?, batch::is_halted).await.ok() };
        tokio::select! {
            biased;
            () = http::await_results(api, tally) => {}
            Some(_) = halted => if http::collect(api, tally).await.is_ok() {
                tally.held_by_their_batch();
            },
        }
    };
    let _ = timeout(options.wait_limit(), waiting).await;
    tally.stopped_waiting();

    let exit = tally.finish()?;
    if let Some(id) = id.filter(|_| !options.json && exit != Exit::Unreachable)
        && let Ok(found) = batch::look_up(api, id).await
    {
        output::note(batch::describe(&found.status));
    }
    Ok(exit)
}
