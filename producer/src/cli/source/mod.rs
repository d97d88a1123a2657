//! Where `submit` and `diff` get their jobs: from files, as they stand or for each VM or row.

mod previous;
mod rows;
mod sheet;

use std::path::PathBuf;

use vmjobs::Job;
use vmjobs_plumbing::{
    fleet::{Fleet, Templates},
    job_files::{self, Jobs},
};
use vmjobs_schemas::{BatchId, Selector, api::VmView};

use crate::{exit::Failure, selector, service::Service};

#[derive(Clone, Default, clap::Args)]
#[command(group = clap::ArgGroup::new("many"))]
pub struct Source {
    /// YAML, JSON or JSON Lines, or a folder of those; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[arg(long, group = "many", value_name = "SELECTOR", help = format!("Make the jobs once for each VM that matches: {}", Selector::HELP))]
    pub each: Option<Selector>,
    /// Make the jobs once for each row of this CSV file, with its cells in place of "{{column}}"
    #[arg(long, group = "many", value_name = "FILE")]
    rows: Option<PathBuf>,
    /// The id of the batch that --each or --rows makes, in place of the file's `batch.id`
    #[arg(long, requires = "many", value_name = "ID")]
    batch: Option<BatchId>,
    /// The files as they were last applied: a field that has gone from them is removed from its VM
    #[arg(long, value_name = "PATH")]
    previous: Vec<PathBuf>,
}

impl Source {
    /// With `--each`, jobs that are to run for real need a batch, from which their keys are made.
    pub async fn read(&self, service: &Service, needs_batch: bool) -> Result<Jobs, Failure> {
        let found = match &self.each {
            Some(selector) => selector::find(selector, &service.api()?).await?,
            None => Vec::new(),
        };
        let sheet =
            self.rows.as_deref().map(sheet::Text::read).transpose().map_err(|it| Failure::bad_input([it]))?;
        let read = |files: &[PathBuf], needs_batch| {
            let jobs = match (&self.each, &sheet) {
                (Some(selector), _) => self.for_each(files, selector, &found, needs_batch),
                (_, Some(sheet)) => rows::jobs(files, sheet, self.batch.as_ref()),
                (None, None) => job_files::read(files),
            };
            let mut jobs = jobs.map_err(Failure::bad_input)?;
            give_owner(&mut jobs.all, service).map(|()| jobs)
        };
        let mut jobs = read(&self.files, needs_batch)?;
        if self.each.is_some() && service.owner.is_none() && jobs.all.iter().any(|job| job.owner.is_some()) {
            return Err(Failure::bad_input([
                "owner: give it as --owner, so that --each finds only that owner's VMs",
            ]));
        }
        // Before the first time, the folder is empty.
        let has_files = |path: &&PathBuf| !job_files::files_in(path).is_ok_and(|files| files.is_empty());
        let previous: Vec<_> = self.previous.iter().filter(has_files).cloned().collect();
        if !previous.is_empty() {
            previous::plan_removals(&mut jobs.all, &read(&previous, false)?.all)
                .map_err(|it| Failure::bad_input([it]))?;
        }
        Ok(jobs)
    }

    /// Every job of the first VM, then every job of the next.
    fn for_each(
        &self,
        files: &[PathBuf],
        selector: &Selector,
        found: &[VmView],
        needs_batch: bool,
    ) -> Result<Jobs, Vec<String>> {
        let first = found.first().ok_or_else(|| vec![format!("the selector `{selector}` matches no VM")])?;
        let fleet = Fleet {
            selector,
            are_pools: first.pool.is_some(),
            batch: self.batch.as_ref(),
            dry_run: !needs_batch,
        };
        let templates = Templates::read(files, &fleet)?;
        let jobs: Result<Vec<_>, _> =
            found.iter().map(selector::subject).map(|vm| templates.for_vm(vm, vm)).collect();
        Ok(Jobs { all: jobs.map_err(|problem| vec![problem])?.concat(), ..Jobs::default() })
    }
}

pub fn give_owner(jobs: &mut [Job], service: &Service) -> Result<(), Failure> {
    let Some(owner) = &service.owner else { return Ok(()) };
    for job in jobs {
        if job.owner.get_or_insert_with(|| owner.clone()) != owner {
            return Err(Failure::bad_input([format!("job {}: owner: differs from --owner", job.key)]));
        }
    }
    Ok(())
}
