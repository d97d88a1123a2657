//! Doing each kind of harm. A fault returns once it has struck and whatever it broke is back.

mod broker;
mod odd;
mod redis;
mod workers;

use std::{ops::Range, slice, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use tokio::time::sleep;
use vmjobs_sim::{Fault, Rule};
use vmjobs_tests::servers::Proxy;

use crate::{
    client::Producer,
    kind::Kind,
    ledger::{Ledger, Struck},
    rig::{Rig, TASK_TIME},
};

/// Well within `settle`. The promises assume that no request arrives later than that.
const LATENESS_MS: Range<u64> = 100..1500;

pub struct Saboteur<'a> {
    rig: &'a Rig,
    ledger: &'a Ledger,
    producer: Producer,
    dice: Rng,
    turns: usize,
    has_backup: bool,
    has_lost_writes: bool,
}

impl<'a> Saboteur<'a> {
    pub fn new(rig: &'a Rig, ledger: &'a Ledger, dice: Rng) -> Self {
        let producer = Producer::new(&rig.brokers, &rig.namespace);
        Self { rig, ledger, producer, dice, turns: 0, has_backup: false, has_lost_writes: false }
    }

    pub async fn strike(&mut self, kind: Kind) -> anyhow::Result<Struck> {
        let (rig, servers, from) = (self.rig, &self.rig.servers, Timestamp::now());
        let (delay_ms, mut victim, mut signs) = (Some(self.dice.u64(LATENESS_MS)), None, 0);
        match kind {
            Kind::Kill => victim = Some(self.kill().await),
            Kind::Freeze => self.freeze().await,
            Kind::RollingRestart => self.roll().await,
            Kind::LostReply => self.spoil_a_write(Fault::LostReply).await,
            Kind::LateReply => self.spoil_a_write(Fault::LateReply { delay_ms }).await,
            Kind::LostRequest => self.spoil_a_write(Fault::LostRequest).await,
            Kind::LateRequest => self.spoil_a_write(Fault::LateRequest { delay_ms }).await,
            Kind::ErrorStorm => self.storm().await,
            Kind::SlowTasks => self.slow_tasks().await,
            Kind::Duplicates => self.duplicate().await,
            Kind::BrokerCut => self.cut(&rig.broker_proxies).await,
            Kind::RedisCut => self.cut(slice::from_ref(servers.redis_proxy())).await,
            Kind::BrokerRestart => self.crash(servers.broker()).await,
            Kind::RedisRestart => servers.redis().restart().await,
            Kind::LeaderLoss => self.crash(servers.cluster().leader_of(&rig.namespace.intake()).await).await,
            Kind::RedisFailover => redis::fail_over(servers.sentinels()).await,
            Kind::RedisFlush => signs = self.flush(servers.redis()).await,
            Kind::RedisRestore => signs = self.restore(servers.redis(), false).await?,
            Kind::RestoreAndKillAll => signs = self.restore(servers.redis(), true).await?,
            Kind::LaggingFailover => signs = self.fail_over_behind(servers.sentinels()).await?,
            Kind::RedisFull => signs = self.fill(servers.redis()).await?,
            Kind::QueueDeleted => signs = self.delete_one().await?,
            Kind::JobQueuesDeleted => signs = self.delete_jobs().await?,
            Kind::NodeCutOff => signs = self.cut_off(servers.cluster()).await?,
            Kind::OddMessages => signs = self.send_odd_messages(servers.broker()).await?,
            Kind::StaleCredential => signs = self.stale_credential().await?,
            Kind::BadRoute => signs = self.bad_route().await?,
            Kind::WrongRedis => signs = self.wrong_redis().await?,
        }
        Ok(Struck { kind, from, to: Timestamp::now(), victim, signs })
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

    /// Counts from 0.
    fn turn(&mut self) -> usize {
        self.turns += 1;
        self.turns - 1
    }
}
