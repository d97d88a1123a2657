//! Backups. Proxmox files them under a VM's id, which a later VM may be given, so ours say in their notes whose they are.

use percent_encoding::percent_decode_str;
use uuid::Uuid;
use vmjobs_engine::Backup;

use super::{
    Config, Drive,
    keys::{is_true, is_unused},
};

#[derive(Clone, Debug)]
pub struct Archive {
    pub backup: Backup,
    /// The id that its VM had.
    pub vm: u32,
    /// A node that can read it.
    pub node: String,
    /// Whether the others that have its storage can too.
    pub is_shared: bool,
}

impl AsRef<Backup> for Archive {
    fn as_ref(&self) -> &Backup {
        &self.backup
    }
}

impl Archive {
    pub fn volume(&self) -> &str {
        &self.backup.info.name
    }

    pub fn note(marker: Uuid, uid: &str) -> String {
        format!("vmjobs {marker} of {uid}")
    }

    /// The marker and uid in a [`note`](Self::note). People may have written more below it.
    pub fn noted_in(notes: &str) -> Option<(Uuid, &str)> {
        let (marker, uid) = notes.lines().next()?.trim_end().strip_prefix("vmjobs ")?.split_once(" of ")?;
        Some((marker.parse().ok()?, uid))
    }
}

impl Drive {
    pub fn is_backed_up(&self) -> bool {
        self.option("backup").is_none_or(is_true)
    }
}

impl Config {
    /// Reads the file that a backup holds.
    pub fn of_backup(text: &str) -> Self {
        let (mut config, mut description) = (Self::default(), Vec::new());
        for line in text.lines().take_while(|line| !line.starts_with('[')) {
            match (line.strip_prefix('#'), line.split_once(':')) {
                (Some(comment), _) if comment.starts_with("qmdump#") || comment.starts_with("vzdump#") => {}
                (Some(comment), _) => description.push(percent_decode_str(comment).decode_utf8_lossy()),
                (None, Some((key, value))) if !is_unused(key) && !matches!(key, "lock" | "parent") => {
                    config.put(key, Some(value.trim().into()));
                }
                _ => {}
            }
        }
        config.put("description", (!description.is_empty()).then(|| description.join("\n")));
        config
    }

    /// The volumes whose data a backup of it holds, by key.
    pub fn backed_up(&self) -> impl Iterator<Item = (&str, Drive)> {
        self.attached_volumes().filter(|(_, drive)| !drive.is_cd() && drive.is_backed_up())
    }

    /// The disks that a backup of it leaves out.
    pub fn not_backed_up(&self) -> impl Iterator<Item = (&str, Drive)> {
        self.disks().filter(|(_, drive)| !drive.is_backed_up())
    }
}
