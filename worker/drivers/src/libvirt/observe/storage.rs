//! Reading pools and volumes.

use std::collections::BTreeSet;

use uuid::Uuid;
use vmjobs_engine::Fault;
use vmjobs_schemas::{Code, Failure};

use crate::libvirt::{
    client::{Command, Host, found, names},
    definition::{Definition, Source},
    seed,
    xml::Element,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub pool: String,
    pub name: String,
    pub path: String,
    pub capacity: u64,
}

/// What a host holds apart from one VM's own disks.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// What other domains use, and what volumes are layered on.
    pub needed: BTreeSet<Source>,
    /// The paths of the VM's seed volumes, past and present.
    pub seeds: Vec<String>,
}

impl Survey {
    pub fn needs(&self, volume: &Volume) -> bool {
        let by_name = Source::Volume { pool: volume.pool.clone(), name: volume.name.clone() };
        self.needed.contains(&by_name) || self.needed.contains(&Source::Path(volume.path.clone()))
    }
}

impl Volume {
    pub fn queries(source: &Source) -> [Command; 2] {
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

    pub fn from_answers(pool: Option<String>, xml: Option<String>) -> Result<Option<Self>, Failure> {
        let Some((pool, xml)) = pool.zip(xml) else { return Ok(None) };
        let volume = Element::parse(&xml)?;
        Ok(Some(Self {
            pool: pool.trim().into(),
            name: volume.value("name").unwrap_or_default(),
            path: volume.value("target/path").unwrap_or_default(),
            capacity: volume.number("capacity").unwrap_or_default(),
        }))
    }
}

impl Host {
    pub async fn volume(&self, source: &Source) -> Result<Option<Volume>, Fault> {
        let [pool, xml] = self.read_each(Volume::queries(source)).await?;
        Ok(Volume::from_answers(found(pool)?, found(xml)?)?)
    }

    /// Like [`volume`](Self::volume), for one that may have been put in its pool behind libvirt's back.
    pub async fn discover(&self, pool: &str, source: &Source) -> Result<Option<Volume>, Fault> {
        match self.volume(source).await? {
            None => self.refresh(pool).await?,
            known => return Ok(known),
        }
        self.volume(source).await
    }

    /// Rereads a pool. libvirt refuses while a volume in it is being filled, which nothing else reveals.
    pub async fn refresh(&self, pool: &str) -> Result<(), Fault> {
        match found(self.run(Command::new("pool-refresh").with("pool", pool)).await) {
            Err(Fault::Permanent(failure)) if failure.message.contains("asynchronous jobs") => {
                Err(Fault::Transient(Failure::new(Code::Busy, failure)))
            }
            other => other.map(drop),
        }
    }

    /// The content of a seed volume, if it exists.
    pub async fn download(&self, path: &str) -> Result<Option<Vec<u8>>, Fault> {
        let file = tempfile::NamedTempFile::new().map_err(local)?;
        let download = Command::new("vol-download").with("vol", path).with("length", seed::BYTES);
        if found(self.run(download.with("file", file.path().display())).await)?.is_none() {
            return Ok(None);
        }
        Ok(Some(tokio::fs::read(file.path()).await.map_err(local)?))
    }

    /// Adds to `survey` all on this host that bears on deleting the disks of `vm`.
    pub async fn survey(&self, vm: Uuid, survey: &mut Survey) -> Result<(), Fault> {
        let others = self.domains().await?.into_iter().map(|(uuid, _)| uuid).filter(|uuid| *uuid != vm);
        let others: Vec<_> = others.collect();
        let dumps = others.iter().flat_map(|uuid| {
            [Command::on("dumpxml", *uuid), Command::on("dumpxml", *uuid).flags(&["inactive"])]
        });
        let mut answers =
            self.read(dumps.chain([Command::new("pool-list").flags(&["name"])]).collect()).await?;
        // That this last one was answered shows that a domain which was not found has gone.
        let pools = answers.pop().expect("one for each command")?;
        for answer in answers {
            match answer {
                Ok(xml) => {
                    survey.needed.extend(Definition(Element::parse(&xml)?).drives().flat_map(|it| it.chain()))
                }
                Err(fault) if fault.failure().code == Code::NotFound => {}
                Err(fault) => return Err(fault),
            }
        }

        let mut dumps = Vec::new();
        for table in
            self.read(names(&pools).map(|pool| Command::new("vol-list").with("pool", pool)).collect()).await?
        {
            let table = table?;
            let paths = names(&table).filter_map(|row| Some(&row[row.find("  /")? + 2..]));
            dumps.extend(paths.map(|path| Command::new("vol-dumpxml").with("vol", path)));
        }
        for answer in self.read(dumps).await? {
            let Some(xml) = found(answer)? else { continue };
            let volume = Element::parse(&xml)?;
            survey.needed.extend(volume.value("backingStore/path").map(Source::Path));
            if volume.value("name").is_some_and(|name| name.starts_with(&seed::prefix(vm))) {
                survey.seeds.extend(volume.value("target/path"));
            }
        }
        Ok(())
    }
}

/// Trouble with the worker's own temporary files, before anything was sent.
pub fn local(error: std::io::Error) -> Fault {
    Fault::Transient(Failure::new(
        Code::PlatformError,
        format_args!("cannot stage a cloud-init seed: {error}"),
    ))
}
