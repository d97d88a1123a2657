//! Whether Redis keeps what it acknowledged. A job is never repeated only as long as it does.
//!
//! The two faults that stop a worker are read from `INFO`, since `CONFIG` reveals passwords and is often withheld.
//! A Redis that keeps only one copy, in memory, stops a worker from starting and no more, because every primary looks
//! like that for a while after a failover. One that may evict stops new work for as long as it is set so.

use std::collections::HashMap;

use redis::InfoDict;

use super::{client::Store, error::Error};
use crate::config::RedisDurability;

/// The ways in which a Redis may forget, each as a message that names the setting to change.
#[derive(Debug)]
pub struct Risks {
    /// It may drop the record of a job when memory runs short.
    pub eviction: Option<String>,
    /// Nothing but its memory holds recent writes.
    pub no_copy: Option<String>,
    /// Those that do not stop a worker.
    pub lesser: Vec<String>,
}

/// What `INFO` says. Whatever it leaves out counts as unsafe.
struct Info {
    eviction_policy: String,
    has_append_only_file: bool,
    has_replica: bool,
}

impl Info {
    /// The `volatile-` policies take only keys that expire, and no job's record does.
    fn eviction(&self) -> Option<String> {
        let policy = &self.eviction_policy;
        (policy != "noeviction" && !policy.starts_with("volatile-")).then(|| {
            format!(
                "with `maxmemory-policy {policy}`, Redis may evict a job's record and the job may be repeated, so \
                 workers take no new jobs; set it to `noeviction`"
            )
        })
    }

    fn no_copy(&self, durability: RedisDurability) -> Option<String> {
        let is_kept =
            self.has_append_only_file || self.has_replica || durability == RedisDurability::External;
        (!is_kept).then(|| {
            "with `appendonly no` and no replica, Redis forgets jobs when it restarts and they may be repeated, so \
             workers do not start; set `appendonly yes`, or `redis_durability = \"external\"` if something else \
             keeps its data"
                .into()
        })
    }
}

impl Store {
    /// An error means that this Redis cannot be used at all.
    pub async fn risks(&self) -> Result<Risks, Error> {
        match self.targets().await {
            Ok(_) | Err(Error::NoEpoch | Error::EarlierFormat) => {}
            Err(error) => return Err(error),
        }
        let info = self.info().await?;
        let (eviction, no_copy) = (info.eviction(), info.no_copy(self.durability));
        let may_forget = |cause: &str| format!("Redis may forget, and jobs may then be repeated: {cause}");
        let mut lesser = Vec::new();
        if info.eviction_policy.starts_with("volatile-") {
            lesser.push(format!(
                "with `maxmemory-policy {}`, Redis keeps jobs but may evict a worker's short-lived notes; set it to \
                 `noeviction`",
                info.eviction_policy
            ));
        }
        match (self.durability, info.has_append_only_file) {
            (RedisDurability::Checked, true) => {
                for (name, safe) in [("appendfsync", "always"), ("no-appendfsync-on-rewrite", "no")] {
                    match self.setting(name).await {
                        Some(found) if found == safe => {}
                        Some(found) => lesser.push(may_forget(&format!(
                            "with `{name} {found}`, a power cut loses recent writes; set it to `{safe}`"
                        ))),
                        None => lesser
                            .push(format!("cannot read Redis's `{name}`; make sure that it is `{safe}`")),
                    }
                }
            }
            (RedisDurability::Checked, false) if info.has_replica => {
                lesser
                    .push(may_forget("with `appendonly no`, a restart loses recent writes; set it to `yes`"));
            }
            _ => {}
        }
        let connection = &self.runner.connection;
        if connection.uses_sentinel() && connection.wait_replicas == 0 {
            lesser.push(may_forget("a failover loses recent writes; set `wait_replicas`"));
        }
        Ok(Risks { eviction, no_copy, lesser })
    }

    /// Must succeed before the worker writes anything. Once it has, it asks no more.
    pub async fn accept(&self) -> Result<(), Error> {
        let verdict = self.accepted.get_or_try_init(async || {
            let info = self.info().await?;
            self.note_eviction(&info);
            let refusal = info.no_copy(self.durability).inspect(|reason| tracing::error!("{reason}"));
            Ok::<_, Error>(refusal.is_none())
        });
        if *verdict.await? {
            return Ok(());
        }
        self.refused.cancel();
        Err(Error::NotDurable)
    }

    /// Waits until [`Self::accept`] has failed with [`Error::NotDurable`]. The worker should then stop.
    pub async fn refused(&self) {
        self.refused.cancelled().await;
    }

    /// Reads the eviction policy again, which `CONFIG SET` or a failover can change at any time.
    pub async fn refresh_eviction(&self) -> Result<(), Error> {
        self.note_eviction(&self.info().await?);
        Ok(())
    }

    /// Whether Redis was last seen set to evict jobs. If so, nothing is admitted and only started jobs are claimed.
    pub fn may_evict(&self) -> bool {
        *self.may_evict.borrow()
    }

    /// Waits until [`Self::may_evict`] gives `answer`.
    pub async fn until_may_evict_is(&self, answer: bool) {
        self.may_evict.subscribe().wait_for(|now| *now == answer).await.expect("we hold the sender");
    }

    fn note_eviction(&self, info: &Info) {
        let eviction = info.eviction();
        match (self.may_evict.send_replace(eviction.is_some()), eviction) {
            (false, Some(reason)) => tracing::error!("{reason}"),
            (true, None) => tracing::info!("Redis no longer evicts jobs; taking new ones again"),
            _ => {}
        }
    }

    async fn info(&self) -> Result<Info, Error> {
        let mut question = redis::pipe();
        question.cmd("INFO").arg(&["memory", "persistence", "replication"]);
        let (info,): (InfoDict,) = self.runner.connection.query(&question).await?;
        let is_above_zero = |field| info.get::<u32>(field).is_some_and(|number| number > 0);
        Ok(Info {
            eviction_policy: info.get("maxmemory_policy").unwrap_or_else(|| "(not shown)".into()),
            has_append_only_file: is_above_zero("aof_enabled"),
            has_replica: is_above_zero("connected_slaves"),
        })
    }

    async fn setting(&self, name: &str) -> Option<String> {
        let asked = self.runner.connection.query(redis::pipe().cmd("CONFIG").arg("GET").arg(name)).await;
        asked.ok().and_then(|(mut found,): (HashMap<String, String>,)| found.remove(name))
    }
}
