//! The kinds of fault.

use std::fmt;

use serde::Serialize;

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
    RedisRestore,
    RestoreAndKillAll,
    LaggingFailover,
    RedisFull,
    QueueDeleted,
    JobQueuesDeleted,
    NodeCutOff,
    OddMessages,
    StaleCredential,
    BadRoute,
    WrongRedis,
}

impl Kind {
    /// Whether it can keep every worker from claiming a job.
    pub fn stops_claims(self) -> bool {
        use Kind::*;
        self.loses_writes() || matches!(self, ErrorStorm | RedisCut | RedisRestart | RedisFailover)
    }

    pub fn loses_writes(self) -> bool {
        use Kind::*;
        matches!(self, RedisFlush | RedisRestore | RestoreAndKillAll | LaggingFailover)
    }

    /// What shows that it struck, where that is not certain. A stage in which it never shows fails.
    pub fn sign(self) -> Option<&'static str> {
        use Kind::*;
        Some(match self {
            _ if self.loses_writes() => "recoveries",
            RedisFull => "refusals with backlog_full",
            QueueDeleted | JobQueuesDeleted => "names declared again",
            NodeCutOff => "connections to other nodes",
            OddMessages => "messages set aside",
            StaleCredential | BadRoute => "workers that took themselves out",
            WrongRedis => "workers that stood by",
            _ => return None,
        })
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
            Self::RedisRestore => "Redis restored from a copy",
            Self::RestoreAndKillAll => "likewise, with every worker killed",
            Self::LaggingFailover => "failover to a replica that lags",
            Self::RedisFull => "Redis full",
            Self::QueueDeleted => "a queue or exchange deleted",
            Self::JobQueuesDeleted => "queues with jobs deleted",
            Self::NodeCutOff => "a RabbitMQ node cut off",
            Self::OddMessages => "odd messages",
            Self::StaleCredential => "a worker's stale credential",
            Self::BadRoute => "a worker's bad route",
            Self::WrongRedis => "a worker on another Redis",
        })
    }
}
