//! `--dry-run`: what a whole file or fleet would do.

use std::collections::{BTreeMap, HashSet};

use vmjobs::{Job, Report, Status, render};
use vmjobs_schemas::{Key, ThingKind};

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
pub struct Plan<'a>(pub &'a BTreeMap<usize, Report>);

impl Plan<'_> {
    pub fn table(&self) -> String {
        let row = |report: &Report| {
            let subject = format!("{}/{}", report.target, report.subject().unwrap_or_default());
            [subject, report.action.clone(), effect(report).into(), render::gist(report)]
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
            (with("delete"), "would be deleted"),
            (with("stage"), "would need a reboot later"),
            (vms(&|report| !report.outcome.irreversible.is_empty()), "could not be wholly undone"),
            (with("fail"), "would fail"),
            (all.len().saturating_sub(vms(&|_| true)), "gave no plan"),
        ];
        parts.extend(
            rarer.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")),
        );
        format!("dry run of {}: {}{}", output::count(all.len(), "VM"), parts.join(", "), self.losses())
    }

    /// `; would destroy 2 VMs, 3 disks`. A thing that several jobs of one VM name counts once.
    fn losses(&self) -> String {
        let mut by_kind = BTreeMap::<_, HashSet<_>>::new();
        for report in self.0.values() {
            for thing in &report.outcome.destroys {
                by_kind.entry(thing.kind).or_default().insert((
                    &report.target,
                    report.subject(),
                    &thing.name,
                ));
            }
        }
        let noun = |kind: ThingKind| if kind == ThingKind::Vm { "VM".into() } else { kind.to_string() };
        let counts: Vec<_> =
            by_kind.iter().map(|(kind, things)| output::count(things.len(), &noun(*kind))).collect();
        if counts.is_empty() { String::new() } else { format!("; would destroy {}", counts.join(", ")) }
    }
}

fn effect(Report { status, action, outcome, .. }: &Report) -> &'static str {
    let idle = outcome.steps.is_empty() && outcome.changes.is_empty() && outcome.destroys.is_empty();
    let stays_down = outcome.changes.iter().any(|change| change.path == "power" && change.to != "running");
    match outcome {
        _ if *status != Status::Succeeded => "fail",
        _ if idle => "stay",
        _ if action == "delete" => "delete",
        _ if outcome.disruptive && stays_down => "stop",
        _ if outcome.disruptive => "restart",
        _ if outcome.reboot_required => "stage",
        _ => "change",
    }
}
