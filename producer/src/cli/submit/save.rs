//! `--dry-run --save`: the jobs, each bound to the plan that was shown for it.

use std::{collections::HashSet, fs::File, io::Write, path::Path};

use tokio::time::timeout;
use vmjobs::{Job, http::Client, render};
use vmjobs_schemas::to_yaml;

use super::{Options, Tally, http, plan};
use crate::{
    exit::{Exit, Failure},
    output,
};

pub async fn run(mut jobs: Vec<Job>, path: &Path, options: &Options, api: &Client) -> Result<Exit, Failure> {
    let failed = |error| Failure::bad_input([format!("{}: {error}", path.display())]);
    jobs.iter_mut().for_each(|job| (job.dry_run, job.expect.plan) = (false, None));
    // Each is planned against the VM as it is now. After a `stop`, the plan of a `start` would not hold, and the VM stay off.
    let mut changed = HashSet::new();
    for job in jobs.iter().filter(|job| job.action.writes()) {
        let vm = (&job.target, job.subject());
        if changed.contains(&vm) {
            let why = format!("{}/{}: --save takes one change for each VM, after any snapshots", vm.0, vm.1);
            return Err(Failure::bad_input([why]));
        }
        changed.extend(Some(vm).filter(|_| !job.takes_snapshot()));
    }
    let mut dry_runs = jobs.clone();
    plan::rehearse(&mut dry_runs);
    let mut tally = Tally::new(&dry_runs, options);
    http::admit(api, &dry_runs, options, &mut tally).await;
    let _ = timeout(options.wait_limit(), http::await_results(api, &mut tally)).await;
    tally.stopped_waiting();
    let (exit, results) = (tally.finish()?, tally.into_results());

    let bound = jobs.into_iter().enumerate().map(|(place, mut job)| {
        let report = results.get(&place)?;
        job.expect.plan = Some(report.outcome.plan.clone()?);
        Some(format!("# {}\n{}", render::printable(&render::gist(report)), to_yaml(&job)))
    });
    let Some(documents) = bound.collect::<Option<Vec<_>>>().filter(|_| exit == Exit::Success) else {
        output::note(format_args!("{} was not written, since not every job has a plan", path.display()));
        return Ok(exit.max(Exit::JobDidNotSucceed));
    };
    let mut file = File::create(path).map_err(failed)?;
    // It has the jobs' secrets.
    #[cfg(unix)]
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600)).map_err(failed)?;
    file.write_all(documents.join("---\n").as_bytes()).map_err(failed)?;
    output::note(format_args!(
        "to do exactly this: vmjobs submit {}",
        output::shell_word(&path.to_string_lossy())
    ));
    Ok(exit)
}
