use std::{path::PathBuf, time::Duration};

use vmjobs_schemas::Period;

use crate::source::Source;

#[derive(Clone, Default, clap::Args)]
#[command(group = clap::ArgGroup::new("waits").multiple(true))]
pub struct Options {
    #[command(flatten)]
    pub source: Source,
    /// Print what the jobs would do; this changes nothing, and uses up no key
    #[arg(long, group = "waits")]
    pub dry_run: bool,
    /// Also write the jobs to this file, each bound to its plan: it fails if it would do anything else
    #[arg(long, requires = "dry_run", value_name = "FILE")]
    pub save: Option<PathBuf>,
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
