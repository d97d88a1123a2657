use std::time::Duration;

use indicatif::ProgressBar;
use serde_json::json;
use vmjobs::{http::Client, render::printable};
use vmjobs_schemas::{
    BatchId, BatchState, BatchStatus,
    api::{BatchList, BatchView},
};

use crate::{
    exit::{Exit, Failure},
    output::{self, Format},
};

/// Asking is cheaper than hearing the events of every job.
const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how far a batch has come, or list the batches that changed last
    Status {
        id: Option<BatchId>,
        /// Follow it until it drains or pauses, and exit with 1 unless every job succeeded
        #[arg(long, requires = "id")]
        wait: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Let a paused batch go on, with a fresh budget of failures
    Resume {
        id: BatchId,
        /// Then follow it, like `status --wait`
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Cancel the jobs of a batch that have not started
    Cancel {
        id: BatchId,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(command: &Command, api: &Client) -> Result<Exit, Failure> {
    let (mut batch, wait, format) = match command {
        Command::Status { id: None, format, .. } => return list(api, *format).await,
        Command::Status { id: Some(id), wait, format } => (look_up(api, id).await?, *wait, format),
        Command::Resume { id, wait, format } => (apply(api, id, "resume").await?, *wait, format),
        Command::Cancel { id, format } => (apply(api, id, "cancel").await?, false, format),
    };
    if wait {
        // A length of 1 would get the look of a single job.
        let bar = if format.json { ProgressBar::hidden() } else { output::progress(0) };
        batch = follow(api, &batch.status.batch, |status| {
            bar.set_length(status.total);
            bar.set_position(status.total.saturating_sub(status.unfinished));
            bar.set_message(counts(status));
            status.unfinished == 0 || is_halted(status)
        })
        .await?;
    }
    format.one(&batch, |batch| describe(&batch.status))?;
    Ok(if wait && batch.status.succeeded < batch.status.total {
        Exit::JobDidNotSucceed
    } else {
        Exit::Success
    })
}

pub async fn look_up(api: &Client, id: &str) -> Result<BatchView, Failure> {
    api.get(&["batches", id], &()).await.map_err(|error| Failure::from(error).about(id))
}

async fn apply(api: &Client, id: &str, verb: &str) -> Result<BatchView, Failure> {
    api.post(&["batches", id, verb], &json!({})).await.map_err(|error| Failure::from(error).about(id))
}

pub async fn follow(
    api: &Client,
    id: &str,
    is_over: impl Fn(&BatchStatus) -> bool,
) -> Result<BatchView, Failure> {
    loop {
        let batch = look_up(api, id).await?;
        if is_over(&batch.status) {
            return Ok(batch);
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Paused, and the jobs that had started have ended: nothing more happens without an operator.
pub fn is_halted(status: &BatchStatus) -> bool {
    status.state == BatchState::Paused && status.active == 0
}

pub fn describe(status: &BatchStatus) -> String {
    let mut lines = vec![format!("batch {} is {}: {}", status.batch, status.state, counts(status))];
    let id = as_arguments(status);
    let is_paused = status.state == BatchState::Paused;
    lines.extend(status.reason.iter().filter(|_| is_paused).map(|reason| format!("  {reason}")));
    if status.failed > 0 {
        lines.push(format!("  to see why: vmjobs jobs --batch {id} --status failed (or in_doubt)"));
    }
    if is_paused {
        lines.push(format!("  to go on:   vmjobs batch resume {id}"));
        lines.push(format!("  to go back: vmjobs batch undo {id}"));
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

/// The batch, as a command would name it.
fn as_arguments(status: &BatchStatus) -> String {
    let id = output::shell_word(&status.batch);
    status
        .owner
        .as_ref()
        .map_or(id.to_string(), |owner| format!("{id} --owner {}", output::shell_word(owner)))
}

fn counts(status: &BatchStatus) -> String {
    let waiting = status.unfinished.saturating_sub(status.active);
    [(status.failed, "failed"), (status.skipped, "skipped"), (status.active, "active"), (waiting, "waiting")]
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .fold(format!("{} of {} succeeded", status.succeeded, status.total), |text, (count, name)| {
            format!("{text}, {count} {name}")
        })
}

async fn list(api: &Client, format: Format) -> Result<Exit, Failure> {
    let BatchList { batches } = api.get(&["batches"], &()).await?;
    let row = |BatchView { status, targets }: &BatchView| {
        [
            status
                .owner
                .as_ref()
                .map_or(status.batch.clone(), |owner| format!("{} (owner {owner})", status.batch)),
            status.state.to_string(),
            targets.join(","),
            counts(status),
        ]
    };
    format.list("batches", &batches, ["BATCH", "STATE", "TARGETS", "PROGRESS"], row)?;
    Ok(Exit::Success)
}
