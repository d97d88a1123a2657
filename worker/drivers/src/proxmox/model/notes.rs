//! A VM's description, which also records the boot disks that rebuilds have replaced and had to keep.
//!
//! An `unusedN` does not say why it was detached, and takes no option that could. The description is the one other
//! key that outlives a rollback, and the web interface shows it as Markdown, so a comment in it is not seen.

use std::collections::BTreeSet;

const OPENING: &str = "<!-- vmjobs: a rebuild replaced ";
const CLOSING: &str = " -->";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notes {
    /// What people wrote.
    pub text: String,
    /// Volume ids.
    pub replaced: BTreeSet<String>,
}

impl Notes {
    /// How many characters Proxmox keeps.
    pub const LONGEST: usize = 8192;

    pub fn parse(description: &str) -> Self {
        let (mut lines, mut replaced) = (Vec::new(), BTreeSet::new());
        for line in description.split('\n') {
            match line.trim_end().strip_prefix(OPENING).and_then(|rest| rest.strip_suffix(CLOSING)) {
                Some(volume) => drop(replaced.insert(volume.to_owned())),
                None => lines.push(line),
            }
        }
        Self { text: lines.join("\n").trim_end().to_owned(), replaced }
    }

    /// The description to store. Where both do not fit, the text does: without its record a disk is only kept longer.
    pub fn description(&self) -> Option<String> {
        let records = self.replaced.iter().map(|volume| format!("{OPENING}{volume}{CLOSING}"));
        let parts = Some(self.text.clone()).filter(|text| !text.is_empty()).into_iter().chain(records);
        let whole = Vec::from_iter(parts).join("\n\n");
        let stored = if whole.chars().count() > Self::LONGEST { self.text.clone() } else { whole };
        Some(stored).filter(|stored| !stored.is_empty())
    }
}
