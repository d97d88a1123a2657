//! Which jobs a command is about: some keys, or all that pass the filters of `jobs`.

use std::collections::HashSet;

use clap::ArgGroup;
use jiff::Timestamp;
use vmjobs::{
    Status,
    http::{self, Client},
};
use vmjobs_schemas::{
    BatchId, Key, Name, Owner, Period, TargetName,
    api::{JobPage, JobView},
};

use crate::{exit::Failure, output};

const LARGEST_PAGE: usize = 200;
const FILTERS: [&str; 6] = ["target", "vm", "status", "batch", "client", "since"];

#[derive(Clone, clap::Args)]
pub struct Filter {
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
    /// Only jobs that this client submitted
    #[arg(long, value_name = "NAME")]
    client: Option<Name>,
    /// Only jobs that were first submitted since this time, or this long ago: 2026-03-01T12:00:00Z or 2h
    #[arg(long, value_name = "TIME", value_parser = time_or_age)]
    since: Option<Timestamp>,
}

pub fn time_or_age(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(text.parse::<Period>().ok()?.0).ok();
    text.parse().ok().or_else(ago).ok_or("expected a time such as 2026-03-01T12:00:00Z, or an age such as 2h")
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("jobs").arg("keys").args(FILTERS).multiple(true).required(true))]
pub struct Selection {
    #[arg(value_name = "KEY", conflicts_with_all = FILTERS)]
    keys: Vec<Key>,
    #[command(flatten)]
    filter: Filter,
}

/// A job's key, and its owner if that may be another than the command's.
pub type Named = (Option<Owner>, Key);

pub fn named(keys: &[Key]) -> Vec<Named> {
    keys.iter().map(|key| (None, key.clone())).collect()
}

impl Filter {
    /// The newest jobs that pass, and whether there may be more.
    pub async fn newest(&self, api: &Client, wanted: usize) -> Result<(Vec<JobView>, bool), Failure> {
        let (mut jobs, mut cursor) = (Vec::new(), None);
        loop {
            let query = [
                ("target", self.target.as_deref().map(String::from)),
                ("vm", self.vm.as_deref().map(String::from)),
                ("status", self.status.map(|status| status.to_string())),
                ("batch", self.batch.as_deref().map(String::from)),
                ("client", self.client.as_deref().map(String::from)),
                ("since", self.since.map(|time| time.to_string())),
                ("limit", Some(LARGEST_PAGE.min(wanted - jobs.len()).to_string())),
                ("cursor", cursor),
            ];
            let page: JobPage = api.get(&["jobs"], &query).await?;
            jobs.extend(page.jobs);
            cursor = page.next;
            if cursor.is_none() || jobs.len() >= wanted {
                return Ok((jobs, cursor.is_some()));
            }
        }
    }
}

impl Selection {
    /// The owners and keys in the order of their first submission, which is the one in which a VM's jobs were meant to run.
    /// Filters that name no status take the `usual` one.
    pub async fn oldest_first(&self, api: &Client, usual: Status) -> Result<Vec<Named>, Failure> {
        if self.keys.len() == 1 {
            return Ok(named(&self.keys));
        }
        let (mut jobs, unknown) = if self.keys.is_empty() {
            (self.filtered(api, usual).await?, Vec::new())
        } else {
            self.named(api).await?
        };
        jobs.sort_by_key(|job| (job.sequence, job.submitted_at));
        // The verb says of each that there is no such job.
        Ok(jobs.into_iter().map(|job| (job.report.owner, job.report.key)).chain(named(&unknown)).collect())
    }

    async fn filtered(&self, api: &Client, usual: Status) -> Result<Vec<JobView>, Failure> {
        let status = self.filter.status.unwrap_or(usual);
        let (jobs, _) =
            Filter { status: Some(status), ..self.filter.clone() }.newest(api, usize::MAX).await?;
        if jobs.is_empty() {
            output::note(format_args!("no job that is {status} matches"));
        }
        Ok(jobs)
    }

    /// The jobs, and the keys that no job has.
    async fn named(&self, api: &Client) -> Result<(Vec<JobView>, Vec<Key>), Failure> {
        let (mut jobs, mut unknown, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for key in self.keys.iter().filter(|key| seen.insert(*key)) {
            match api.job(key).await {
                Ok(job) => jobs.push(job),
                Err(http::Error::Refused(problem)) if problem.status == 404 => unknown.push(key.clone()),
                Err(error) => return Err(Failure::from(error).about(key)),
            }
        }
        Ok((jobs, unknown))
    }
}
