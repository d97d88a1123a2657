//! `--dry-run`: what a whole file or fleet would do.

use std::collections::{BTreeMap, HashSet};

use vmjobs::{Job, Report, Status, render, schemas::Key};

use crate::{output, table};

/// Makes jobs plan only, and at once. They get keys of their own and no batch, so that the real run finds
/// neither used.
pub fn rehearse(jobs: &mut [Job]) {
    for job in jobs {
        job.key = format!("dry-run:{}", Key::random()).parse().expect("a short key of plain letters");
        job.dry_run = true;
        (job.batch, job.not_before, job.expires_at) = (None, None, None);
        job.after.clear();
    }
}

/// The results, by the place of their jobs.
#[derive(Default)]
pub struct Plan(BTreeMap<usize, Report>);

impl Plan {
    pub fn add(&mut self, place: usize, result: &Report) {
        self.0.insert(place, result.clone());
    }

    pub fn table(&self) -> String {
        let row = |report: &Report| {
            let subject = format!("{}/{}", report.target, report.subject().unwrap_or_default());
            [subject, report.action.clone(), effect(report).into(), render::gist(&report.outcome)]
        };
        table::of(["VM", "ACTION", "WOULD", "DETAILS"], self.0.values().map(row))
    }

    /// A VM with several jobs counts once under each head.
    pub fn summary(&self, jobs: &[Job]) -> String {
        let vms = |counts: &dyn Fn(&Report) -> bool| {
            let reports = self.0.values().filter(|report| counts(report));
            reports.map(|report| (&report.target, report.subject())).collect::<HashSet<_>>().len()
        };
        let with = |wanted: &str| vms(&|report| effect(report) == wanted);
        let all: HashSet<_> = jobs.iter().map(|job| (&job.target, job.subject())).collect();
        let changed = vms(&|report| !matches!(effect(report), "fail" | "stay"));
        let mut parts = vec![format!("{changed} would change"), format!("{} would restart", with("restart"))];
        let rarer = [
            (with("stop"), "would stop"),
            (with("stage"), "would need a reboot later"),
            (with("fail"), "would fail"),
            (all.len().saturating_sub(vms(&|_| true)), "gave no plan"),
        ];
        parts.extend(
            rarer.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")),
        );
        format!("dry run of {}: {}", output::count(all.len(), "VM"), parts.join(", "))
    }
}

fn effect(Report { status, action, outcome, .. }: &Report) -> &'static str {
    let stays_down = action == "delete"
        || outcome.changes.iter().any(|change| change.path == "power" && change.to != "running");
    match outcome {
        _ if *status != Status::Succeeded => "fail",
        _ if outcome.disruptive && stays_down => "stop",
        _ if outcome.disruptive => "restart",
        _ if outcome.steps.is_empty() && outcome.changes.is_empty() => "stay",
        _ if outcome.reboot_required => "stage",
        _ => "change",
    }
}
