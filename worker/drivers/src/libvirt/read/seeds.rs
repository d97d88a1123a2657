//! Reading cloud-init's volumes.

use std::collections::BTreeSet;

use vmjobs_engine::Fault;

use crate::libvirt::{
    client::{Command, Host, local},
    model::{Definition, Source, seed},
};

impl Host {
    /// The content of a seed volume, if it exists.
    pub async fn download(&self, path: &str) -> Result<Option<Vec<u8>>, Fault> {
        self.first_bytes(path, seed::BYTES).await
    }

    /// The slots in which `domain` has a seed that another tool made, such as a CD-ROM from `cloud-localds`.
    pub async fn foreign_seeds(&self, domain: &Definition) -> Result<BTreeSet<String>, Fault> {
        let mut slots = BTreeSet::new();
        for drive in domain.drives().filter(|drive| drive.is_raw() && !drive.is_seed()) {
            let Some(source) = drive.source().filter(|it| !matches!(it, Source::Remote(_))) else { continue };
            let mut volume = self.volume(&source).await?;
            if volume.is_none() && self.refresh_pools_around(std::slice::from_ref(&source)).await? {
                volume = self.volume(&source).await?;
            }
            let header = match volume {
                Some(volume) => self.first_bytes(&volume.path, seed::HEADER_BYTES).await?,
                None => None,
            };
            // libvirt reads no file outside its pools.
            let is_named_so = || seed::is_named_like_one(&source.name());
            if header.map_or_else(|| !drive.is_private() && is_named_so(), |it| seed::has_seed_label(&it)) {
                slots.insert(drive.slot());
            }
        }
        Ok(slots)
    }

    async fn first_bytes(&self, path: &str, length: u64) -> Result<Option<Vec<u8>>, Fault> {
        let file = tempfile::NamedTempFile::new().map_err(local)?;
        let download = Command::new("vol-download").with("vol", path).with("length", length);
        let answer = self.ask(download.with("file", file.path().display())).await;
        if self.found_volume(&Source::Path(path.into()), answer).await?.is_none() {
            return Ok(None);
        }
        Ok(Some(tokio::fs::read(file.path()).await.map_err(local)?))
    }
}
