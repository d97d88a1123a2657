//! The figures of a stage and of the whole run, for people.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    time::Duration,
};

use vmjobs_schemas::Status;

use crate::{
    history::{History, Submitted, Work},
    judge::{Breach, Verdict},
    kind::Kind,
    ledger::Struck,
    plan::Stage,
    resumption::Resumption,
    rig::MAX_CONCURRENT,
};

const MOST_SHOWN: usize = 20;

pub struct Report {
    stage: Stage,
    lease: Duration,
    took: Duration,
    jobs: [(&'static str, usize); 6],
    effects: usize,
    /// How often each struck, and how often its sign was seen.
    faults: BTreeMap<Kind, (usize, usize)>,
    troubles: Vec<String>,
    pub verdict: Verdict,
    pub resumptions: Vec<Resumption>,
    pub evidence: Option<PathBuf>,
}

impl Report {
    pub fn new(
        stage: Stage,
        lease: Duration,
        took: Duration,
        history: &History,
        struck: &[Struck],
        verdict: Verdict,
        mut troubles: Vec<String>,
    ) -> Self {
        let count = |is_one: fn(&Submitted) -> bool| history.jobs.iter().filter(|job| is_one(job)).count();
        let jobs = [
            ("jobs", history.jobs.len()),
            ("  in a batch", count(|job| job.batch.is_some())),
            ("  with not_before", count(|job| job.not_before.is_some())),
            ("  with a dependency", count(|job| job.after.is_some())),
            ("  that delete", count(|job| job.work == Work::Delete)),
            ("  that make a deleted VM again", count(|job| job.work == Work::Create)),
        ];
        let mut faults = BTreeMap::<Kind, (usize, usize)>::new();
        for fault in struck {
            let (count, signs) = faults.entry(fault.kind).or_default();
            (*count, *signs) = (*count + 1, *signs + fault.signs);
        }
        let unseen = faults.iter().filter(|(_, (_, signs))| *signs == 0);
        troubles.extend(unseen.filter_map(|(kind, _)| Some(format!("{kind}: no {}", kind.sign()?))));
        let (effects, resumptions) = (history.effects.len(), Vec::new());
        Self { stage, lease, took, jobs, effects, faults, troubles, verdict, resumptions, evidence: None }
    }

    pub fn passes(&self) -> bool {
        self.verdict.violations.is_empty() && self.troubles.is_empty()
    }

    fn fault_count(&self) -> usize {
        self.faults.values().map(|(count, _)| count).sum()
    }

    /// In the order of [`Summary::COLUMNS`].
    fn totals(&self) -> [usize; 7] {
        let verdict = &self.verdict;
        let [lost, repeated, out_of_order] =
            [Breach::Lost, Breach::Repeated, Breach::OutOfOrder].map(|breach| verdict.count(breach));
        let in_doubt = verdict.results.get(&Status::InDoubt).copied().unwrap_or(0);
        [self.jobs[0].1, self.fault_count(), lost, repeated, out_of_order, in_doubt, verdict.violations.len()]
    }

    fn write_resumptions(&self, f: &mut fmt::Formatter<'_>, hindered: bool, title: &str) -> fmt::Result {
        let resumptions = self.resumptions.iter().filter(|resumption| resumption.hindered == hindered);
        let mut times: Vec<_> = resumptions.map(|resumption| resumption.took).collect();
        times.sort_unstable();
        let Some(longest) = times.last() else { return Ok(()) };
        let aim = self.lease + Duration::from_secs(2);
        let late = times.iter().filter(|took| **took > aim).count();
        row(f, title, times.len())?;
        row(f, "  median", format!("{:.2?}", times[times.len() / 2]))?;
        row(f, "  longest", format!("{longest:.2?}"))?;
        row(f, format!("  later than lease + 2 s ({aim:?})"), late)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = &self.verdict;
        writeln!(f, "== {}, in {} s", self.stage, self.took.as_secs())?;
        self.jobs.iter().try_for_each(|(name, count)| row(f, name, count))?;
        verdict.results.iter().try_for_each(|(status, count)| row(f, format!("  ended {status}"), count))?;
        verdict.spared.iter().try_for_each(|(what, count)| row(f, format!("  {what}"), count))?;
        row(f, "effects", self.effects)?;
        row(f, format!("most at once, of {MAX_CONCURRENT} allowed"), verdict.peak)?;
        row(f, "faults", self.fault_count())?;
        for (kind, (count, signs)) in &self.faults {
            row(f, format!("  {kind}"), count)?;
            kind.sign().iter().try_for_each(|sign| row(f, format!("    {sign}"), signs))?;
        }
        self.write_resumptions(f, false, "jobs resumed after a kill")?;
        self.write_resumptions(f, true, "likewise, with Redis or the target out")?;
        row(f, "broken promises", verdict.violations.len())?;
        let breaches: BTreeSet<_> = verdict.violations.iter().map(|violation| violation.breach).collect();
        breaches.iter().try_for_each(|breach| row(f, format!("  {breach}"), verdict.count(*breach)))?;
        for violation in verdict.violations.iter().take(MOST_SHOWN) {
            let key = violation.key.as_deref().unwrap_or("-");
            writeln!(f, "{key}: {}: {}", violation.breach, violation.detail)?;
        }
        self.troubles.iter().try_for_each(|trouble| writeln!(f, "The stage failed: {trouble}"))?;
        self.evidence.iter().try_for_each(|folder| writeln!(f, "The evidence is in {}", folder.display()))
    }
}

/// Each stage, with its report if it came to one.
pub struct Summary(pub Vec<(Stage, Option<Report>)>);

impl Summary {
    const COLUMNS: [&str; 7] =
        ["jobs", "faults", "lost", "repeated", "out of order", "in doubt", "all breaches"];

    pub fn passes(&self) -> bool {
        self.0.iter().all(|(_, report)| report.as_ref().is_some_and(Report::passes))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |name: &dyn fmt::Display, cells: [String; 7], passes: bool| {
            write!(f, "{name:<12}")?;
            cells
                .iter()
                .zip(Self::COLUMNS)
                .try_for_each(|(cell, title)| write!(f, "{cell:>width$}", width = title.len().max(6) + 2))?;
            writeln!(f, "{}", if passes { "" } else { "  FAILED" })
        };
        line(&"stage", Self::COLUMNS.map(String::from), true)?;
        let mut sums = [0; 7];
        for (stage, report) in &self.0 {
            let Some(report) = report else {
                line(stage, Default::default(), false)?;
                continue;
            };
            sums.iter_mut().zip(report.totals()).for_each(|(sum, figure)| *sum += figure);
            line(stage, report.totals().map(|figure| figure.to_string()), report.passes())?;
        }
        line(&"all", sums.map(|sum| sum.to_string()), self.passes())
    }
}

fn row(f: &mut fmt::Formatter<'_>, name: impl fmt::Display, figure: impl fmt::Display) -> fmt::Result {
    writeln!(f, "{name:<40}{figure:>8}")
}
