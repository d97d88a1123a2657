mod broker;
mod explain;
mod http;
mod options;
mod plan;
mod replays;
mod tally;

use tokio::time::{Instant, timeout};
use vmjobs::{Job, http::Client, render};
use vmjobs_plumbing::{
    fleet::{Fleet, Templates},
    job_files,
};
use vmjobs_schemas::{BatchId, Guard, Selector, api::VmView};

use self::tally::Tally;
pub use self::{explain::LULL, options::Options};
use crate::{
    batch,
    exit::{Exit, Failure},
    output, selector,
    service::Service,
};

pub async fn run(options: &Options, service: &Service) -> Result<Exit, Failure> {
    match &options.each {
        Some(selector) => submit_fleet(selector, options, service).await,
        None => submit_files(options, service).await,
    }
}

async fn submit_files(options: &Options, service: &Service) -> Result<Exit, Failure> {
    submit_jobs(job_files::read(&options.files).map_err(refuse)?, options, service).await
}

pub async fn submit_jobs(
    jobs: job_files::Jobs,
    options: &Options,
    service: &Service,
) -> Result<Exit, Failure> {
    let job_files::Jobs { all: mut jobs, made_up_keys } = jobs;
    give_owner(&mut jobs, service)?;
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

async fn submit_fleet(selector: &Selector, options: &Options, service: &Service) -> Result<Exit, Failure> {
    let api = service.api()?;
    let mut jobs = for_each(selector, &selector::find(selector, &api).await?, options).map_err(refuse)?;
    if service.owner.is_none() && jobs.iter().any(|job| job.owner.is_some()) {
        return Err(refuse(vec![
            "owner: give it as --owner, so that --each finds only that owner's VMs".into(),
        ]));
    }
    give_owner(&mut jobs, service)?;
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

/// Every job of the first VM, then every job of the next.
fn for_each(selector: &Selector, found: &[VmView], options: &Options) -> Result<Vec<Job>, Vec<String>> {
    let first = found.first().ok_or_else(|| vec![format!("the selector `{selector}` matches no VM")])?;
    let fleet = Fleet {
        selector,
        are_pools: first.pool.is_some(),
        batch: options.batch.as_ref(),
        dry_run: options.dry_run,
    };
    let templates = Templates::read(&options.files, &fleet)?;
    let jobs: Result<Vec<_>, _> =
        found.iter().map(selector::subject).map(|vm| templates.for_vm(vm, vm)).collect();
    Ok(jobs.map_err(|problem| vec![problem])?.concat())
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

fn give_owner(jobs: &mut [Job], service: &Service) -> Result<(), Failure> {
    let Some(owner) = &service.owner else { return Ok(()) };
    for job in jobs {
        if job.owner.get_or_insert_with(|| owner.clone()) != owner {
            return Err(refuse(vec![format!("job {}: owner: differs from --owner", job.key)]));
        }
    }
    Ok(())
}

fn refuse(mut problems: Vec<String>) -> Failure {
    problems.push("nothing was submitted".into());
    Failure::bad_input(problems)
}
