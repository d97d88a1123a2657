//! Who else needs a file. Nothing is deleted unless a survey of every host shows that nobody does.
//!
//! virsh can neither resolve a link nor give an inode. But it gives the times and size of any file in a pool, and
//! those tell whether two paths lead to one file. Where it does not, the same name or size is taken for it.

use std::collections::BTreeSet;

use vmjobs_engine::Ownership;

use super::{seed, volume::file_name};

#[derive(Clone, Debug)]
pub struct File {
    pub path: String,
    /// Its times and size at each reading: none outside any pool, and several if it is being written.
    pub fingerprints: BTreeSet<String>,
    /// In bytes, of one in a pool.
    pub size: Option<u64>,
}

/// Another's need of a file.
#[derive(Clone, Debug)]
pub struct Claim {
    pub file: File,
    /// Such as "domain web uses".
    pub by: String,
}

/// What the hosts hold besides one VM.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// Whether every host has told of its domains. Until then, nothing is the VM's alone.
    pub is_whole: bool,
    /// Every volume on the VM's host.
    pub volumes: Vec<File>,
    /// The path of the image that each overlay among those is layered on, by the overlay's path.
    pub bases: Vec<(String, String)>,
    pub claims: Vec<Claim>,
    /// The claims on drives outside any pool, with their sizes. Each may be a link to any disk of that size.
    pub links: Vec<(u64, Claim)>,
    /// Why any disk may be needed.
    pub blind_spot: Option<String>,
    /// Why a pool could not be reread just now.
    pub outdated: Option<String>,
}

impl File {
    /// One of which only the path is known.
    pub fn at(path: &str) -> Self {
        Self { path: path.into(), fingerprints: BTreeSet::new(), size: None }
    }

    /// Files of one name are read twice, in turn. So if either held still, the other was read meanwhile.
    fn may_be(&self, other: &Self) -> bool {
        let is_told_apart =
            matches!((self.fingerprints.len(), other.fingerprints.len()), (1, 1..) | (1.., 1));
        self.path == other.path
            || !self.fingerprints.is_disjoint(&other.fingerprints)
            || (!is_told_apart && file_name(&self.path) == file_name(&other.path))
    }
}

impl Claim {
    /// As the reason to spare the file at `path`.
    fn on(&self, path: &str) -> String {
        let Self { file, by } = self;
        if file.path == path {
            format!("{by} it")
        } else {
            format!("{by} {}, which may be the same file", file.path)
        }
    }
}

impl Survey {
    pub fn volume(&self, path: &str) -> Option<&File> {
        self.volumes.iter().find(|volume| volume.path == path)
    }

    /// Of a file that no image is layered on, such as a seed.
    pub fn ownership(&self, path: &str) -> Ownership {
        let file = self.volume(path).cloned().unwrap_or_else(|| File::at(path));
        match self.claims.iter().find(|claim| claim.file.may_be(&file)) {
            None if self.is_whole => Ownership::Sole,
            None => Ownership::Unproven("a host did not tell whether one of its domains uses it".into()),
            Some(claim) => Ownership::Unproven(claim.on(path)),
        }
    }

    /// Of a disk or a seed.
    pub fn ownership_of_any(&self, path: &str) -> Ownership {
        if file_name(path).starts_with(seed::PREFIX) {
            self.ownership(path)
        } else {
            self.ownership_of_disk(path)
        }
    }

    pub fn ownership_of_disk(&self, path: &str) -> Ownership {
        let size = self.volume(path).and_then(|volume| volume.size);
        let link = self.links.iter().find(|(other, _)| Some(*other) == size).map(|(_, claim)| claim.on(path));
        match (self.ownership(path), self.blind_spot.clone().or(link)) {
            (Ownership::Sole, Some(reason)) => Ownership::Unproven(reason),
            (ownership, _) => ownership,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_of_one_name_are_two_only_if_readings_show_it() {
        let file = |path: &str, readings: &str| File {
            path: path.into(),
            fingerprints: readings.chars().map(String::from).collect(),
            size: None,
        };
        let cases = [
            ("1", "/b/disk", "2", false),
            ("1", "/b/disk", "23", false),
            ("1", "/b/disk", "12", true),
            ("13", "/b/disk", "24", true),
            ("1", "/b/disk", "", true),
            ("1", "/b/link", "1", true),
            ("1", "/b/other", "", false),
            ("1", "/a/disk", "2", true),
        ];
        for (ours, path, theirs, expected) in cases {
            let (ours, theirs) = (file("/a/disk", ours), file(path, theirs));
            assert_eq!(
                (ours.may_be(&theirs), theirs.may_be(&ours)),
                (expected, expected),
                "{ours:?} {theirs:?}"
            );
        }
    }
}
