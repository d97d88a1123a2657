//! A stage's figures, for people.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use crate::{
    faults::Struck,
    history::{History, Submitted},
    judge::{Breach, Verdict},
    plan::{Kind, Stage},
    recovery::Resumption,
    rig::MAX_CONCURRENT,
};

const MOST_SHOWN: usize = 20;

pub struct Report {
    stage: Stage,
    lease: Duration,
    took: Duration,
    jobs: [(&'static str, usize); 4],
    effects: usize,
    faults: BTreeMap<Kind, usize>,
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
    ) -> Self {
        let count = |is_one: fn(&Submitted) -> bool| history.jobs.iter().filter(|job| is_one(job)).count();
        let jobs = [
            ("jobs", history.jobs.len()),
            ("  in a batch", count(|job| job.batch.is_some())),
            ("  with not_before", count(|job| job.not_before.is_some())),
            ("  with a dependency", count(|job| job.after.is_some())),
        ];
        let mut faults = BTreeMap::new();
        struck.iter().for_each(|fault| *faults.entry(fault.kind).or_default() += 1);
        let effects = history.effects.len();
        Self { stage, lease, took, jobs, effects, faults, verdict, resumptions: Vec::new(), evidence: None }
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
        if self.stage == Stage::Flush {
            row(f, "  state_lost after another result", verdict.doubted_after_result)?;
        }
        row(f, "effects", self.effects)?;
        row(f, format!("most at once, of {MAX_CONCURRENT} allowed"), verdict.peak)?;
        row(f, "faults", self.faults.values().sum::<usize>())?;
        self.faults.iter().try_for_each(|(kind, count)| row(f, format!("  {kind}"), count))?;
        self.write_resumptions(f, false, "jobs resumed after a kill")?;
        self.write_resumptions(f, true, "likewise, with Redis or the target out")?;
        row(f, "broken promises", verdict.violations.len())?;
        Breach::ALL.iter().try_for_each(|breach| row(f, format!("  {breach}"), verdict.count(*breach)))?;
        for violation in verdict.violations.iter().take(MOST_SHOWN) {
            let key = violation.key.as_deref().unwrap_or("-");
            writeln!(f, "{key}: {}: {}", violation.breach, violation.detail)?;
        }
        self.evidence.iter().try_for_each(|folder| writeln!(f, "The evidence is in {}", folder.display()))
    }
}

fn row(f: &mut fmt::Formatter<'_>, name: impl fmt::Display, figure: impl fmt::Display) -> fmt::Result {
    writeln!(f, "{name:<40}{figure:>8}")
}
