use std::{path::PathBuf, time::Duration};

use vmjobs_schemas::{BatchId, Period, Selector};

#[derive(Clone, Default, clap::Args)]
#[command(group = clap::ArgGroup::new("waits").multiple(true))]
pub struct Options {
    /// YAML, JSON or JSON Lines; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[arg(long, value_name = "SELECTOR", help = format!("Submit the jobs once for each VM that matches: {}", Selector::HELP))]
    pub each: Option<Selector>,
    /// The id of the batch that --each makes, in place of the file's `batch.id`
    #[arg(long, requires = "each", value_name = "ID")]
    pub batch: Option<BatchId>,
    /// Print what the jobs would do; this changes nothing, and uses up no key
    #[arg(long, group = "waits")]
    pub dry_run: bool,
    /// Wait for each job's result
    #[arg(long, group = "waits")]
    pub wait: bool,
    /// Stop waiting after this long; the jobs carry on
    #[arg(long, requires = "waits", value_name = "TIME")]
    pub timeout: Option<Period>,
    /// Print one event a line
    #[arg(long)]
    pub json: bool,
    /// The W3C trace that the jobs belong to
    #[arg(long, env = "TRACEPARENT", value_name = "HEADER")]
    pub traceparent: Option<String>,
}

impl Options {
    pub fn waits(&self) -> bool {
        self.wait || self.dry_run
    }

    pub fn wait_limit(&self) -> Duration {
        self.timeout.map_or(Duration::MAX, |limit| limit.0)
    }
}
