//! What a test found wrong. It goes on after a finding, so that one run shows every rule that is broken.

use std::{cell::RefCell, collections::BTreeMap, fmt::Write};

const EXAMPLES: usize = 4;

#[derive(Default)]
pub struct Findings(RefCell<BTreeMap<&'static str, Vec<String>>>);

impl Findings {
    pub fn add(&self, rule: &'static str, case: &str, evidence: &str) {
        self.0.borrow_mut().entry(rule).or_default().push(format!("{evidence}\n      in {case}"));
    }

    /// Fails the test if anything was found. `VMJOBS_PORTABLE_ALL` shows every case, not just the first few.
    #[track_caller]
    pub fn conclude(self) {
        let shown = if std::env::var_os("VMJOBS_PORTABLE_ALL").is_some() { usize::MAX } else { EXAMPLES };
        let mut report = String::new();
        for (rule, cases) in self.0.into_inner() {
            writeln!(report, "\nBROKEN ({}): {rule}", cases.len()).unwrap();
            cases.iter().take(shown).for_each(|case| writeln!(report, "  - {case}").unwrap());
        }
        assert!(report.is_empty(), "{report}");
    }
}
