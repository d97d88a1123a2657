//! What a stage will do: how many jobs, and which faults in which order.

use std::{fmt, time::Duration};

use clap::ValueEnum;
use fastrand::Rng;

use crate::{kind::Kind, workload::BURST};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Stage {
    /// One RabbitMQ node and one Redis, which are killed and cut off
    Single,
    /// Three RabbitMQ nodes, and three Redis servers under Sentinel, which lose their leaders
    Replicated,
    /// Redis is wiped
    Flush,
    /// Redis is restored from an older copy, and sometimes every worker is killed with it
    Restore,
    /// With no `wait_replicas`, Redis fails over to a replica that lags
    Lagging,
    /// Redis runs out of memory
    Full,
    /// Queues and exchanges are deleted
    Deleted,
    /// One of three RabbitMQ nodes is cut off from the others
    Partition,
    /// Generated properties and bodies come between the jobs
    Odd,
    /// One more worker has a stale credential, a bad route or another Redis
    BadWorker,
    /// The quicker faults of the stages from `restore` on, on one pair of servers. It runs only if it is named
    Mixed,
}

pub struct Plan {
    pub stage: Stage,
    pub seed: u64,
    pub jobs: usize,
    pub time_limit: Option<Duration>,
    /// The faults of one lane come one after another. Those of different lanes overlap.
    pub lanes: Vec<Vec<Kind>>,
}

impl Stage {
    pub fn whole_run() -> Vec<Self> {
        Self::value_variants().iter().copied().filter(|stage| *stage != Self::Mixed).collect()
    }

    /// Its weights in the run's jobs and in its faults.
    ///
    /// A recovery reads every result of the stage so far, and on three nodes a job costs the broker three times.
    fn shares(self) -> (usize, usize) {
        match self {
            Self::Single => (24, 30),
            Self::Replicated => (6, 8),
            Self::Flush => (3, 5),
            Self::Restore => (5, 8),
            Self::Lagging => (5, 6),
            Self::Partition => (5, 5),
            Self::Full | Self::Deleted | Self::BadWorker => (13, 9),
            Self::Odd | Self::Mixed => (13, 11),
        }
    }

    /// Each lane's kinds, with how often each comes relative to the others.
    fn mix(self) -> Vec<Vec<(Kind, usize)>> {
        use Kind::*;
        let calls = vec![(LostReply, 36), (LateReply, 16), (LostRequest, 24), (LateRequest, 24)];
        let on_top_of_all = |broker, redis| {
            let workers = vec![(Kill, 28), (Freeze, 6), (RollingRestart, 2)];
            let platform = vec![(ErrorStorm, 4), (SlowTasks, 2)];
            vec![workers, calls.clone(), platform, vec![(Duplicates, 36)], broker, redis]
        };
        // The lanes beside its own weigh 180.
        let on_top_of_some = |own| vec![vec![(Kill, 36)], calls.clone(), vec![(Duplicates, 44)], own];
        match self {
            Self::Single => on_top_of_all(
                vec![(BrokerCut, 8), (BrokerRestart, 1)],
                vec![(RedisCut, 10), (RedisRestart, 3)],
            ),
            Self::Replicated => {
                on_top_of_all(vec![(BrokerCut, 8), (LeaderLoss, 5)], vec![(RedisFailover, 10)])
            }
            Self::Flush => on_top_of_some(vec![(RedisFlush, 45)]),
            Self::Restore => on_top_of_some(vec![(RedisRestore, 30), (RestoreAndKillAll, 20)]),
            Self::Lagging => on_top_of_some(vec![(LaggingFailover, 40)]),
            Self::Full => on_top_of_some(vec![(RedisFull, 120)]),
            Self::Deleted => on_top_of_some(vec![(QueueDeleted, 35), (JobQueuesDeleted, 55)]),
            Self::Partition => on_top_of_some(vec![(NodeCutOff, 30)]),
            Self::Odd => on_top_of_some(vec![(OddMessages, 120)]),
            Self::BadWorker => on_top_of_some(vec![(StaleCredential, 20), (BadRoute, 20), (WrongRedis, 20)]),
            // No queue with jobs is deleted: with a restore, both Redis and the broker would have forgotten.
            // A restore or a deletion could also take away the one trace of an odd message, so they share a lane.
            Self::Mixed => vec![
                vec![(RedisRestore, 1), (RedisFull, 1), (OddMessages, 1), (QueueDeleted, 1)],
                vec![(StaleCredential, 1)],
                vec![(LostReply, 1), (Duplicates, 1)],
            ],
        }
    }
}

impl Plan {
    /// `jobs` and `faults` are those of the whole run, which `stages` share.
    pub fn new(stage: Stage, stages: &[Stage], jobs: usize, faults: usize, seed: u64) -> Self {
        let seed = seed.wrapping_mul(Stage::value_variants().len() as u64).wrapping_add(stage as u64);
        let (mut dice, mix) = (Rng::with_seed(seed), stage.mix());
        let shares = stages.iter().map(|stage| stage.shares());
        let all_shares = shares.fold((0, 0), |sum, share| (sum.0 + share.0, sum.1 + share.1));
        let jobs = (jobs * stage.shares().0).div_ceil(all_shares.0);
        let all_weights: usize = mix.iter().flatten().map(|(_, weight)| weight).sum();
        let count =
            |weight: usize| (faults * stage.shares().1 * weight).div_ceil(all_shares.1 * all_weights).max(1);
        let lane = |kinds: Vec<(Kind, usize)>| {
            let mut lane: Vec<_> =
                kinds.into_iter().flat_map(|(kind, weight)| vec![kind; count(weight)]).collect();
            dice.shuffle(&mut lane);
            lane
        };
        Self { stage, seed, jobs, time_limit: None, lanes: mix.into_iter().map(lane).collect() }
    }

    /// The most jobs without a result: enough to keep every slot busy, and lines long. A short stage has fewer, since
    /// each fault waits for jobs that are behind them all.
    pub fn backlog(&self) -> usize {
        (self.jobs / 4).clamp(2 * BURST, 8 * BURST)
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.lanes.iter().any(|lane| lane.contains(&kind))
    }

    /// Whether a job that the broker confirmed may have to be sent again, as its producer would be told to.
    pub fn turns_jobs_away(&self) -> bool {
        self.has(Kind::RedisFull) || self.has(Kind::JobQueuesDeleted)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("no stage is hidden").get_name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_decides_the_faults_and_any_stages_have_at_least_what_was_asked() {
        for stages in [Stage::whole_run(), vec![Stage::Flush]] {
            let plans = |seed| -> Vec<_> {
                stages.iter().map(|stage| Plan::new(*stage, &stages, 1001, 333, seed)).collect()
            };
            let lanes = |seed| -> Vec<_> { plans(seed).into_iter().flat_map(|plan| plan.lanes).collect() };
            assert_eq!(lanes(1), lanes(1));
            assert_ne!(lanes(1), lanes(2));
            assert!(lanes(1).iter().flatten().count() >= 333);
            assert!(plans(1).iter().map(|plan| plan.jobs).sum::<usize>() >= 1001);
        }
    }
}
