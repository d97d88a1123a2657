//! Reading pools and volumes.

use std::{collections::BTreeMap, path::Path};

use vmjobs_engine::Fault;
use vmjobs_schemas::Code;

use crate::libvirt::{
    client::{Answer, Command, Host, busy, found, names},
    model::{
        Source, Volume,
        xml::{self, Element, Paths},
    },
};

impl Host {
    /// The volume at each source, if it is in a pool.
    pub async fn volumes(&self, sources: &[Source]) -> Result<Vec<Option<Volume>>, Fault> {
        let answers = self.read(sources.iter().flat_map(volume_queries).collect()).await?;
        let mut volumes = Vec::new();
        for (source, pair) in sources.iter().zip(answers.chunks_exact(2)) {
            volumes.push(self.volume_in(source, pair[0].clone(), pair[1].clone()).await?);
        }
        Ok(volumes)
    }

    pub async fn volume(&self, source: &Source) -> Result<Option<Volume>, Fault> {
        let [pool, dump] = self.read_each(volume_queries(source)).await?;
        self.volume_in(source, pool, dump).await
    }

    /// From the answers to [`volume_queries`].
    pub async fn volume_in(
        &self,
        source: &Source,
        pool: Answer,
        dump: Answer,
    ) -> Result<Option<Volume>, Fault> {
        let Some(dump) = self.found_volume(source, dump).await? else { return Ok(None) };
        let Some(pool) = self.found_volume(source, pool).await? else { return Ok(None) };
        let volume = xml::parse(&dump)?;
        Ok(Some(Volume {
            pool: pool.trim().into(),
            name: volume.value("name").unwrap_or_default(),
            path: volume.value("target/path").unwrap_or_default(),
            key: volume.value("key").unwrap_or_default(),
            format: volume.value("target/format/@type").unwrap_or_default(),
            capacity: volume.number("capacity").unwrap_or_default(),
            allocation: volume.number("allocation").unwrap_or_default(),
            modified: modified(&volume),
        }))
    }

    /// A daemon words its errors in its own language. So where only virsh is understood, a listing decides.
    pub async fn found_volume(&self, source: &Source, answer: Answer) -> Result<Option<String>, Fault> {
        match found(answer) {
            Err(fault) if fault.failure().code == Code::NotFound => {
                let listed = self.list_volumes().await?;
                let is_listed = listed.contains_key(source) || listed.values().any(|it| *it == source.name());
                if is_listed { Err(fault) } else { Ok(None) }
            }
            answer => answer,
        }
    }

    /// Likewise, for the answer to a command on a pool. One that has been stopped counts as absent.
    pub async fn found_pool(&self, pool: &str, answer: Answer) -> Result<Option<String>, Fault> {
        match found(answer) {
            Err(Fault::Permanent(_) | Fault::Transient(_)) if !self.is_active(pool).await? => Ok(None),
            answer => answer,
        }
    }

    async fn is_active(&self, pool: &str) -> Result<bool, Fault> {
        Ok(names(&self.ask(Command::new("pool-list").flags(&["name"])).await?).any(|name| name == pool))
    }

    /// The active pools that keep their volumes as files.
    pub async fn file_pools(&self) -> Result<Vec<String>, Fault> {
        let pools = self.ask(Command::new("pool-list").flags(&["name"]).with("type", "dir,fs,netfs")).await?;
        Ok(names(&pools).map(String::from).collect())
    }

    /// The path of every volume, by its pool and name.
    pub async fn list_volumes(&self) -> Result<BTreeMap<Source, String>, Fault> {
        let pools = self.ask(Command::new("pool-list").flags(&["name"])).await?;
        let tables =
            self.read(names(&pools).map(|it| Command::new("vol-list").with("pool", it)).collect()).await?;
        let mut listed = BTreeMap::new();
        for (table, pool) in tables.into_iter().zip(names(&pools)) {
            for row in names(&self.found_pool(pool, table).await?.unwrap_or_default()) {
                // A name may hold spaces, and only a volume on the network has a path with no `/` in front.
                let Some(gap) = row.find("  /").or_else(|| row.rfind("  ")) else { continue };
                let (name, path) = row.split_at(gap);
                listed.insert(
                    Source::Volume { pool: pool.into(), name: name.trim().into() },
                    path.trim().into(),
                );
            }
        }
        Ok(listed)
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
        self.refreshed(pool, self.ask(Command::new("pool-refresh").with("pool", pool)).await).await
    }

    /// libvirt refuses to reread a pool while a volume in it is being filled, which nothing else reveals. A pool that
    /// it cannot reread for any other reason it stops.
    pub async fn refreshed(&self, pool: &str, answer: Answer) -> Result<(), Fault> {
        match self.found_pool(pool, answer).await {
            Err(Fault::Permanent(failure)) if failure.code == Code::PlatformError => {
                Err(busy(format_args!("a volume is being copied in pool `{pool}`")))
            }
            other => other.map(drop),
        }
    }

    /// Rereads the pools whose folders hold these files, since libvirt does not notice one that was made by hand or
    /// by an external snapshot. Returns whether it reread any.
    pub async fn refresh_pools_around(&self, files: &[Source]) -> Result<bool, Fault> {
        let folder = |source: &Source| match source {
            Source::Path(path) => Path::new(path).parent().map(Path::to_owned),
            _ => None,
        };
        let folders: Vec<_> = files.iter().filter_map(folder).collect();
        let pools = if folders.is_empty() { Vec::new() } else { self.file_pools().await? };
        let dumps =
            self.read(pools.iter().map(|it| Command::new("pool-dumpxml").with("pool", it)).collect()).await?;
        let holds_one = |dump: &Answer| {
            let target = dump.as_ref().ok().and_then(|it| xml::parse(it).ok()?.value("target/path"));
            target.is_some_and(|target| folders.contains(&target.into()))
        };
        let holding = pools.iter().zip(&dumps).filter(|(_, dump)| holds_one(dump));
        let refreshes = holding.map(|(pool, _)| Command::new("pool-refresh").with("pool", pool)).collect();
        // A job that only reads must not fail or wait for this.
        Ok(self.read(refreshes).await?.iter().any(Result::is_ok))
    }
}

/// Only a file's time follows its content.
fn modified(volume: &Element) -> Option<(u64, u32)> {
    let time =
        volume.value("target/timestamps/mtime").filter(|_| volume.attribute("type") == Some("file"))?;
    let (seconds, nanoseconds) = time.split_once('.').unwrap_or((&time, "0"));
    seconds.parse().ok().zip(nanoseconds.parse().ok())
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
