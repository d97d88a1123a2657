//! A VM's backups, in the terms in which the engine decides.

use vmjobs_schemas::{BackupInfo, Code, Failure};

/// One backup. A driver gives only those that it has shown to be of this very VM, and not of an earlier one with its
/// name or id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backup {
    /// What a `read` shows of it.
    pub info: BackupInfo,
    /// Whether it was taken under this run's [marker](crate::Needs::marker).
    pub is_new: bool,
}

/// Which backups a read has to find. It may give more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backups<'a> {
    /// Ours, in the storage that a new one goes to: this one, or else the driver's choice.
    Beside(Option<&'a str>),
    /// The one with this name.
    Named(&'a str),
    /// Whoever took them, wherever they are. The read fails rather than leave out a storage that does not answer.
    All,
}

impl<'a> Backups<'a> {
    const LATEST: &'static str = "latest";

    /// Those among which the one that a job calls `name` is.
    pub fn to_find(name: &'a str) -> Self {
        if name == Self::LATEST { Self::All } else { Self::Named(name) }
    }

    /// The one that a job which restores means by `name`.
    pub fn choose<'b, T: AsRef<Backup>>(name: &str, oldest_first: &'b [T]) -> Result<&'b T, Failure> {
        let is_meant = |info: &BackupInfo| if name == Self::LATEST { info.usable } else { info.name == name };
        let refuse = |code, why: &str| Err(Failure::new(code, format_args!("params.backup: {why}")));
        match oldest_first.iter().rfind(|backup| is_meant(&backup.as_ref().info)) {
            Some(backup) if backup.as_ref().info.usable => Ok(backup),
            Some(_) => refuse(Code::InvalidState, &format!("{name} is not whole")),
            None if name == Self::LATEST => refuse(Code::NotFound, "the VM has no backup"),
            None => refuse(Code::NotFound, &format!("the VM has no backup {name}")),
        }
    }
}
