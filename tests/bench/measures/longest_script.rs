//! How long does one script keep Redis from everybody else, when something happens to a whole batch at once?
//!
//! The times are Redis's own, from SLOWLOG. They are on the wall clock, so they include any wait for a core. One
//! batch goes through every phase, and the measure plays the workers.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use serde_json::json;
use vmjobs_schemas::{Outcome, Status};
use vmjobs_tests::{conformance::job, servers::Redis, site::Site};
use vmjobs_worker::store::{Claim, Handout, Incoming, JobFilter, Operation, Origin, Registration, Store};

use crate::{
    Options,
    figures::{Figure, Target, judge, row, table},
    trial::Rig,
    worker_view::WorkerView,
};

const LONG: Duration = Duration::from_secs(3600);
const TARGET_MS: f64 = 50.0;
/// As many as a worker admits, or updates, in one go.
const AT_ONCE: usize = 128;

pub async fn measure(rig: Rig<'_>, options: &Options) -> anyhow::Result<()> {
    let limits = "max_concurrent = 128\nmax_backlog = 100000000\nmax_backlog_size = '64GiB'";
    let site = Site::on(
        &rig.brokers[0].url(),
        &rig.redis.url(),
        &format!("[targets.lab]\ndriver = 'proxmox'\n{limits}"),
    );
    let store = site.store();
    let epoch =
        store.register(&site.parsed_config(), Registration { set_up_before: false, overwrite: true }).await?;
    let (redis, size) = (rig.redis, options.batch);
    let mut bench = Bench { store, redis, epoch, namespace: site.namespace.clone(), longest: 0.0 };
    let config = ["CONFIG", "SET", "slowlog-log-slower-than", "1000", "slowlog-max-len", "1000000"];
    redis.query::<()>(&config).await?;

    table(
        &format!("{size} jobs"),
        ["longest script, ms", "99th percentile", "scripts over 1 ms", "all of it, s"],
    );
    bench.phases(size).await?;
    judge([("the longest script, ms", Figure::of(&[bench.longest], |ms| *ms), Target::AtMost(TARGET_MS))]);
    redis
        .query::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "10000", "slowlog-max-len", "128"])
        .await?;
    redis.flush().await;
    Ok(())
}

struct Bench<'a> {
    store: Store,
    redis: &'a Redis,
    epoch: String,
    namespace: String,
    longest: f64,
}

