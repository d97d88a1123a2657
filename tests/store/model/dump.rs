//! What Redis holds at one moment. Only this file and the invariants know the stored format.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;
use vmjobs_engine::Reopened;
use vmjobs_schemas::{Limit, Status};

#[derive(Debug, Default, Deserialize)]
pub struct Dump {
    pub jobs: BTreeMap<String, StoredJob>,
    pub batches: BTreeMap<String, StoredBatch>,
    /// By number.
    pub outbox: BTreeMap<u64, StoredNotice>,
    /// Each set, sorted set and hash, from member to score or value.
    pub collections: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Debug, Deserialize)]
pub struct StoredJob {
    pub state: String,
    pub seq: u64,
    pub status: Status,
    pub size: usize,
    pub subject: String,
    pub batch: Option<String>,
    #[serde(default)]
    pub client: String,
    #[serde(default)]
    pub distant: bool,
    pub node: Option<String>,
    pub crowded: Option<String>,
    #[serde(default)]
    pub reads: bool,
    #[serde(default)]
    pub bulk: bool,
    pub alias: Option<String>,
    #[serde(default)]
    pub pins: bool,
    #[serde(default)]
    pub destroys: bool,
    pub meant: Option<String>,
    pub behind: Option<String>,
    pub cancelled_by: Option<String>,
    #[serde(default)]
    pub risky: bool,
    #[serde(default)]
    pub idle: bool,
    pub not_before: Option<i64>,
    pub expires_at: Option<i64>,
    #[serde(default)]
    pub needs: BTreeMap<String, u64>,
    pub gate: Option<String>,
    pub place: Option<u64>,
    pub held_place: Option<u64>,
    #[serde(default)]
    pub behind_doubt: bool,
    pub deadline: Option<i64>,
    pub due: Option<i64>,
    pub token: Option<String>,
    pub worker: Option<String>,
    #[serde(default)]
    pub written: bool,
    #[serde(default)]
    pub occupying: bool,
    pub lock: Option<String>,
    pub blocked: Option<String>,
    pub waiting: Option<String>,
    pub reopened: Option<Reopened>,
    pub moments: usize,
    pub ended: Option<i64>,
    pub result: Option<u64>,
    pub journal: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct StoredBatch {
    pub succeeded: usize,
    pub failed: usize,
    pub skipped: usize,
    pub canary: Option<Limit<usize>>,
    #[serde(default)]
    pub risky: bool,
    /// From `target/vm` to `trying` or `proven`.
    pub canaries: BTreeMap<String, String>,
    #[serde(default)]
    pub mixed: bool,
    pub trying: usize,
    pub proven: usize,
    pub max_parallel: Option<usize>,
    pub paused: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct StoredNotice {
    pub place: usize,
    pub key: Option<String>,
    pub status: Option<Status>,
}

impl Dump {
    pub fn assert_no_job_left_anything(&self) {
        let of_workers = ["capacities", "installations", "profiles", "reach:lab", "workers"];
        // These grow only with the clients and the inventory.
        let bounded = ["turns:normal:lab", "turns:bulk:lab", "vm-nodes:lab", "feeds"];
        let may_stay = |name: &str| of_workers.contains(&name) || bounded.contains(&name);
        let left: Vec<_> = self.collections.keys().filter(|name| !may_stay(name)).collect();
        assert_eq!(left, ["target:lab", "targets"]);
    }

    pub fn read(redis: &mut redis::Connection, namespace: &str) -> Self {
        static DUMP: LazyLock<redis::Script> = LazyLock::new(|| redis::Script::new(include_str!("dump.lua")));
        serde_json::from_str(&DUMP.arg(namespace).invoke::<String>(redis).unwrap()).unwrap()
    }

    pub fn get(&self, collection: &str, member: &str) -> Option<&str> {
        self.collections.get(collection)?.get(member).map(String::as_str)
    }

    pub fn score(&self, sorted_set: &str, member: &str) -> Option<i64> {
        self.get(sorted_set, member).map(|score| score.parse().unwrap())
    }

    pub fn members(&self, collection: &str) -> impl Iterator<Item = &String> {
        self.collections.get(collection).into_iter().flat_map(BTreeMap::keys)
    }
}

impl StoredBatch {
    pub fn canaries_wanted(&self) -> usize {
        match self.canary {
            Some(Limit::At(count)) => count,
            Some(Limit::Off) => 0,
            None => self.risky.into(),
        }
    }
}

impl StoredJob {
    /// Under which its batch lists it.
    pub fn standing(&self) -> &str {
        match (self.status, self.gate.as_deref()) {
            (Status::Succeeded, _) if self.idle => "idle",
            (Status::Succeeded, _) if self.risky => "proof",
            (Status::Succeeded, _) => "succeeded",
            (Status::Failed | Status::InDoubt, _) => "failed",
            (Status::Cancelled | Status::Expired, _) => "skipped",
            (_, Some(gate @ ("canary" | "after"))) => gate,
            _ => "moving",
        }
    }

    pub fn ticket(&self, key: &str) -> String {
        format!("{:014}{key}", self.seq)
    }

    pub fn is_in_line(&self) -> bool {
        matches!(&*self.state, "in_line" | "claimed" | "detached")
    }

    pub fn has_slot(&self) -> bool {
        matches!(&*self.state, "claimed" | "detached")
    }

    pub fn has_started(&self) -> bool {
        self.token.is_some() || self.written
    }

    pub fn holds_its_line(&self) -> bool {
        self.status == Status::InDoubt && !self.reads
    }
}
