use std::num::NonZeroUsize;

use vmjobs::{Status, render};
use vmjobs_schemas::{
    BatchId, Name, TargetName,
    api::{JobPage, JobView},
};

use crate::{
    api::Api,
    exit::{Exit, Failure},
    output::{self, Format},
    table,
};

const LARGEST_PAGE: usize = 200;

#[derive(clap::Args)]
pub struct Options {
    /// Only jobs on this target
    #[arg(long, value_name = "NAME")]
    target: Option<TargetName>,
    /// Only jobs that spell their VM or pool like this
    #[arg(long, value_name = "NAME")]
    vm: Option<Name>,
    /// queued, running, retrying, succeeded, failed, cancelled, expired or in_doubt
    #[arg(long)]
    status: Option<Status>,
    /// Only jobs of this batch
    #[arg(long, value_name = "ID")]
    batch: Option<BatchId>,
    /// List at most this many
    #[arg(long, value_name = "N", default_value = "50")]
    limit: NonZeroUsize,
    /// List every one
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(options: &Options, api: &Api) -> Result<Exit, Failure> {
    let wanted = if options.all { usize::MAX } else { options.limit.get() };
    let (mut jobs, mut cursor) = (Vec::new(), None);
    loop {
        let query = [
            ("target", options.target.as_deref().map(String::from)),
            ("vm", options.vm.as_deref().map(String::from)),
            ("status", options.status.map(|status| status.to_string())),
            ("batch", options.batch.as_deref().map(String::from)),
            ("limit", Some(LARGEST_PAGE.min(wanted - jobs.len()).to_string())),
            ("cursor", cursor),
        ];
        let page: JobPage = api.get(&["jobs"], &query).await?;
        jobs.extend(page.jobs);
        cursor = page.next;
        if cursor.is_none() || jobs.len() >= wanted {
            break;
        }
    }
    options.format.list("jobs", &jobs, ["KEY", "STATUS", "ACTION", "TARGET", "VM", "AGE", "DETAILS"], row)?;
    if cursor.is_some() {
        output::note("there are older jobs; see --limit and --all");
    }
    Ok(Exit::Success)
}

fn row(JobView { report, submitted_at, waiting, .. }: &JobView) -> [String; 7] {
    let details = waiting.as_ref().map_or_else(|| render::gist(report), |why| why.message.clone());
    [
        report.key.to_string(),
        report.status.to_string(),
        report.action.clone(),
        report.target.clone(),
        report.subject().unwrap_or_default().into(),
        table::age(*submitted_at),
        table::shortened(&if report.dry_run { format!("(dry run) {details}") } else { details }),
    ]
}
