//! Reading pools and volumes.

use std::collections::BTreeSet;

use vmjobs_engine::Fault;

use crate::libvirt::{
    client::{Answer, Command, Host, busy, found, local},
    model::{
        Definition, Source, Volume, seed,
        volume::file_name,
        xml::{self, Paths},
    },
};

impl Host {
    /// The volume at each source, if it is in a pool.
    pub async fn volumes(&self, sources: &[Source]) -> Result<Vec<Option<Volume>>, Fault> {
        let answers = self.read(sources.iter().flat_map(volume_queries).collect()).await?;
        answers.chunks_exact(2).map(|pair| volume_in(pair[0].clone(), pair[1].clone())).collect()
    }

    pub async fn volume(&self, source: &Source) -> Result<Option<Volume>, Fault> {
        let [pool, dump] = self.read_each(volume_queries(source)).await?;
        volume_in(pool, dump)
    }

    /// Like [`volume`](Self::volume), for one that may have been put in its pool behind libvirt's back.
    pub async fn discover(&self, pool: &str, source: &Source) -> Result<Option<Volume>, Fault> {
        match self.volume(source).await? {
            None => self.refresh(pool).await?,
            known => return Ok(known),
        }
        self.volume(source).await
    }

    pub async fn refresh(&self, pool: &str) -> Result<(), Fault> {
        refreshed(pool, self.ask(Command::new("pool-refresh").with("pool", pool)).await)
    }

    /// The content of a seed volume, if it exists.
    pub async fn download(&self, path: &str) -> Result<Option<Vec<u8>>, Fault> {
        self.first_bytes(path, seed::BYTES).await
    }

    /// The slots in which `domain` has a seed that another tool made, such as a CD-ROM from `cloud-localds`.
    pub async fn foreign_seeds(&self, domain: &Definition) -> Result<BTreeSet<String>, Fault> {
        let mut slots = BTreeSet::new();
        for drive in domain.drives().filter(|drive| drive.is_raw() && !drive.is_seed()) {
            let Some(source) = drive.source().filter(|it| !matches!(it, Source::Remote(_))) else { continue };
            let header = match self.volume(&source).await? {
                Some(volume) => self.first_bytes(&volume.path, seed::HEADER_BYTES).await?,
                None => None,
            };
            // libvirt reads no file outside its pools.
            let name = file_name(&source.name()).to_lowercase().replace(['-', '_'], "");
            let is_named_so = || ["cidata", "cloudinit", "seed"].iter().any(|word| name.contains(word));
            if header.map_or_else(|| !drive.is_private() && is_named_so(), |it| seed::has_seed_label(&it)) {
                slots.insert(drive.slot());
            }
        }
        Ok(slots)
    }

    async fn first_bytes(&self, path: &str, length: u64) -> Result<Option<Vec<u8>>, Fault> {
        let file = tempfile::NamedTempFile::new().map_err(local)?;
        let download = Command::new("vol-download").with("vol", path).with("length", length);
        if found(self.ask(download.with("file", file.path().display())).await)?.is_none() {
            return Ok(None);
        }
        Ok(Some(tokio::fs::read(file.path()).await.map_err(local)?))
    }
}

pub fn volume_queries(source: &Source) -> [Command; 2] {
    match source {
        Source::Path(key) | Source::Remote(key) => {
            ["vol-pool", "vol-dumpxml"].map(|name| Command::new(name).with("vol", key))
        }
        Source::Volume { pool, name } => [
            Command::new("echo").with("string", pool),
            Command::new("vol-dumpxml").with("pool", pool).with("vol", name),
        ],
    }
}

/// From the answers to [`volume_queries`].
pub fn volume_in(pool: Answer, dump: Answer) -> Result<Option<Volume>, Fault> {
    let Some((pool, dump)) = found(pool)?.zip(found(dump)?) else { return Ok(None) };
    let volume = xml::parse(&dump)?;
    Ok(Some(Volume {
        pool: pool.trim().into(),
        name: volume.value("name").unwrap_or_default(),
        path: volume.value("target/path").unwrap_or_default(),
        capacity: volume.number("capacity").unwrap_or_default(),
    }))
}

/// libvirt refuses to reread a pool while a volume in it is being filled, which nothing else reveals.
pub fn refreshed(pool: &str, answer: Answer) -> Result<(), Fault> {
    match found(answer) {
        Err(Fault::Permanent(failure)) if failure.message.contains("asynchronous jobs") => {
            Err(busy(format_args!("a volume is being copied in pool `{pool}`")))
        }
        other => other.map(drop),
    }
}
