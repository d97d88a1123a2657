//! What a stage will do: its servers, how many jobs, and which faults in which order.

use std::{fmt, time::Duration};

use clap::ValueEnum;
use fastrand::Rng;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Stage {
    /// One RabbitMQ node and one Redis, which are killed and cut off
    Single,
    /// Three RabbitMQ nodes, and three Redis servers under Sentinel, which lose their leaders
    Replicated,
    /// Redis is wiped, which is beyond what the promises assume
    Flush,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Kind {
    Kill,
    Freeze,
    RollingRestart,
    LostReply,
    LateReply,
    LostRequest,
    LateRequest,
    ErrorStorm,
    SlowTasks,
    Duplicates,
    BrokerCut,
    RedisCut,
    BrokerRestart,
    RedisRestart,
    LeaderLoss,
    RedisFailover,
    RedisFlush,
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
    /// Its part of the whole run, in percent.
    fn share(self) -> usize {
        match self {
            Self::Single => 90,
            Self::Replicated => 10,
            Self::Flush => 2,
        }
    }

    /// Each lane's kinds, with how often each comes relative to the others.
    fn mix(self) -> Vec<Vec<(Kind, usize)>> {
        use Kind::*;
        let workers = vec![(Kill, 28), (Freeze, 6), (RollingRestart, 2)];
        let calls = vec![(LostReply, 36), (LateReply, 16), (LostRequest, 24), (LateRequest, 24)];
        let platform = vec![(ErrorStorm, 4), (SlowTasks, 2)];
        let producer = vec![(Duplicates, 36)];
        match self {
            Self::Single => {
                let (broker, redis) =
                    (vec![(BrokerCut, 8), (BrokerRestart, 1)], vec![(RedisCut, 10), (RedisRestart, 3)]);
                vec![workers, calls, platform, producer, broker, redis]
            }
            Self::Replicated => {
                let (broker, redis) = (vec![(BrokerCut, 8), (LeaderLoss, 5)], vec![(RedisFailover, 10)]);
                vec![workers, calls, platform, producer, broker, redis]
            }
            // No duplicates: a job whose key has been forgotten does run again.
            Self::Flush => {
                vec![vec![(Kill, 2)], vec![(LostReply, 2), (LateRequest, 2)], vec![(RedisFlush, 1)]]
            }
        }
    }
}

impl Plan {
    /// `jobs` and `faults` are those of the whole run.
    pub fn new(stage: Stage, jobs: usize, faults: usize, seed: u64) -> Self {
        let seed = seed.wrapping_mul(3).wrapping_add(stage as u64);
        let (mut dice, mix) = (Rng::with_seed(seed), stage.mix());
        let all_weights: usize = mix.iter().flatten().map(|(_, weight)| weight).sum();
        let count = |weight: usize| (faults * stage.share() * weight).div_ceil(100 * all_weights).max(1);
        let lane = |kinds: Vec<(Kind, usize)>| {
            let mut lane: Vec<_> =
                kinds.into_iter().flat_map(|(kind, weight)| vec![kind; count(weight)]).collect();
            dice.shuffle(&mut lane);
            lane
        };
        let lanes = mix.into_iter().map(lane).collect();
        Self { stage, seed, jobs: (jobs * stage.share()).div_ceil(100), time_limit: None, lanes }
    }
}

impl Kind {
    /// Whether it can keep every worker from claiming a job.
    pub fn stops_claims(self) -> bool {
        use Kind::*;
        matches!(self, ErrorStorm | RedisCut | RedisRestart | RedisFailover | RedisFlush)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Kill => "kill -9 of a worker",
            Self::Freeze => "SIGSTOP past the lease",
            Self::RollingRestart => "rolling SIGTERM",
            Self::LostReply => "lost reply",
            Self::LateReply => "late reply",
            Self::LostRequest => "lost request",
            Self::LateRequest => "late request",
            Self::ErrorStorm => "5xx storm",
            Self::SlowTasks => "slow tasks",
            Self::Duplicates => "duplicate submissions",
            Self::BrokerCut => "cut connections to RabbitMQ",
            Self::RedisCut => "cut connections to Redis",
            Self::BrokerRestart => "kill -9 of RabbitMQ",
            Self::RedisRestart => "kill -9 of Redis",
            Self::LeaderLoss => "loss of the cluster's leader",
            Self::RedisFailover => "Redis failover",
            Self::RedisFlush => "Redis flush",
        })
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
    fn a_seed_decides_the_faults_and_a_run_has_at_least_what_was_asked() {
        let plans = |seed| [Stage::Single, Stage::Replicated].map(|stage| Plan::new(stage, 1001, 333, seed));
        let lanes = |seed| plans(seed).map(|plan| plan.lanes);
        assert_eq!(lanes(1), lanes(1));
        assert_ne!(lanes(1), lanes(2));
        assert!(lanes(1).iter().flatten().flatten().count() >= 333);
        assert!(plans(1).iter().map(|plan| plan.jobs).sum::<usize>() >= 1001);
    }
}
