//! `--each --wait`: whether the VMs still have what the replayed results say.
//!
//! A replay tells of an earlier run. A dry run of the same job tells of today, and has nothing to change if the
//! result still holds.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use vmjobs::{Change, Code, Job, Report, http::Client, render};
use vmjobs_schemas::Action;

use super::{Options, Tally, http, plan};
use crate::{exit::Exit, output};

/// `results` has a success for each job, by its place.
pub async fn confirm(
    api: &Client,
    jobs: &[Job],
    results: &BTreeMap<usize, Report>,
    options: &Options,
) -> Exit {
    let is_checked = |place: &usize| results[place].replayed && asks_for_a_state(&jobs[*place]);
    let places: Vec<_> = results.keys().copied().filter(is_checked).collect();
    if places.is_empty() {
        return Exit::Success;
    }
    let mut dry_runs: Vec<_> = places.iter().map(|place| jobs[*place].clone()).collect();
    plan::rehearse(&mut dry_runs);
    // The job itself may have changed the labels that it expected.
    dry_runs.iter_mut().for_each(|job| job.expect.labels.clear());

    let options = &Options { dry_run: true, json: false, ..options.clone() };
    let mut tally = Tally::new(&dry_runs, options);
    http::admit(api, &dry_runs, options, &mut tally).await;
    http::await_results(api, &mut tally).await;
    let today = tally.into_results();

    let mut by_vm = HashMap::<_, Vec<_>>::new();
    results.iter().for_each(|(place, result)| by_vm.entry(result.subject()).or_default().push(*place));
    let mut exit = Exit::Success;
    for (number, place) in places.into_iter().enumerate() {
        let (job, replay) = (&jobs[place], &results[&place]);
        let later = by_vm[&replay.subject()].iter().filter(|other| **other > place);
        let undone: Vec<_> = later.flat_map(|other| &results[other].outcome.changes).collect();
        let lack = match today.get(&number) {
            Some(today) => lack(job, replay, today, &undone),
            None => Some("it could not be checked".into()),
        };
        if let Some(lack) = lack {
            output::note(format_args!("{}\n  {}", render::job("outdated", job), render::printable(&lack)));
            exit = Exit::JobDidNotSucceed;
        }
    }
    if exit != Exit::Success {
        output::note("these results are of an earlier run; to do the work again, give --batch a new id");
    }
    exit
}

/// A reboot, a rebuild or a snapshot that is named for its time asks for a deed, and that stays done.
fn asks_for_a_state(job: &Job) -> bool {
    match job.action {
        Action::Read | Action::Reboot | Action::Reset | Action::Rebuild | Action::Rollback => false,
        Action::Create | Action::Clone => false,
        Action::Backup | Action::RestoreBackup | Action::SetPassword | Action::DeleteDisk => false,
        Action::Snapshot => job.params.snapshot.is_some(),
        _ => true,
    }
}

/// What the VM lacks of what `job` asked, apart from what the file's later jobs have `undone` on purpose.
fn lack(job: &Job, replay: &Report, today: &Report, undone: &[&Change]) -> Option<String> {
    let is_undone = |path: &str| undone.iter().any(|change| change.path == path);
    let node = today.outcome.resource.as_ref().and_then(|resource| resource.node.as_ref());
    if let Some(node) = node.filter(|_| job.action == Action::Migrate) {
        return (!is_placed(job, replay, node) && !is_undone("node")).then(|| format!("it is on {node}"));
    }
    match &today.outcome.error {
        Some(error) if error.code == Code::AlreadyExists && job.action == Action::Snapshot => return None,
        Some(error) if error.code == Code::InvalidState && is_undone("power") => return None,
        Some(error) => return Some(format!("the job would now fail: {}", error.message)),
        None if job.action == Action::Delete => {
            return today.outcome.resource.as_ref().map(|_| "it exists".into());
        }
        None => {}
    }
    let lacking = today.outcome.changes.iter().filter(|change| !is_undone(&change.path));
    let paths: Vec<_> =
        lacking.filter(|change| reads_back(&change.path, today)).map(|change| change.path.as_str()).collect();
    (!paths.is_empty()).then(|| format!("it differs in {}", paths.join(", ")))
}

/// A migration that names no node asks for any but the one that it left.
fn is_placed(job: &Job, replay: &Report, node: &String) -> bool {
    let has_left = |change: &Change| change.path == "node" && change.from == **node;
    match (&job.params.node, &job.params.exclude_nodes[..]) {
        (Some(wanted), _) => wanted == node,
        (None, []) => !replay.outcome.changes.iter().any(has_left),
        (None, excluded) => !excluded.contains(node),
    }
}

/// Some platforms never show a login, so that every dry run would write it.
fn reads_back(path: &str, today: &Report) -> bool {
    let state = today.outcome.state.as_ref().unwrap_or(&Value::Null);
    !path.starts_with("cloud_init") || !path.split('.').fold(state, |group, name| &group[name]).is_null()
}