impl Bench<'_> {
    async fn phases(&mut self, size: u32) -> anyhow::Result<()> {
        let batch = json!({"id": "b", "canary": "none", "max_failures": 1});
        let member = |number: u32| {
            let vm = format!("vm-{number}");
            json!({"key": vm, "vm": vm, "action": "reset", "priority": "bulk", "batch": batch, "after": ["first"]})
        };
        self.set_windows("[]").await?;
        self.admit([json!({"key": "first", "vm": "first", "action": "reset"})]).await?;
        self.phase("they are admitted", async |bench| bench.admit((0..size).map(member)).await).await?;
        self.phase("the job that they come `after` succeeds", async |bench| {
            bench.run(1, Status::Succeeded).await
        })
        .await?;
        self.phase("their window opens", async |bench| bench.set_windows("[[0, 99999999999999]]").await)
            .await?;
        self.expect_active(size).await?;
        self.phase("a failure pauses their batch", async |bench| bench.run(1, Status::Failed).await).await?;
        self.expect_active(0).await?;
        self.phase("it is resumed", async |bench| bench.operate(Operation::ResumeBatch { id: "b" }).await)
            .await?;
        self.expect_active(size - 1).await?;
        self.phase("some are claimed and finished, 128 at a time", async |bench| {
            for _ in 0..5 {
                bench.run(AT_ONCE, Status::Succeeded).await?;
            }
            Ok(())
        })
        .await?;
        self.phase("they are listed, with a filter that none fits", Self::list).await?;
        self.phase("the batch is cancelled", async |bench| {
            bench.operate(Operation::CancelBatch { id: "b" }).await
        })
        .await?;
        self.phase("their results are published and retired", Self::retire).await?;

        let dependant =
            |number| json!({"vm": format!("vm-{number}"), "action": "reset", "after": ["second"]});
        self.admit([json!({"key": "second", "vm": "second", "action": "reset"})]).await?;
        self.admit((0..size).map(dependant)).await?;
        self.phase("the job that as many come `after` fails", async |bench| {
            bench.run(1, Status::Failed).await
        })
        .await?;
        ensure!(self.store.targets().await?[0].backlog == 0, "jobs are left");
        Ok(())
    }

    /// Does `start`, lets the ticks finish what that set off, and prints a row.
    async fn phase(
        &mut self,
        name: &str,
        start: impl AsyncFnOnce(&Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.redis.query::<()>(&["SLOWLOG", "RESET"]).await?;
        let began = Instant::now();
        start(self).await?;
        self.tick(LONG).await?;
        let took = began.elapsed().as_secs_f64();

        let log: Vec<Vec<redis::Value>> = self.redis.query(&["SLOWLOG", "GET", "-1"]).await?;
        let mut times = Vec::new();
        for entry in log {
            let redis::Value::Int(microseconds) = entry[2] else { anyhow::bail!("SLOWLOG gave {entry:?}") };
            times.push(microseconds as f64 / 1000.0);
        }
        let count = times.len().to_string();
        // Quicker ones are not logged.
        times.push(1.0);
        let [longest, usual] = [1.0, 0.99].map(|share| Figure::of(&times, |ms| *ms).quantile(share));
        self.longest = self.longest.max(longest);
        row(name, [format!("{longest:.1}"), format!("{usual:.1}"), count, format!("{took:.1}")]);
        Ok(())
    }

    async fn tick(&self, retention: Duration) -> anyhow::Result<()> {
        while self.store.tick(retention).await?.next == Some(Duration::ZERO) {}
        Ok(())
    }

    async fn admit(&self, jobs: impl IntoIterator<Item = serde_json::Value>) -> anyhow::Result<()> {
        let mut jobs =
            jobs.into_iter().map(|fields| Incoming::new(job(fields), Origin::default())).peekable();
        while jobs.peek().is_some() {
            let some: Vec<_> = jobs.by_ref().take(AT_ONCE).collect();
            self.store.admit(&self.epoch, &some.iter().collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    /// Claims so many jobs, and ends them all in one script.
    async fn run(&self, jobs: usize, status: Status) -> anyhow::Result<()> {
        let (mut claims, outcome) = (Vec::<Claim>::new(), Outcome::default());
        while claims.len() < jobs {
            let more = self.store.claim("lab", "bench", (jobs - claims.len()).min(32), LONG).await?.0.claims;
            ensure!(!more.is_empty(), "no job is due");
            claims.extend(more);
        }
        try_join_all(claims.iter().map(|claim| self.store.finish(&claim.lease_id, status, &outcome, 1)))
            .await?;
        Ok(())
    }

    async fn operate(&self, operation: Operation<'_>) -> anyhow::Result<()> {
        Ok(self.store.operate(operation, "bench").await.map(drop)?)
    }

    /// A worker would work these out from its settings and the date.
    async fn set_windows(&self, windows: &str) -> anyhow::Result<()> {
        Ok(self.redis.query(&["HSET", &format!("{}:target:lab", self.namespace), "windows", windows]).await?)
    }

    async fn expect_active(&self, jobs: u32) -> anyhow::Result<()> {
        let active = self.store.batch("b").await?.context("the batch is gone")?.status.active;
        ensure!(active == u64::from(jobs), "{active} jobs are in line, and not {jobs}");
        Ok(())
    }

    async fn list(&self) -> anyhow::Result<()> {
        let mut filter = JobFilter { targets: Some(vec!["x".into(), "y".into()]), ..JobFilter::default() };
        while let Some(next) = self.store.jobs(&filter, 1000).await?.next {
            filter.cursor = Some(next.parse()?);
        }
        Ok(self.store.jobs(&JobFilter::default(), 1000).await.map(drop)?)
    }

    async fn retire(&self) -> anyhow::Result<()> {
        let mut sent = self.store.exchange_notices(&Handout::default(), 256, LONG).await?;
        while !sent.notices.is_empty() {
            sent = self.store.exchange_notices(&sent, 256, LONG).await?;
        }
        self.tick(Duration::ZERO).await?;
        ensure!(self.store.batch("b").await?.is_none(), "the batch is not retired");
        Ok(())
    }
}
