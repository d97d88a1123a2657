//! Doing each kind of harm. A fault returns once it has struck and whatever it broke is back.

use std::{ops::Range, ptr, slice, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::sleep;
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::{
    servers::{Broker, Proxy, Sentinels},
    wait::until_true,
};

use crate::{
    client::Producer,
    plan::Kind,
    rig::{Rig, Servers, TASK_TIME},
    stage::Ledger,
};

/// A fault that has struck.
#[derive(Clone, Debug, Serialize)]
pub struct Struck {
    pub kind: Kind,
    pub from: Timestamp,
    pub to: Timestamp,
    /// The worker that was killed.
    pub victim: Option<String>,
}

/// Well within `settle`. The promises assume that no request arrives later than that.
const LATENESS_MS: Range<u64> = 100..1500;

pub struct Saboteur<'a> {
    rig: &'a Rig,
    ledger: &'a Ledger,
    producer: Producer,
    dice: Rng,
}

impl<'a> Saboteur<'a> {
    pub fn new(rig: &'a Rig, ledger: &'a Ledger, dice: Rng) -> Self {
        Self { rig, ledger, producer: Producer::new(&rig.brokers, &rig.namespace), dice }
    }

    pub async fn strike(&mut self, kind: Kind) -> Struck {
        let (rig, from, mut victim) = (self.rig, Timestamp::now(), None);
        let delay_ms = Some(self.dice.u64(LATENESS_MS));
        match (kind, &rig.servers) {
            (Kind::Kill, _) => victim = Some(self.kill().await),
            (Kind::Freeze, _) => self.freeze().await,
            (Kind::RollingRestart, _) => self.roll().await,
            (Kind::LostReply, _) => self.spoil_a_write(Fault::LostReply).await,
            (Kind::LateReply, _) => self.spoil_a_write(Fault::LateReply { delay_ms }).await,
            (Kind::LostRequest, _) => self.spoil_a_write(Fault::LostRequest).await,
            (Kind::LateRequest, _) => self.spoil_a_write(Fault::LateRequest { delay_ms }).await,
            (Kind::ErrorStorm, _) => self.storm().await,
            (Kind::SlowTasks, _) => self.slow_tasks().await,
            (Kind::Duplicates, _) => self.duplicate().await,
            (Kind::BrokerCut, _) => self.cut(&rig.broker_proxies).await,
            (Kind::RedisCut, Servers::Single { redis_proxy, .. }) => {
                self.cut(slice::from_ref(redis_proxy)).await;
            }
            (Kind::BrokerRestart, Servers::Single { broker, .. }) => self.crash(broker).await,
            (Kind::RedisRestart, Servers::Single { redis, .. }) => redis.restart().await,
            (Kind::RedisFlush, Servers::Single { redis, .. }) => redis.flush().await,
            (Kind::LeaderLoss, Servers::Replicated { cluster, .. }) => {
                self.crash(cluster.leader_of(&rig.namespace.intake()).await).await;
            }
            (Kind::RedisFailover, Servers::Replicated { sentinels, .. }) => fail_over(sentinels).await,
            (kind, _) => unreachable!("the plan has `{kind}` in a stage without those servers"),
        }
        Struck { kind, from, to: Timestamp::now(), victim }
    }

    async fn kill(&mut self) -> String {
        let mut workers = self.rig.workers.lock().await;
        let chosen = self.dice.usize(..workers.len());
        let mut victim = workers.remove(chosen);
        let id = victim.id.clone();
        victim.assert_alive();
        victim.kill().await;
        workers.push(self.rig.site.launch().await);
        id
    }

    /// A worker that is stopped just before it sends makes a late request of its own when it goes on.
    async fn freeze(&mut self) {
        let workers = self.rig.workers.lock().await;
        let victim = &workers[self.dice.usize(..workers.len())];
        victim.freeze();
        sleep(self.rig.lease + self.length(LATENESS_MS)).await;
        victim.thaw();
    }

    async fn roll(&self) {
        let mut workers = self.rig.workers.lock().await;
        for _ in 0..workers.len() {
            workers.push(self.rig.site.launch().await);
            let exit = workers.remove(0).terminate().await;
            assert!(exit.success(), "on SIGTERM a worker ended with {exit}");
        }
    }

    async fn crash(&self, broker: &Broker) {
        // The careful kill that a restart begins with is for queues that are brand new.
        if self.rig.ready.elapsed() > Duration::from_secs(30) {
            broker.kill_at_once().await;
        }
        broker.restart().await;
    }

    async fn spoil_a_write(&self, fault: Fault) {
        let rule = self.rig.sim.controls.faults.add(Rule::new(fault).writes().times(1));
        // It stays in force, and spent, since removing it would release what it holds back.
        rule.wait_fired().await;
    }

    async fn storm(&mut self) {
        let status = self.dice.choice([500, 502, 503, 504, 595]).expect("there are some");
        let chance = self.dice.choice([0.3, 0.6, 1.0]).expect("there are some");
        let rule = Rule::new(Fault::status(status)).probability(chance, self.dice.u64(..));
        let rule = self.rig.sim.controls.faults.add(rule);
        rule.wait_fired().await;
        sleep(self.length(300..1500)).await;
        rule.remove();
    }

    /// Fills every slot with a running task, which is when too many at once would show.
    async fn slow_tasks(&mut self) {
        let tasks = &self.rig.sim.controls.tasks;
        tasks.set_duration(Duration::from_secs(2));
        sleep(Duration::from_secs(2)).await;
        tasks.set_duration(TASK_TIME);
    }

    /// Some jobs that have most likely not ended, and some of any age.
    async fn duplicate(&mut self) {
        let jobs: Vec<_> = {
            let jobs = &self.ledger.lock().jobs;
            let recent = jobs.len().saturating_sub(200);
            let oldest = [recent, 0].repeat(5).into_iter();
            oldest.map(|oldest| jobs[self.dice.usize(oldest..jobs.len())].clone()).collect()
        };
        self.producer.submit(&jobs).await;
    }

    /// At once, or after requests have been taking effect unanswered, or with a pause in which none can connect.
    async fn cut(&mut self, proxies: &[Proxy]) {
        let prelude = self.dice.choice([Proxy::cut, Proxy::stall_replies, Proxy::stall, Proxy::refuse]);
        proxies.iter().for_each(prelude.expect("there are some"));
        sleep(self.length(50..600)).await;
        proxies.iter().for_each(Proxy::cut);
        proxies.iter().for_each(Proxy::resume);
    }

    fn length(&mut self, milliseconds: Range<u64>) -> Duration {
        Duration::from_millis(self.dice.u64(milliseconds))
    }
}

async fn fail_over(sentinels: &Sentinels) {
    let old = sentinels.primary().await;
    old.kill().await;
    let new = sentinels.primary().await;
    assert!(!ptr::eq(old, new), "a dead server is the primary");
    old.restart().await;
    // A second failure before the first is fixed would be more than one replica's word covers.
    until_true("both replicas to follow the new primary", async || {
        let info = sentinels.primary().await.query::<String>(&["INFO", "replication"]).await;
        info.is_ok_and(|info| info.matches("state=online").count() == 2)
    })
    .await;
}
