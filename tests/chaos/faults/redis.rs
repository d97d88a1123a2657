//! Redis goes back in time, fails over, or fills up. Each fault gives the count of its signs.

use std::{collections::HashSet, ptr};

use anyhow::ensure;
use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::sleep;
use vmjobs_tests::{
    servers::{Redis, Sentinels},
    site::Worker,
    wait::until_true,
};

use super::Saboteur;
use crate::{ledger::Entries, workload::BURST};

impl Saboteur<'_> {
    pub(super) async fn flush(&mut self, redis: &Redis) -> usize {
        self.lose_writes(async || redis.flush().await).await
    }

    /// From a copy that is moments old, or from the one that was restored the last time.
    pub(super) async fn restore(&mut self, redis: &Redis, kills_all: bool) -> anyhow::Result<usize> {
        if !std::mem::replace(&mut self.has_backup, true) || self.dice.u8(..4) > 0 {
            back_up(redis).await?;
        }
        self.ledger.see_jobs_end(self.dice.usize(1..2 * BURST)).await;
        let rig = self.rig;
        let restore = async || {
            if !kills_all {
                return redis.restore().await;
            }
            let mut workers = rig.workers.lock().await;
            let count = workers.len();
            workers.iter_mut().for_each(Worker::assert_alive);
            tokio::join!(join_all(workers.drain(..).map(Worker::kill)), redis.restore());
            *workers = join_all((0..count).map(|_| rig.site.launch())).await;
        };
        Ok(self.lose_writes(restore).await)
    }

    /// Sometimes twice, the second time while workers are at the recovery from the first.
    async fn lose_writes(&mut self, lose: impl AsyncFn()) -> usize {
        if self.dice.u8(..4) == 0 && self.has_lost_writes {
            lose().await;
            sleep(self.rig.lease + self.length(0..1500)).await;
        }
        self.has_lost_writes = true;
        let since = Timestamp::now();
        lose().await;
        self.recoveries(since).await
    }

    /// The primary goes on alone for a while, and then dies.
    pub(super) async fn fail_over_behind(&mut self, sentinels: &Sentinels) -> anyhow::Result<usize> {
        let old = sentinels.primary().await;
        let replicas = || sentinels.servers.iter().filter(|server| !ptr::eq(*server, old));
        set(old, "min-replicas-to-write", "0").await?;
        // A replica that is only stopped would find the writes in its socket afterwards.
        for replica in replicas() {
            set(replica, "masterauth", "wrong").await?;
        }
        old.query::<()>(&["CLIENT", "KILL", "TYPE", "replica"]).await?;
        self.ledger.see_jobs_end(self.dice.usize(1..BURST)).await;

        let (since, written) = (Timestamp::now(), figure(old, "master_repl_offset").await?);
        old.kill().await;
        for replica in replicas() {
            ensure!(figure(replica, "master_repl_offset").await? < written, "a replica has kept up");
            set(replica, "masterauth", "").await?;
        }
        replace(old, sentinels).await;
        Ok(self.recoveries(since).await)
    }

    /// Either only past where new jobs are refused, or far past `maxmemory`.
    pub(super) async fn fill(&mut self, redis: &Redis) -> anyhow::Result<usize> {
        let (used, before) = (figure(redis, "used_memory").await?, self.ledger.lock().refusals);
        let mut limit = if self.dice.bool() { used + used / 10 } else { used / 4 };
        // Redis uses less as jobs end, and may so get back under the limit.
        while self.ledger.lock().refusals == before {
            set(redis, "maxmemory", &limit.to_string()).await?;
            self.ledger.lock().wants_jobs = true;
            sleep(self.length(500..2000)).await;
            limit -= limit / 5;
        }
        set(redis, "maxmemory", "0").await?;
        Ok(self.ledger.lock().refusals - before)
    }

    /// Waits for one, at least.
    async fn recoveries(&self, since: Timestamp) -> usize {
        let count = |so_far: &Entries| {
            let recoveries =
                so_far.notices.iter().filter(|notice| notice.is_recovery() && notice.time > since);
            recoveries.map(|notice| &notice.id).collect::<HashSet<_>>().len()
        };
        self.ledger.until(|so_far| count(so_far) > 0).await;
        count(&self.ledger.lock())
    }
}

pub(super) async fn fail_over(sentinels: &Sentinels) {
    let old = sentinels.primary().await;
    old.kill().await;
    replace(old, sentinels).await;
}

/// Waits for a new primary, and brings the dead one back as its replica.
async fn replace(old: &Redis, sentinels: &Sentinels) {
    assert!(!ptr::eq(old, sentinels.primary().await), "a dead server is the primary");
    old.restart().await;
    // A second failure before the first is fixed would be more than one replica's word covers.
    until_true("both replicas to follow the new primary", async || {
        let info = sentinels.primary().await.query::<String>(&["INFO", "replication"]).await;
        info.is_ok_and(|info| info.matches("state=online").count() == 2)
    })
    .await;
}

/// As Redis's manual says to: no rewrite may replace the files while they are copied.
async fn back_up(redis: &Redis) -> anyhow::Result<()> {
    set(redis, "auto-aof-rewrite-percentage", "0").await?;
    // It also keeps the copy small. It is refused if a rewrite is under way, which does as well.
    let _ = redis.query::<()>(&["BGREWRITEAOF"]).await;
    until_true("the rewrite to end", async || {
        figure(redis, "aof_rewrite_in_progress").await.is_ok_and(|rewrites| rewrites == 0)
    })
    .await;
    redis.back_up();
    Ok(())
}

async fn set(redis: &Redis, setting: &str, value: &str) -> anyhow::Result<()> {
    Ok(redis.query(&["CONFIG", "SET", setting, value]).await?)
}

/// One number from `INFO`.
async fn figure(redis: &Redis, name: &str) -> anyhow::Result<u64> {
    let info: String = redis.query(&["INFO"]).await?;
    let value = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    Ok(value.unwrap_or_default().parse()?)
}
