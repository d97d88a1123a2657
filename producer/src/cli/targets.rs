//! `targets`, `target pause`, `target resume` and `target forget`.

use serde_json::json;
use vmjobs::http::Client;
use vmjobs_schemas::{
    TargetName,
    api::{Forgotten, TargetList, TargetView},
};

use crate::{
    exit::{Exit, Failure},
    output::{self, Format},
    table,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start no more jobs on a target; those that are running finish
    Pause(Options),
    /// Let a paused or throttled target start jobs again
    Resume(Options),
    /// Drop a target that no worker has any longer, and end its jobs
    Forget(Options),
}

#[derive(clap::Args)]
pub struct Options {
    name: TargetName,
    #[command(flatten)]
    format: Format,
}

pub async fn list(format: Format, api: &Client) -> Result<Exit, Failure> {
    print(format, &api.get::<TargetList>(&["targets"], &()).await?.targets)
}

pub async fn run(command: &Command, api: &Client) -> Result<Exit, Failure> {
    let (verb, Options { name, format }) = match command {
        Command::Pause(options) => ("pause", options),
        Command::Resume(options) => ("resume", options),
        Command::Forget(options) => return forget(options, api).await,
    };
    let target = api.post(&["targets", name, verb], &json!({})).await;
    print(*format, &[target.map_err(|error| Failure::from(error).about(name))?])
}

async fn forget(Options { name, format }: &Options, api: &Client) -> Result<Exit, Failure> {
    let mut total = Forgotten::default();
    loop {
        let round = api.post(&["targets", name, "forget"], &json!({})).await;
        let round: Forgotten = round.map_err(|error| Failure::from(error).about(name))?;
        total = Forgotten { ended: total.ended + round.ended, ..round };
        if round.remaining == 0 || round.ended == 0 {
            break;
        }
    }
    format.one(&total, |total| format!("{name} is forgotten; jobs ended: {}", total.ended))?;
    if total.in_doubt > 0 {
        output::note(format_args!(
            "in doubt: {}; see `vmjobs jobs --target {name} --status in_doubt`",
            total.in_doubt
        ));
    }
    if total.remaining > 0 {
        output::note(format_args!("not ended: {}; run this again", total.remaining));
    }
    Ok(if total.remaining == 0 { Exit::Success } else { Exit::JobDidNotSucceed })
}

fn print(format: Format, targets: &[TargetView]) -> Result<Exit, Failure> {
    let header = ["TARGET", "DRIVER", "STATE", "SLOTS", "BACKLOG", "OLDEST", "IN_DOUBT", "DETAILS"];
    format.list("targets", targets, header, row)?;
    Ok(Exit::Success)
}

fn row(target: &TargetView) -> [String; 8] {
    let paused = target.paused_by.as_ref().map(|operator| format!("paused by {operator}"));
    let loss = target.redis_loss.as_ref().map(|loss| match loss.recovered_at {
        Some(_) => format!("Redis lost writes {} ago", table::age(loss.noticed_at)),
        None => "Redis has lost writes, and is being recovered".into(),
    });
    // Of a target that is down, the reason says enough.
    let workers_out = target.workers_out.iter().filter(|_| target.up);
    let workers_out = workers_out.map(|out| format!("{} is out: {}", out.worker, out.reason));
    let throttled = target.throttled_until.map(|until| format!("it asked for no requests until {until:.0}"));
    let full = target.full_nodes.iter().map(|node| format!("{node} has all the slots that one node may"));
    let state = match (target.up, &paused, &throttled) {
        (false, ..) if target.workers == 0 => "no_worker",
        (false, ..) => "down",
        (true, Some(_), _) => "paused",
        (true, None, Some(_)) => "throttled",
        (true, None, None) => "up",
    };
    [
        target.name.clone(),
        target.driver.clone(),
        state.into(),
        format!("{}/{}", target.running, target.max_concurrent),
        target.backlog.to_string(),
        target.oldest_job_at.map(table::age).unwrap_or_default(),
        target.in_doubt.to_string(),
        paused
            .into_iter()
            .chain(target.reason.clone())
            .chain(throttled)
            .chain(full)
            .chain(workers_out)
            .chain(loss)
            .collect::<Vec<_>>()
            .join("; "),
    ]
}
