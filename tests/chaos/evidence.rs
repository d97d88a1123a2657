//! What a stage that fails leaves behind.

use std::{collections::BTreeSet, fs, path::Path, time::Duration};

use serde_json::{Value, json};
use tokio::time::timeout;
use vmjobs_worker::store::Store;

use crate::{history::History, judge::Violation, ledger::Struck, report::Report, rig::Rig};

const MOST_FINDINGS: usize = 200;
/// How many of a VM's jobs and effects are shown on each side of a finding.
const NEIGHBOURS: usize = 6;

pub async fn keep(
    folder: &Path,
    rig: &Rig,
    store: &Store,
    history: &History,
    faults: &[Struck],
    report: &Report,
) -> anyhow::Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("report.txt"), report.to_string())?;
    fs::write(folder.join("faults.json"), serde_json::to_vec_pretty(faults)?)?;
    fs::write(folder.join("history.json"), serde_json::to_vec(history)?)?;
    // Every worker's settings and log.
    for file in fs::read_dir(rig.site.folder())? {
        let file = file?;
        fs::copy(file.path(), folder.join(file.file_name()))?;
    }
    let violations = report.verdict.violations.iter().take(MOST_FINDINGS);
    let findings: Vec<_> = violations.clone().map(|violation| finding(violation, history)).collect();
    fs::write(folder.join("findings.json"), serde_json::to_vec_pretty(&findings)?)?;

    let mut timelines = Vec::new();
    let reading = async {
        for key in violations.filter_map(|violation| violation.key.as_ref()).collect::<BTreeSet<_>>() {
            timelines.extend(store.job(key).await.ok().flatten().map(|(view, _)| view));
        }
    };
    let _unless_redis_is_down = timeout(Duration::from_secs(30), reading).await;
    Ok(fs::write(folder.join("timelines.json"), serde_json::to_vec_pretty(&timelines)?)?)
}

/// A violation with its job's events, and what else went on at that VM.
fn finding(violation: &Violation, history: &History) -> Value {
    let mut finding = json!({"breach": violation.breach.to_string(), "detail": violation.detail});
    let Some(job) = history.jobs.iter().find(|job| Some(&job.key) == violation.key.as_ref()) else {
        return finding;
    };
    let events: Vec<_> = history.events.iter().filter(|event| event.key == job.key).collect();
    let jobs: Vec<_> = history.jobs.iter().filter(|other| other.vm == job.vm).collect();
    let (vm, last_heard) =
        (job.vm.to_string(), events.last().map_or(i64::MAX, |it| it.time.as_microsecond()));
    let effects: Vec<_> = history.effects.iter().filter(|effect| effect.vm_id == vm).collect();
    finding["key"] = json!(job.key);
    finding["events"] = json!(events);
    finding["jobs"] = json!(around(&jobs, jobs.iter().take_while(|other| other.key != job.key).count()));
    finding["effects"] =
        json!(around(&effects, effects.partition_point(|effect| (effect.started_us as i64) < last_heard)));
    finding
}

fn around<T>(all: &[T], place: usize) -> &[T] {
    &all[place.saturating_sub(NEIGHBOURS)..all.len().min(place + NEIGHBOURS)]
}
