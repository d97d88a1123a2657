//! Who else needs a file. Nothing is deleted unless a survey of every host shows that nobody does.
//!
//! virsh can neither resolve a link nor give an inode. But it gives the times and size of any file in a pool, and
//! those tell whether two paths lead to one file. Where it does not, the same name is taken for the same file.

use vmjobs_engine::Ownership;

use super::volume::file_name;

#[derive(Clone, Debug)]
pub struct File {
    pub path: String,
    /// Its times and size, if it is in a pool and held still while it was read.
    pub fingerprint: Option<String>,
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
    /// Every volume on the VM's host.
    pub volumes: Vec<File>,
    /// The path of the image that each overlay among those is layered on, by the overlay's path.
    pub bases: Vec<(String, String)>,
    pub claims: Vec<Claim>,
    /// Why any disk may be needed.
    pub blind_spot: Option<String>,
    /// Why a pool could not be reread just now.
    pub outdated: Option<String>,
}

impl File {
    /// One of which only the path is known.
    pub fn at(path: &str) -> Self {
        Self { path: path.into(), fingerprint: None }
    }

    fn may_be(&self, other: &Self) -> bool {
        match (&self.fingerprint, &other.fingerprint) {
            (Some(this), Some(that)) => this == that || self.path == other.path,
            _ => file_name(&self.path) == file_name(&other.path),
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
            None => Ownership::Sole,
            Some(Claim { file, by }) if file.path == path => Ownership::Unproven(format!("{by} it")),
            Some(Claim { file, by }) => {
                Ownership::Unproven(format!("{by} {}, which may be the same file", file.path))
            }
        }
    }

    pub fn ownership_of_disk(&self, path: &str) -> Ownership {
        match (self.ownership(path), &self.blind_spot) {
            (Ownership::Sole, Some(reason)) => Ownership::Unproven(reason.clone()),
            (ownership, _) => ownership,
        }
    }
}
