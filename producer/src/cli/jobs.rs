use std::num::NonZeroUsize;

use vmjobs::{http::Client, render};
use vmjobs_schemas::api::JobView;

use crate::{
    exit::{Exit, Failure},
    output::{self, Format},
    selection::Filter,
    table,
};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    filter: Filter,
    /// List at most this many
    #[arg(long, value_name = "N", default_value = "50")]
    limit: NonZeroUsize,
    /// List every one
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(options: &Options, api: &Client) -> Result<Exit, Failure> {
    let wanted = if options.all { usize::MAX } else { options.limit.get() };
    let (jobs, has_more) = options.filter.newest(api, wanted).await?;
    options.format.list(
        "jobs",
        &jobs,
        ["KEY", "STATUS", "ACTION", "TARGET", "VM", "BY", "AGE", "DETAILS"],
        row,
    )?;
    if has_more {
        output::note("there are older jobs; see --limit and --all");
    }
    Ok(Exit::Success)
}

fn row(JobView { report, submitted_at, waiting, .. }: &JobView) -> [String; 8] {
    let details = waiting.as_ref().map_or_else(|| render::gist(report), |why| why.message.clone());
    let owner = report.owner.as_ref().map(|owner| format!("(owner {owner}) ")).unwrap_or_default();
    let dry_run = if report.dry_run { "(dry run) " } else { "" };
    [
        report.key.to_string(),
        report.status.to_string(),
        report.action.clone(),
        report.target.clone(),
        report.subject().unwrap_or_default().into(),
        report.submitted_by.clone().unwrap_or_default(),
        table::age(*submitted_at),
        table::shortened(&format!("{owner}{dry_run}{details}")),
    ]
}
